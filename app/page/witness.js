// A witness or a borderline input: its pictures, its values, and its file.

import { element, save } from "./dom.js";
import { short } from "./numbers.js";
import { figure } from "./picture.js";
import { counted } from "./words.js";

const ROWS = 1000;

function values(witness, layout, image) {
  const places = [...witness.input.keys()].filter((at) => !image || witness.input[at] !== image[at]);
  const cells = (tag, texts) => element("tr", {}, texts.map((text) => text !== undefined && element(tag, {}, String(text))));
  const row = (at) => cells("td", [layout?.name(at) ?? at, image ? short(image[at]) : undefined, witness.input_exact?.[at] ?? witness.input[at]]);
  const table = element("table", {}, cells("th", ["Input", image ? "Original" : undefined, "Value"]), places.slice(0, ROWS).map(row));
  return element(
    "details",
    { id: "values", open: places.length <= 12 },
    element("summary", {}, counted(places.length, image ? "changed value" : "value"), places.length > ROWS && `; the first ${ROWS} are here`),
    places.length > 0 && element("div", { className: "scroll", tabIndex: 0 }, table),
  );
}

/** `layout` and `image` are absent if the job's input cannot be read. */
export function witnessView({ witness, borderline, predicted }, layout, image) {
  const [point, noun] = witness ? [witness, "Witness"] : [borderline, "Borderline input"];
  if (point.assignment) return element("pre", { id: "witness", tabIndex: 0 }, point.assignment.join(" "));
  const figures = layout?.isPicture && [
    image && figure(layout.picture(image), `Original: class ${predicted}`),
    figure(layout.picture(point.input), `${noun}: class ${point.label}`),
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
    values(point, layout, image),
    element("div", {}, element("button", { id: "save-witness", onclick: download }, `Save the ${noun.toLowerCase()}`)),
  );
}
