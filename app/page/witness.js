// A witness or a borderline input: its pictures, its values, and its file.

import { element, save, table } from "./dom.js";
import { short } from "./numbers.js";
import { figure } from "./picture.js";
import { counted } from "./words.js";

const ROWS = 1000;

function values(witness, names, layout, image) {
  const places = [...witness.input.keys()].filter((at) => !image || witness.input[at] !== image[at]);
  const row = (at) => [names?.[at] ?? layout?.name(at) ?? at, image ? short(image[at]) : undefined, witness.input_exact?.[at] ?? witness.input[at]];
  return element(
    "details",
    { id: "values", open: places.length <= 12 || !layout?.isPicture },
    element("summary", {}, counted(places.length, image ? "changed value" : "value"), places.length > ROWS && `; the first ${ROWS} are here`),
    places.length > 0 && table(["Input", image ? "Original" : undefined, "Value"], places.slice(0, ROWS).map(row)),
  );
}

/** `layout` and `image` are absent if the job's input cannot be read. */
export function witnessView({ witness, borderline, predicted, query }, layout, image) {
  const [point, noun] = witness ? [witness, "Witness"] : [borderline, "Borderline input"];
  if (point.assignment) return element("pre", { id: "witness", tabIndex: 0 }, point.assignment.join(" "));
  const figures = layout?.isPicture && [
    image && figure(layout.picture(image), predicted == null ? "Original" : `Original: class ${predicted}`),
    figure(layout.picture(point.input), `${noun}: class ${point.labels?.join(" or ") ?? point.label}`),
    image && figure(layout.difference(image, point.input), "Difference"),
  ];
  const notes = [
    witness ? " was replayed in exact arithmetic." : " may get another class in another runtime.",
    point.position && ` The window is at row ${point.position[0]}, column ${point.position[1]}.`,
    witness && !point.replays_in_float32 && " A float32 run may not confirm it.",
  ];
  const download = () => save(`${noun.split(" ")[0].toLowerCase()}.json`, point.input_exact ?? point.input);
  return element(
    "div",
    { className: "stack", id: "witness" },
    element("p", {}, element("b", {}, `The ${noun.toLowerCase()}`), notes),
    figures && element("div", { className: "pictures" }, figures),
    values(point, query.names, layout, image),
    element("div", {}, element("button", { id: "save-witness", onclick: download }, `Save the ${noun.toLowerCase()}`)),
  );
}
