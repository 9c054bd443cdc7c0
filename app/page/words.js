// Queries and results in the form's words.

import { atLeast, atMost, large, percent, short, toNumber } from "./numbers.js";

export const KINDS = {
  occlusion: "Occlusion", robustness: "Robustness", certify: "Certify", count: "Count", compare: "Compare", sat: "SAT", verify: "VNN-LIB",
};
export const STATES = { queued: "Waiting for a worker", running: "Solving", done: "Done", failed: "Failed", cancelled: "Cancelled" };
export const VERDICTS = {
  robust: "Robust", non_robust: "Not robust", sat: "Satisfiable", unsat: "Unsatisfiable", counted: "Counted", estimated: "Estimated",
  equivalent: "Equivalent", different: "Different", unknown: "Unknown",
};

/** What the form calls each field of a request, in the order in which an answer states them. */
export const FIELDS = {
  network: "Network", second: "Second network", formula: "Formula",
  image: "Image", images: "Images", labels: "Labels", select: "Image number",
  features: "Features", property: "Property", norm: "Norm", radius: "Radius", minimum: "Radius", unit: "Units", size: "Window", largest: "Window",
  position: "Position", channels: "Filled with", mode: "Filled with", color: "Filled with", color_range: "Range in the window",
  range: "Range", levels: "Levels", pixels: "Pixels", label: "Class that must hold", target: "Target class", ties: "Ties",
  samples: "Samples", confidence: "Confidence", arithmetic: "Arithmetic", certificate: "Certificate", engine: "Engine", timeout: "Time-out",
};

const NORMS = { linf: "L∞", l0: "L0", l1: "L1", l2: "L2" };
const REASONS = {
  timeout: "The time ran out before the answer was found.",
  memory: "No engine that could prove it fits in the memory limit.",
  incomplete: "No witness was found, and no complete method applies.",
  rounding:
    "The class depends on how float32 rounds, so runtimes may differ. For integer hardware, set Arithmetic to exact. " +
    "Otherwise give the network a bias that keeps its sums off the thresholds.",
};

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

const listed = (value) => (Array.isArray(value) ? `[${value.map(listed).join(", ")}]` : short(value));

const sides = (size) => (Array.isArray(size) ? size.join("×") : /^\d+$/.test(size) ? `${size}×${size}` : size);
const perInput = (value) => (Array.isArray(value) && value.flat(Infinity).length > 8 ? "one for each input" : listed(value));

/** How to state an option's value, where it is not as it stands. Nothing means that it is not worth a line. */
const VALUES = {
  norm: (norm, { radius, minimum, size }) => (radius != null || minimum) && !size && NORMS[norm],
  minimum: (wanted) => wanted && "find the smallest",
  largest: (wanted) => wanted && "find the largest",
  size: (size, { kind }) => (kind === "certify" ? [size].flat().map(sides).join(", ") : sides(size)),
  radius: (radius) => [radius].flat().map(short).join(", "),
  color: listed,
  position: ([row, column]) => `row ${row}, column ${column}`,
  select: ([start, stop]) => (stop - start === 1 ? String(start) : `${start} to ${stop - 1}`),
  channels: (channels, { mode }) => mode !== "free" && (channels === "grey" ? "any one grey" : "any one colour"),
  mode: (mode, { channels, color, size, largest }) => (mode === "free" ? "any content" : (size || largest) && !channels && color == null && "any one grey"),
  ties: (ties) => (ties === "first" ? "go to the first class" : "go to no class"),
  certificate: (wanted) => wanted && "for each proof",
  engine: (engine) => engine !== "auto" && engine,
  timeout: (seconds) => `${seconds} s`,
  ...Object.fromEntries(["unit", "color_range", "range", "levels"].map((name) => [name, perInput])),
};

const FILES = ["network", "second", "formula", "image", "images", "labels", "features", "property"];
const OF_NETWORKS = ["range", "levels", "ties", "target", "arithmetic"];

/** Pairs of a field's name and its value in words. A result adds the defaults that were filled in. */
export function statement({ kind, request, total }, result, isFormula) {
  const { file_names: names, dimacs, ...fields } = { kind, ...request, ...result?.query };
  if (kind === "certify" || toNumber(String(request.radius)) === toNumber(fields.radius)) fields.radius = request.radius; // As it was written.
  if (isFormula) Object.assign(fields, { formula: dimacs ?? fields.network, network: null });
  if (result?.predicted != null && request.label == null)
    fields.label = (total > 1 ? "" : `${result.label}, `) + (fields.label === "predicted" ? "as predicted" : "the image's label");
  const words = (name, value) => {
    if (FILES.includes(name)) return names?.[name] ?? (typeof value === "string" ? value : "sent with the request");
    return value.omitted ? "sent with the request" : (VALUES[name] ?? String)(value, fields);
  };
  return Object.keys(FIELDS)
    .filter((name) => fields[name] != null && !(isFormula && OF_NETWORKS.includes(name)))
    .map((name) => [FIELDS[name], words(name, fields[name])])
    .filter(([, text]) => text)
    .map(([name, text]) => [name, text.length > 200 ? `${text.slice(0, 200)}…` : text]);
}

/** One line that tells a job from others. */
export function title({ kind, request }) {
  const stated = (name) => request[name] != null && !request[name].omitted && VALUES[name](request[name], { kind, ...request });
  const region = ["size", "largest", "norm", "radius", "minimum"].map(stated).filter(Boolean);
  const files = Object.values(request.file_names ?? {});
  if (!files.length && typeof request.network === "string") files.push(request.network.slice(0, 8));
  if (request.select) files.push(`image ${stated("select")}`);
  return [[KINDS[kind] ?? kind, ...region].join(" "), files.join(", ")];
}

export function bracket({ lower, upper, lower_squared, upper_squared }) {
  if (upper === null) return `There is no violation below radius ${atMost(lower)}.`;
  if (lower === upper) return `The smallest radius with a violation is ${short(upper)}.`;
  if (upper_squared && lower_squared === upper_squared) return `The smallest radius with a violation is √(${upper_squared}), ${short(upper)}.`;
  return `There is no violation below radius ${atMost(lower)}, and there is one within ${atLeast(upper)}.`;
}

function share({ share: { low, high }, total, violating, rounding, confidence, label, query }) {
  const goal = query.target == null ? `do not get class ${label}` : `get class ${query.target}`;
  const part = low === high ? percent(low) : `${percent(low, Math.floor)} to ${percent(high, Math.ceil)}`;
  return [
    total ? `${large(violating)} of ${large(total)} inputs ${goal}, which is ${part}.` : `${part} of the inputs ${goal}.`,
    confidence < 1 && ` This comes from samples, and holds with confidence ${confidence}.`,
    rounding > 0 && ` At most ${large(rounding)} depend on how float32 rounds.`,
  ].filter(Boolean).join("");
}

function headline(result, isFormula) {
  const { verdict, label, predicted, witness, reason, query } = result;
  if (result.share && verdict !== "unknown") return share(result);
  if (verdict === "unknown") return REASONS[reason ?? "timeout"];
  if (isFormula) return `The formula is ${VERDICTS[verdict].toLowerCase()}.`;
  const goal = query.kind === "sat" ? `gets class ${label}` : "satisfies the property";
  const clean = predicted !== label && (query.target == null || query.target === predicted);
  return {
    robust: `No allowed change takes the image ${query.target == null ? `out of class ${label}` : `to class ${query.target}`}.`,
    non_robust: clean ? `The image itself gets class ${predicted}, not ${label}.` : `Class ${label} can become class ${witness?.label}.`,
    equivalent: `The two networks give the same class ${query.radius == null ? "to every input in the range" : "everywhere within the radius"}.`,
    different: `There is an input to which the first network gives class ${witness?.labels?.[0]}, and the second class ${witness?.labels?.[1]}.`,
    sat: `There is an input that ${goal}.`,
    unsat: `No input ${goal}.`,
  }[verdict];
}

/** With certify: each radius or window, and how it ended for this image. */
export function outcomeRows({ outcomes, query }) {
  return outcomes.map((outcome, row) => [query.size ? sides(query.size[row]) : short(query.radius[row]), VERDICTS[outcome] ?? `Unknown: ${outcome}`]);
}

export function sentences(result, isFormula) {
  const { violations, undecided, radius, largest, first_difference, constant_class } = result;
  return [
    headline(result, isFormula),
    violations?.length && `It fails at ${counted(violations.length, "position")} of the window.`,
    undecided && `It is undecided at ${counted(undecided.length, "position")}.`,
    radius && bracket(radius),
    largest && `Every square up to side ${largest.lower} is safe${largest.lower < largest.upper ? ", and larger ones are undecided" : ""}.`,
    first_difference != null && `The networks first differ at ${first_difference < 0 ? "the input stage" : `layer ${first_difference}`} of the second.`,
    constant_class != null && `The network gives class ${constant_class} to every input.`,
  ].filter(Boolean).join(" ");
}
