// One job in full: its progress while it runs, and then its verdict and the evidence.

import { call } from "./api.js";
import { byId, element, reporting } from "./dom.js";
import { heatMap } from "./heatmap.js";
import { isActive, progressBar, tally, VERDICTS } from "./jobs.js";
import { short } from "./numbers.js";
import { figure, Layout } from "./picture.js";

let showing = null; // A later call of showJob replaces this, which ends the earlier one.

const positions = ({ length }) => `${length} position${length === 1 ? "" : "s"}`;

function bracket({ lower, upper }) {
  if (lower === upper) return `The smallest radius with a violation is ${short(upper)}.`;
  return `There is no violation below radius ${short(lower)}${upper === null ? "" : `, and there is one at ${short(upper)}`}.`;
}

function sentences({ verdict, label, predicted, witness, violations, undecided, radius, largest, query }) {
  const goal = query.kind === "sat" ? `gets class ${label}` : "satisfies the property";
  const headline = {
    robust: `No allowed change takes the image out of class ${label}.`,
    non_robust: predicted === label ? `Class ${label} can become class ${witness?.label}.` : `The image itself gets class ${predicted}, not ${label}.`,
    sat: witness?.assignment ? "The formula is satisfiable." : `There is an input that ${goal}.`,
    unsat: `No input ${goal}.`,
    unknown: "A limit ran out before the answer was found.",
  }[verdict];
  return [
    headline,
    violations?.length && `It fails at ${positions(violations)} of the ${query.size.join("×")} window.`,
    undecided && `The time ran out at ${positions(undecided)}.`,
    radius && bracket(radius),
    largest && `Every square up to side ${largest.lower} is safe.`,
  ].filter(Boolean);
}

function witnessView({ witness, predicted }, layout, image) {
  if (witness.assignment) return element("pre", {}, witness.assignment.join(" "));
  const figures = [
    image && figure(layout.picture(image), `Original: class ${predicted}`),
    figure(layout.picture(witness.input), `Witness: class ${witness.label}`),
    image && figure(layout.difference(image, witness.input), "Difference"),
  ];
  const place = witness.position && ` The window is at row ${witness.position[0]}, column ${witness.position[1]}.`;
  const fragile = !witness.replays_in_float32 && " It needs more precision than float32 has.";
  return element(
    "div",
    { className: "stack", id: "witness" },
    element("p", {}, element("b", {}, "The witness"), " was replayed in exact arithmetic.", place, fragile),
    element("div", { className: "pictures" }, figures),
  );
}

function download(result) {
  const link = element("a", { download: "result.json" });
  link.href = URL.createObjectURL(new Blob([JSON.stringify(result)], { type: "application/json" }));
  link.click();
  URL.revokeObjectURL(link.href);
}

async function resultView(job, offset) {
  const result = job.result ?? (await call("GET", `jobs/${job.id}/results?offset=${offset}&limit=1`)).items[0];
  if (!result) return [element("p", { className: "hint" }, "This image has no result.")];
  const time = result.seconds < 1 ? `${short(1000 * result.seconds)} ms` : `${short(result.seconds)} s`;
  const parts = [
    element(
      "div",
      { className: "heading" },
      element("h2", { className: `verdict ${result.verdict}`, id: "verdict" }, VERDICTS[result.verdict]),
      element("small", {}, `${result.engine}, ${time} `, element("button", { onclick: () => download(result) }, "Save JSON")),
    ),
    element("p", {}, sentences(result).join(" ")),
  ];
  try {
    const input = await call("GET", `jobs/${job.id}/input?offset=${offset}`);
    const layout = new Layout(input, result.query, input.image ?? result.witness?.input ?? [0]);
    if (result.violations && result.query.size) parts.push(heatMap(result, layout, input.image));
    if (result.witness) parts.push(witnessView(result, layout, input.image));
  } catch (error) {
    parts.push(element("p", { className: "hint" }, `There are no pictures: ${error.message}`));
  }
  return parts;
}

function statusView(job) {
  const title = { queued: "Waiting for a worker", running: "Solving", failed: "Failed", cancelled: "Cancelled" };
  return [
    element("h2", {}, title[job.state] ?? `${job.total} images`),
    isActive(job) && progressBar(job),
    job.progress.radius && element("p", {}, bracket(job.progress.radius)),
    job.total > 1 && element("p", {}, tally(job)),
    job.error && element("p", { className: "problem" }, job.error),
  ].filter(Boolean);
}

/** A data set's results, one at a time. */
async function browser(job) {
  const shown = element("div", { className: "stack" }, await resultView(job, 0));
  const input = element("input", { type: "number", id: "offset", min: 0, max: job.total - 1, value: 0, required: true });
  input.oninput = reporting(async () => {
    const wanted = input.value;
    const parts = input.checkValidity() && (await resultView(job, +wanted));
    if (parts && wanted === input.value) shown.replaceChildren(...parts);
  });
  return [element("label", {}, "Show image ", input), shown];
}

/** Follow a job until it ends, or another is shown. */
export async function showJob(id) {
  const mine = (showing = Symbol());
  for (let wait = 0; ; wait = 0.5) {
    const job = await call("GET", `jobs/${id}?wait=${wait}`);
    let parts = statusView(job);
    if (job.result) parts = await resultView(job, 0);
    else if (job.state === "done") parts.push(...(await browser(job)));
    if (showing !== mine) return;
    byId("answer").replaceChildren(...parts);
    if (!isActive(job)) return;
  }
}
