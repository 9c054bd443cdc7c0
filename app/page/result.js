// One result: its verdict, that in words, and the evidence.

import { element, save } from "./dom.js";
import { heatMap } from "./heatmap.js";
import { Layout } from "./picture.js";
import { witnessView } from "./witness.js";
import { sentences, VERDICTS } from "./words.js";

export const verdictHeading = (result, prefix = "") =>
  element("h2", { className: `verdict ${result.verdict}`, id: "verdict" }, prefix, VERDICTS[result.verdict]);

/** `input` is the reply of /jobs/{id}/input, or has its `error`. */
export function resultView(result, input, isFormula) {
  const point = result.witness ?? result.borderline;
  const layout = input.shape && new Layout(input, result.query, input.image ?? point?.input ?? [0]);
  const time = result.seconds < 1 ? `${(1000 * result.seconds).toPrecision(3)} ms` : `${result.seconds.toFixed(1)} s`;
  return [
    element("p", { id: "sentences" }, sentences(result, isFormula)),
    input.error && element("p", { className: "hint" }, `There are no pictures: ${input.error}`),
    layout && result.violations && result.query.size && heatMap(result, layout, input.image),
    point && witnessView(result, layout, input.image),
    element(
      "div",
      { className: "heading" },
      element("small", {}, `${result.engine}, ${time}`),
      element("button", { id: "save-result", onclick: () => save("result.json", result) }, "Save the result"),
    ),
  ];
}
