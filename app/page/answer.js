// The job that the address names. All that is shown comes from the service, and none of it from the form.

import { address } from "./address.js";
import { call, loop, poll } from "./api.js";
import { curl } from "./curl.js";
import { chooser, failingImages, failingView, firstImage } from "./dataset.js";
import { ask, byId, element, problem, render } from "./dom.js";
import { followJobs, isActive, tally } from "./jobs.js";
import { latestReport, reportView } from "./report.js";
import { resultView, verdictHeading } from "./result.js";
import { bracket, counted, statement, STATES } from "./words.js";

const PARTS = ["title", "actions", "question", "status", "report", "data-set", "failing", "result", "command"];
const WELCOME = "Choose Use the example and then Verify, to see where a grey square makes a digit classifier fail.";

let fetched = {}; // The last result with its input, which never change.
let refusal = null; // Why the last query made no job.

function showOnly(title, text, isProblem) {
  const parts = { title: element("h2", {}, title), status: isProblem ? problem(text) : element("p", { className: "hint" }, text) };
  for (const part of PARTS) render(byId(part), [title, text], () => parts[part]);
}

function actions(job) {
  const button = (text, act) => {
    const onclick = async ({ detail }) => {
      if (detail > 1) return; // The second half of a double click may land on another button.
      await act().catch((error) => byId("status").append(problem(error.message)));
      followAnswer();
      followJobs();
    };
    return element("button", { id: text.toLowerCase(), onclick }, text);
  };
  const remove = async () => (await ask(byId("confirm"))) && call("DELETE", `jobs/${job.id}`);
  return isActive(job) ? button("Cancel", () => call("POST", `jobs/${job.id}/cancel`)) : button("Delete", remove);
}

function status(job) {
  const { done, total, radius } = job.progress;
  return [
    job.state === "running" && element("progress", done ? { value: done, max: total } : {}),
    radius && element("p", {}, bracket(radius)),
    job.total > 1 && element("p", {}, `${done} of ${counted(total, "image")}`, done > 0 && (job.kind === "certify" ? ", each by its worst row: " : ": "), tally(job)),
    job.error && problem(job.error),
  ];
}

function question(job, result, isFormula) {
  const line = ([name, text]) => element("div", {}, element("dt", {}, name), element("dd", {}, text));
  return element("dl", {}, statement(job, result, isFormula).map(line));
}

function command(job) {
  const text = element("pre", { id: "curl", tabIndex: 0 }, curl(job));
  const copy = () => {
    getSelection().selectAllChildren(text);
    navigator.clipboard?.writeText(text.textContent).catch(() => {}); // Without a clipboard it stays selected.
  };
  const summary = element("summary", { id: "with-curl" }, "This query with curl");
  return element("details", {}, summary, text, element("button", { id: "copy", onclick: copy }, "Copy"));
}

/** A job that was stopped has gaps, and the service then gives the next result after one. */
async function fetchResult(job, offset) {
  const key = [job.id, offset].join();
  if (fetched.key === key) return fetched;
  const result = job.total > 1 ? (await call("GET", `jobs/${job.id}/results?offset=${offset}&limit=1`)).items[0] : job.result;
  if (!result || (job.total > 1 && result.index !== firstImage(job) + offset)) return {};
  const input = await call("GET", `jobs/${job.id}/input?offset=${offset}`).catch((error) => {
    if (error.status >= 402 && error.status < 500) return { error: error.message };
    throw error;
  });
  return (fetched = { key, result, input });
}

async function showJob(job, image, current) {
  const isMany = job.total > 1;
  const offset = isMany && image !== undefined ? (/^\d+$/.test(image) ? image - firstImage(job) : -1) : 0;
  const exists = offset >= 0 && offset < job.total;
  const [{ key, result, input }, failing] = await Promise.all([
    exists ? fetchResult(job, offset) : {},
    isMany ? failingImages(job, exists ? offset : 0) : [],
  ]);
  if (!current()) return;
  const number = image ?? firstImage(job);
  const isFormula = Boolean(input?.formula || job.request.dimacs || job.request.file_names?.formula);
  const absent = exists ? `Image ${number} has no result${isActive(job) ? " yet" : ""}.` : `This job has no image ${number}.`;
  render(byId("title"), [job.id, job.state], () => (job.result ? verdictHeading(result) : element("h2", {}, STATES[job.state])));
  render(byId("actions"), [job.id, isActive(job)], () => actions(job));
  render(byId("status"), [job.id, job.state, job.progress], () => status(job));
  const report = latestReport(job, followAnswer);
  render(byId("report"), report && [job.id, report.key, report.error, report.isFinal], () => report && reportView(job, report));
  render(byId("data-set"), [job.id, number], () => isMany && chooser(job, number));
  render(byId("failing"), [failing, location.hash], () => failingView(job, failing, offset));
  render(byId("result"), [job.id, key ?? absent], () => {
    if (!result) return isMany && element("p", { className: "hint" }, absent);
    return [isMany && verdictHeading(result, `Image ${number}: `), resultView(result, input, isFormula)];
  });
  render(byId("question"), [job.id, key], () => question(job, result, isFormula));
  render(byId("command"), job.id, () => command(job));
}

let shown = {}; // The address and the job of the last look.

/** An ended job is still looked at now and then, since anyone may delete it. */
export const followAnswer = loop(async (current) => {
  const { job: id, image } = address();
  if (!id) {
    showOnly(refusal ? "Refused" : "No answer yet", refusal ?? WELCOME, Boolean(refusal));
    return 3600;
  }
  refusal = null;
  const isNew = shown.hash !== location.hash;
  if (shown.job?.id !== id && isNew) showOnly("Loading", "");
  try {
    const job = await poll(`jobs/${encodeURIComponent(id)}?wait=${isNew ? 0 : 0.5}`);
    await showJob(job, image, current);
    if (current()) shown = { hash: location.hash, job };
    return isActive(job) ? 0 : 3;
  } catch (error) {
    if (!current()) return 0;
    const isGone = error.status === 404 || error.status === 422;
    if (isGone) showOnly("No such job", "It may have been deleted.");
    else if (isNew || !shown.job || isActive(shown.job)) showOnly("No news of this job", `${error.message} The page keeps trying.`, true);
    if (isNew) shown = { hash: location.hash };
    return isGone ? 3600 : 1;
  }
});

/** Call this once the address names no job. */
export function showRefused(words) {
  refusal = words;
  followAnswer();
}
