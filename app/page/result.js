// One result: its verdict, that in words, and the evidence.

import { call } from "./api.js";
import { element, save, table } from "./dom.js";
import { heatMap } from "./heatmap.js";
import { large } from "./numbers.js";
import { Layout } from "./picture.js";
import { witnessView } from "./witness.js";
import { outcomeRows, sentences, VERDICTS } from "./words.js";

export const verdictHeading = (result, prefix = "") =>
  element("h2", { className: `verdict ${result.verdict}`, id: "verdict" }, prefix, VERDICTS[result.verdict]);

/** A network with one score has the classes -1 and 1. */
function classes({ counts, sampled }, scores) {
  const rows = (counts ?? sampled).map((count, place) => [scores === 1 ? 2 * place - 1 : place, large(String(count))]);
  return table(["Class", counts ? "Inputs" : "Samples"], rows.filter(([, count]) => count !== "0"));
}

function certificate(address) {
  const onclick = async () => save(address.split("/").at(-1), await call("GET", address.slice(1), { as: "blob" }));
  const button = element("button", { id: "save-certificate", onclick }, "Save the certificate");
  return element("p", {}, button, " Anyone can confirm it with ", element("code", {}, "bnnverify check"), ".");
}

/** `input` is the reply of /jobs/{id}/input, or has its `error`. */
export function resultView(result, input, isFormula) {
  const point = result.witness ?? result.borderline;
  const layout = input.shape && new Layout(input, result.query, input.image ?? point?.input ?? [0]);
  const time = result.seconds < 1 ? `${(1000 * result.seconds).toPrecision(3)} ms` : `${result.seconds.toFixed(1)} s`;
  return [
    element("p", { id: "sentences" }, sentences(result, isFormula)),
    input.error && element("p", { className: "hint" }, `There are no pictures: ${input.error}`),
    layout && result.violations && result.query.size && heatMap(result, layout, input.image),
    (result.counts ?? result.sampled) && classes(result, input.scores),
    result.outcomes && table([result.query.size ? "Window" : "Radius", "Verdict"], outcomeRows(result)),
    result.certificates?.map(certificate),
    point && witnessView(result, layout, input.image),
    element(
      "div",
      { className: "heading" },
      element("small", {}, `${result.engine}, ${time}`),
      element("button", { id: "save-result", onclick: () => save("result.json", result) }, "Save the result"),
    ),
  ];
}
