// The failing positions over the image. Each is a dot at the centre of its window.

import { Axis } from "./axis.js";
import { element } from "./dom.js";

const SIDE = 840; // Of the canvas, in dots.
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

const heat = (share) => `color-mix(in srgb, #e5252a ${Math.round(100 * Math.sqrt(share))}%, #ffc233)`;

export function heatMap(result, layout, image) {
  const size = result.query.size;
  const axis = result.query.report === "intervals" ? new Axis(result, image) : null;
  const failing = new Map(result.violations.map((violation) => [String(violation.position), violation]));
  const undecided = new Set(result.undecided?.map(String));
  const fixed = result.query.position;
  const last = [layout.height - size[0], layout.width - size[1]];
  const cell = Math.ceil(SIDE / Math.max(layout.height, layout.width));
  const canvas = element("canvas", { width: cell * layout.width, height: cell * layout.height, className: "map", tabIndex: 0 });
  canvas.ariaLabel = "Heat map of the positions. Click, or use the arrow keys, to choose one.";
  const detail = element("div", { className: "stack", id: "position" });
  const background = layout.picture(image);
  let selected;

  function draw() {
    const context = canvas.getContext("2d");
    const dot = ([row, column], color) => {
      context.fillStyle = color;
      context.fillRect((column + size[1] / 2 - 0.42) * cell, (row + size[0] / 2 - 0.42) * cell, 0.84 * cell, 0.84 * cell);
    };
    Object.assign(context, { imageSmoothingEnabled: false, globalAlpha: 1 });
    context.drawImage(background, 0, 0, canvas.width, canvas.height);
    context.globalAlpha = 0.85;
    for (const position of result.undecided ?? []) dot(position, "#9468e0");
    for (const { position, intervals } of result.violations) dot(position, heat(axis ? axis.share(intervals) : 1));
    Object.assign(context, { strokeStyle: "#4db2ff", lineWidth: 5, globalAlpha: 1 });
    context.strokeRect(selected[1] * cell, selected[0] * cell, size[1] * cell, size[0] * cell);
  }

  function select(position) {
    selected = fixed ?? position.map((value, i) => Math.min(last[i], Math.max(0, value)));
    const violation = failing.get(String(selected));
    const open = undecided.has(String(selected));
    const [state, className] = violation ? ["fails", "non_robust"] : open ? ["undecided", "unknown"] : ["safe", "robust"];
    const cover = (grey) => layout.picture(layout.covered(image, selected, size, grey));
    detail.replaceChildren(
      element("h3", {}, `Row ${selected[0]}, column ${selected[1]}: `, element("span", { className }, state)),
      ...(axis && !open ? axis.view(violation?.intervals ?? [], result.label, cover) : []),
    );
    draw();
  }

  canvas.onclick = ({ offsetX, offsetY }) => {
    const point = [(offsetY / canvas.clientHeight) * layout.height, (offsetX / canvas.clientWidth) * layout.width];
    select(point.map((value, i) => Math.round(value - size[i] / 2)));
  };
  canvas.onkeydown = (event) => {
    if (!(event.key in ARROWS)) return;
    event.preventDefault();
    select(selected.map((value, i) => value + ARROWS[event.key][i]));
  };
  select(result.witness?.position ?? last.map((value) => value >> 1));

  const key = (className, text) => element("div", {}, element("span", { className }), text);
  const legend = element(
    "figcaption",
    {},
    key("key", axis ? "Fails for few to all greys" : "Fails"),
    undecided.size > 0 && key("key open", "Undecided"),
    "A dot is the centre of a window. Click to choose one.",
  );
  return element("div", { className: "explorer" }, element("figure", {}, canvas, legend), detail);
}
