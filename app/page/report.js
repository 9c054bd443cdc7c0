// The report of a job of certify. The service draws it, and it is shown in a frame that runs no script.

import { call } from "./api.js";
import { element, problem, save } from "./dom.js";
import { isActive } from "./jobs.js";

const PERIOD = 3000; // Milliseconds between two reports of a running job.

let last = {};

const path = (job, format) => `jobs/${job.id}/report?format=${format}`;

/** The latest report of a job, or null. Another is asked for when due, and `arrived()` is called once it is here. */
export function latestReport(job, arrived) {
  if (job.kind !== "certify" || !job.progress.done) return null;
  if (last.id !== job.id) last = { id: job.id, time: 0 };
  const [mine, key] = [last, [job.state, job.progress.done].join()];
  const isDue = (!isActive(job) && !mine.report?.error) || Date.now() > mine.time + PERIOD;
  if (!mine.isWaiting && mine.report?.key !== key && isDue) {
    mine.isWaiting = true;
    call("GET", path(job, "html"), { as: "text" })
      .then((html) => ({ key, html }), (error) => ({ error: error.message }))
      .then((report) => {
        Object.assign(mine, { report, time: Date.now(), isWaiting: false });
        arrived();
      });
  }
  return { ...mine.report, isFinal: mine.report?.key === key && !isActive(job) };
}

export function reportView(job, { html, error, isFinal }) {
  if (error) return problem(`There is no report: ${error}`);
  const note = !isFinal && element("p", { className: "hint" }, isActive(job) ? "The report so far:" : "The whole report is being made.");
  if (!html) return note;
  const frame = element("iframe", { title: "The report", sandbox: "", srcdoc: html });
  const button = (format) => {
    const onclick = async () => save(`report.${format}`, await call("GET", path(job, format), { as: "blob" }));
    return element("button", { id: `save-${format}`, onclick }, `Save as ${format.toUpperCase()}`);
  };
  return [note, element("div", { className: "runs" }, ["html", "csv", "json"].map(button)), frame];
}
