// The list of jobs. Its rows are only links, so a click on a list that has just shifted destroys nothing.

import { address, link } from "./address.js";
import { loop, poll } from "./api.js";
import { byId, element, problem, render } from "./dom.js";
import { STATES, title, VERDICTS } from "./words.js";

const PAGE = 20;

export const isActive = (job) => job.state === "queued" || job.state === "running";

export function tally({ verdicts, total }) {
  return Object.entries(verdicts).map(([verdict, count], index) => [
    index > 0 && ", ",
    element("span", { className: verdict }, total > 1 ? `${count} ${VERDICTS[verdict].toLowerCase()}` : VERDICTS[verdict]),
  ]);
}

function row(job, shown) {
  const [question, files] = title(job);
  return element(
    "li",
    {},
    element(
      "a",
      { id: `job-${job.id}`, href: link({ job: job.id, image: null }), ariaCurrent: job.id === shown ? "true" : null },
      element("b", {}, question),
      element("span", { className: job.state }, job.state === "done" ? tally(job) : STATES[job.state]),
      element("small", {}, files),
      element("small", {}, new Date(job.created).toLocaleString([], { dateStyle: "short", timeStyle: "medium" })),
    ),
  );
}

function show({ items, next }, from) {
  const { job: shown } = address();
  const states = items.map((job) => [job.id, job.state]);
  render(byId("jobs"), [states, location.hash], () =>
    items.length ? items.map((job) => row(job, shown)) : element("li", { className: "hint" }, from ? "No more." : "None yet."),
  );
  render(byId("pages"), [next, location.hash], () => [
    from > 0 && element("a", { id: "newer", href: link({ from: from > PAGE ? from - PAGE : null }) }, "Newer"),
    next !== null && element("a", { id: "older", href: link({ from: next }) }, "Older"),
  ]);
}

export const followJobs = loop(async (current) => {
  const from = Math.max(0, parseInt(address().from) || 0);
  const page = await poll(`jobs?limit=${PAGE}&offset=${from}`).catch((error) => ({ error: error.message }));
  if (!current()) return 0;
  render(byId("jobs-problem"), page.error, () => page.error && problem(`This list is not up to date. ${page.error}`));
  if (page.error) return 1;
  show(page, from);
  return page.items.some(isActive) ? 0.5 : 3;
});
