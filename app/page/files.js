// The form's files. The page passes their bytes on, and the service reads them.

import { call } from "./api.js";
import { element, problem } from "./dom.js";
import { counted } from "./words.js";

/** By field: the `name` to show, the `value` to send, and a `note`. */
export const chosen = {};

let loading = Promise.resolve();

export const loaded = () => loading;

function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onerror: () => reject(reader.error) });
    reader.onload = () => resolve({ base64: reader.result.replace(/^.*(base64,|^data:$)/, "") });
    reader.readAsDataURL(file);
  });
}

function described(summary) {
  if (!summary.layers) return `A formula: ${counted(summary.variables, "variable")}, ${counted(summary.clauses, "clause")}`;
  const shapes = [summary.input_shape, ...summary.layers.map((layer) => layer.output_shape)].map((shape) => shape.join("×"));
  const isChain = summary.layers.every(({ sources }, place) => !sources || String(sources) === String(place - 1));
  const layers = isChain && shapes.length <= 9 ? shapes : [shapes[0], counted(summary.layers.length, "layer"), shapes.at(-1)];
  const constant = summary.constant_class != null && `it gives class ${summary.constant_class} to every input`;
  return [layers.join(" → ") + (isChain ? "" : ", with branches"), constant].filter(Boolean).join("; ");
}

async function read(field, files) {
  if (field !== "network" && field !== "second") return { value: files.length > 1 ? await Promise.all(files.map(encoded)) : await encoded(files[0]) };
  const body = new FormData();
  for (const file of files) body.append("file", file);
  const { id, summary } = await call("POST", "networks", { body: files.length > 1 ? body : files[0] });
  return { value: id, note: described(summary), isFormula: !summary.layers };
}

function show(field, error) {
  const [drop, file] = [document.querySelector(`[data-file=${field}]`), chosen[field]];
  const input = drop.querySelector("input");
  const remove = () => {
    input.focus();
    choose(field, []);
  };
  drop.classList.toggle("filled", Boolean(file));
  const button = file && element("button", { type: "button", onclick: remove, ariaLabel: `Remove ${file.name}` }, "Remove");
  const about = file && [element("p", {}, file.name), element("small", {}, file.note), button];
  drop.querySelector("div").replaceWith(element("div", {}, about, error && problem(error)));
  input.dispatchEvent(new CustomEvent("chosen", { bubbles: true, detail: field }));
}

/** Files load one after another, so the last one chosen wins. `given` may be a promise of them. */
export function choose(field, given) {
  return (loading = loading.then(async () => {
    let name = "The file";
    delete chosen[field];
    try {
      const files = (await given).toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
      name = files.length > 1 ? `${files[0].name} and ${files.length - 1} more` : files[0]?.name;
      if (files.length) chosen[field] = { name, ...(await read(field, files)) };
      show(field);
    } catch (error) {
      show(field, `${name}: ${error.message.replace(/^network: /, "")}`);
    }
  }));
}

export function setUpFiles() {
  for (const drop of document.querySelectorAll("[data-file]")) {
    const input = drop.querySelector("input");
    drop.append(element("div"));
    input.onchange = () => {
      if (input.files.length) choose(drop.dataset.file, [...input.files]);
      input.value = ""; // The same file may be chosen again after it has been changed.
    };
  }
}
