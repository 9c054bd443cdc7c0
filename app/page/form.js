// The form: its files, which fields apply, and the request that they make.

import { call } from "./api.js";
import { byId, reporting } from "./dom.js";

const form = byId("query");
const chosen = { network: null, dimacs: null, image: null };
let loading = Promise.resolve();

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onerror: () => reject(reader.error) });
    reader.onload = () => resolve(reader.result.replace(/^.*(base64,|^data:$)/, ""));
    reader.readAsDataURL(file);
  });
}

function setName(field, text, filled = true) {
  byId(`${field}-name`).textContent = text;
  byId(`${field}-name`).parentElement.classList.toggle("filled", filled);
}

const loaders = {
  async network(file) {
    chosen.network = chosen.dimacs = null;
    setName("network", file.name, false);
    byId("network-summary").textContent = "";
    if (/\.(cnf|dimacs)$/i.test(file.name)) {
      chosen.dimacs = await file.text();
      form.elements.kind.value = "sat";
    } else {
      const { id, summary } = await call("POST", "networks", file);
      chosen.network = id;
      const widths = summary.layers.map((layer) => layer.output_shape.join("×"));
      byId("network-summary").textContent = [summary.input_shape.join("×"), ...widths].join(" → ");
    }
    setName("network", file.name);
  },
  async image(file) {
    chosen.image = { name: file.name, base64: await base64(file), isPicture: file.type.startsWith("image/") };
    setName("image", file.name);
  },
  async property(file) {
    form.elements.property.value = await file.text();
    setName("property", file.name);
  },
};

/** Files load one after another, so the last one chosen wins. */
function load(field, file) {
  const loaded = loading.then(async () => {
    const ready = await file;
    try {
      await loaders[field](ready);
    } catch (error) {
      throw new Error(`${ready.name}: ${error.message}`);
    } finally {
      form.dispatchEvent(new Event("input"));
    }
  });
  loading = loaded.catch(() => {});
  return loaded;
}

async function useExample() {
  const fetched = async (name, type) => new File([await (await fetch(`examples/${name}`)).blob()], name, { type });
  form.reset();
  form.elements.low.value = 0;
  form.elements.high.value = 1;
  await Promise.all([load("network", fetched("dense-small.onnx")), load("image", fetched("digit.png", "image/png"))]);
}

function showWhatApplies() {
  const kind = form.elements.kind.value;
  const facts = {
    [kind]: true,
    images: kind === "occlusion" || kind === "robustness",
    classes: kind !== "verify" && chosen.dimacs === null,
    array: chosen.image?.isPicture === false,
  };
  for (const part of form.querySelectorAll("[data-when]")) {
    part.hidden = !part.dataset.when.split(" ").every((word) => facts[word]);
    for (const control of part.querySelectorAll("[name]")) control.disabled = part.hidden;
  }
}

function occlusionOptions({ height, width, fill, find, engine }) {
  const hasIntervals = fill === "grey" && engine !== "cnf" && engine !== "cpsat";
  return {
    size: [Number(height), Number(width)],
    ...(fill === "free" ? { mode: "free" } : { channels: fill }),
    report: find === "first" ? "first" : hasIntervals ? "intervals" : "positions",
  };
}

/** The route and the body as the form stands. Only whole numbers leave as numbers, so the rest stay exact. */
export function request() {
  const entries = [...new FormData(form)].map(([name, text]) => [name, text.trim()]).filter(([, text]) => text);
  const fields = Object.fromEntries(entries.map(([name, text]) => [name, /^-?\d{1,15}$/.test(text) ? +text : text]));
  const { kind, low, high, index, height, width, fill, find, ...options } = fields;
  const body = chosen.dimacs === null ? { network: chosen.network } : { dimacs: chosen.dimacs };
  if (low !== undefined || high !== undefined) body.range = [low ?? "", high ?? ""];
  if (kind === "occlusion") Object.assign(body, occlusionOptions(fields));
  if (kind === "robustness" && options.radius === undefined) body.minimum = true;
  if (index !== undefined) body.select = [index, index + 1];
  Object.assign(body, options);
  const image = kind === "occlusion" || kind === "robustness" ? chosen.image : undefined;
  if (image) body[image.isPicture ? "image" : "images"] = { base64: image.base64 };
  return { kind, body, image };
}

/** The request once its files have loaded. Throws if one is missing. */
export async function completeRequest() {
  await loading;
  const found = request();
  if (found.body.network === null) throw new Error("Choose a network, or use the example.");
  if (found.image === null) throw new Error("Choose an image.");
  return found;
}

export function setUpForm() {
  for (const field of Object.keys(loaders)) {
    const input = byId(`${field}-file`);
    input.onchange = reporting(() => {
      const [file] = input.files;
      input.value = ""; // The same file may be chosen again after it has been changed.
      return file && load(field, file);
    });
  }
  byId("example").onclick = reporting(useExample);
  form.addEventListener("input", showWhatApplies);
  showWhatApplies();
}
