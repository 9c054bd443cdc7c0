// The form: which fields apply, the request that they make, and where a refusal belongs.

import { call } from "./api.js";
import { byId, problem } from "./dom.js";
import { choose, chosen, loaded, setUpFiles } from "./files.js";
import { FIELDS } from "./words.js";

const form = byId("query");
const own = [...form.querySelectorAll("[name]:not([data-shared])")];
const defaults = own.map((control) => control.value);
const remembered = new Map(); // The values of `own` for each query.
let kind = form.elements.kind.value;

function showWhatApplies() {
  if (kind !== form.elements.kind.value) {
    remembered.set(kind, own.map((control) => control.value));
    kind = form.elements.kind.value;
    (remembered.get(kind) ?? defaults).forEach((value, place) => (own[place].value = value));
  }
  const formula = kind === "sat" && chosen.network?.isFormula;
  const facts = { ...chosen, [kind]: true, formula, classes: kind !== "verify" && !formula };
  facts["takes-images"] = kind !== "sat" && kind !== "verify";
  const region = { occlusion: "window", robustness: "ball" }[kind] ?? (facts["takes-images"] && chosen.images && form.elements.region.value);
  Object.assign(facts, { [region]: true, largest: form.elements.report.value === "largest" });
  const holds = (word) => word.split("|").some((fact) => (fact[0] === "!" ? !facts[fact.slice(1)] : facts[fact]));
  for (const part of form.querySelectorAll("[data-when]")) {
    part.hidden = !part.dataset.when.split(" ").every(holds);
    for (const control of part.querySelectorAll("[name]")) control.disabled = part.hidden;
  }
}

async function useExample() {
  const fetched = async (name) => [new File([await call("GET", `examples/${name}`, { as: "blob" })], name)];
  form.reset();
  remembered.clear();
  kind = form.elements.kind.value;
  form.elements.range.forEach((control, end) => (control.value = end));
  for (const field of ["labels", "features"]) choose(field, []);
  choose("network", fetched("dense-small.onnx"));
  choose("images", fetched("digit.png"));
}

/** The fields that are filled in. Only whole numbers leave as numbers, so the rest stay exact. */
function options() {
  const data = new FormData(form);
  const parsed = (text) => (/^\s*-?\d{1,15}\s*$/.test(text) ? +text : text.trim());
  const entries = [...new Set(data.keys())].map((name) => [name, data.getAll(name).map(parsed)]);
  const filled = entries.filter(([, values]) => values.some((value) => value !== ""));
  return Object.fromEntries(filled.map(([name, values]) => [name, values.length > 1 ? values : values[0]]));
}

/** The route and the body, once the files have loaded. Throws if one is missing. */
export async function request() {
  await loaded();
  const { kind, region, ...body } = options();
  const files = [...form.querySelectorAll("[data-file]:not([hidden])")].map((drop) => drop.dataset.file).filter((field) => chosen[field]);
  const named = (field) => [kind === "sat" && chosen[field].isFormula ? "formula" : field, chosen[field].name.slice(0, 200)];
  for (const field of files) body[field] = chosen[field].value;
  if (!body.network) throw new Error("network: choose a file, or use the example");
  if (!body.second && kind === "compare") throw new Error("second: choose a file");
  if (!body.images && ["occlusion", "robustness", "certify"].includes(kind)) throw new Error("images: choose a file");
  if (kind === "certify" && body.size === undefined && body.radius === undefined) throw new Error(`${region === "window" ? "size" : "radius"}: give one or more`);
  if (body.certificate) body.certificate = true;
  if (body.select !== undefined) body.select = [body.select, Number(body.select) + 1];
  if (body.channels === "free") Object.assign(body, { mode: "free", channels: undefined });
  if (body.report === "positions" && body.channels === "grey" && !["cnf", "cpsat"].includes(body.engine)) body.report = "intervals";
  if (body.report === "largest") Object.assign(body, { largest: true, report: undefined });
  else if ((kind === "occlusion" || region === "window") && !body.size) throw new Error("size: give its height and width");
  if (kind === "robustness" && body.radius === undefined) body.minimum = true;
  return { kind, body: { ...body, file_names: Object.fromEntries(files.map(named)) } };
}

export function clearRefusal() {
  byId("refusal")?.remove();
  form.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
}

/** Put a refusal, in the form's words, beside its field and go there. Returns those words. */
export function showRefusal({ message }) {
  const [, name, place = 0, cause] = /^(\w+)(?:\[(\d+)\])?(?:\[\d+\])?: (.*)$/s.exec(message) ?? [];
  const field = { image: "images", mode: "channels", minimum: "radius", largest: "report" }[name] ?? name;
  const controls = form.querySelectorAll(`[name="${field}"]:enabled`);
  const control = controls[place] ?? controls[0] ?? form.querySelector(`[data-file="${field}"]:not([hidden]) input`);
  const words = FIELDS[name] ? `${FIELDS[name]}: ${cause.replace(/^\[(\d+), \d+\] holds none of/, "$1 is not among")}` : message;
  const note = Object.assign(problem(words), { id: "refusal" });
  if (!control) byId("verify").before(note);
  else {
    ([...controls].at(-1) ?? control).closest("label").after(note);
    control.closest("details")?.setAttribute("open", "");
    control.ariaInvalid = true;
    control.focus({ preventScroll: true });
  }
  note.scrollIntoView({ block: "center" });
  return words;
}

export function setUpForm() {
  setUpFiles();
  form.addEventListener("chosen", ({ detail }) => {
    if (detail === "network" && chosen.network?.isFormula) form.elements.kind.value = "sat";
    if (detail === "images") form.elements.select.value = "";
  });
  for (const event of ["input", "chosen"]) for (const handler of [showWhatApplies, clearRefusal]) form.addEventListener(event, handler);
  addEventListener("pageshow", () => setTimeout(showWhatApplies)); // A browser may put values back without an event.
  byId("example").onclick = useExample;
  showWhatApplies();
}
