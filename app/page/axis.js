// The class along the colour axis at one position, and the image with the window in the chosen grey.

import { element } from "./dom.js";
import { extent, short, spans, toNumber } from "./numbers.js";
import { figure } from "./picture.js";

const STEPS = 1000; // Of the slider, for real colours.

const lowOf = (run) => (run.low === null ? -Infinity : toNumber(run.low));
const highOf = (run) => (run.high === null ? Infinity : toNumber(run.high));

function words(run) {
  const [low, high] = [run.low === null ? "−∞" : short(run.low), run.high === null ? "∞" : short(run.high)];
  return `${run.low_closed ? "[" : "("}${low}, ${high}${run.high_closed ? "]" : ")"} → ${run.label}`;
}

export class Axis {
  /** An unbounded axis is drawn a little past the image's values and the last change of class. */
  constructor(result, image) {
    const ranges = spans(result.query.color_range ?? result.query.range);
    if (ranges) {
      [this.low, this.high] = [Math.max(...ranges.map((r) => r[0])), Math.min(...ranges.map((r) => r[1]))];
    } else {
      const ends = result.violations.flatMap((v) => v.intervals ?? []).flatMap((run) => [lowOf(run), highOf(run)]);
      const [low, high] = extent([...image, ...ends.filter(Number.isFinite)]);
      [this.low, this.high] = [low - (high - low || 1) / 10, high + (high - low || 1) / 10];
    }
    this.levels = Number(result.query.levels) || null;
    this.steps = this.levels ? this.levels - 1 : STEPS;
  }

  /** From 0 at the low end to 1 at the high end. */
  place(value) {
    return Math.min(1, Math.max(0, (value - this.low) / (this.high - this.low || 1)));
  }

  /** The share of the axis that fails. */
  share(runs) {
    return runs.reduce((sum, run) => sum + this.place(highOf(run)) - this.place(lowOf(run)), 0);
  }

  grey(step) {
    return this.low + ((this.high - this.low) * step) / this.steps;
  }

  holds(run, step) {
    if (this.levels) return [lowOf(run), highOf(run)].every((end, i) => (i ? 1 : -1) * (this.step(end) - step) >= 0);
    const [grey, low, high] = [this.grey(step), lowOf(run), highOf(run)];
    return (grey > low || (grey === low && run.low_closed)) && (grey < high || (grey === high && run.high_closed));
  }

  step(grey) {
    return Math.round(this.place(grey) * this.steps);
  }

  middle(run) {
    const grey = (Math.max(lowOf(run), this.low) + Math.min(highOf(run), this.high)) / 2;
    return this.levels ? this.grey(this.step(grey)) : grey;
  }

  /** The bar of classes: `label` in the gaps between the failing runs. */
  bar(runs, label) {
    const bar = element("div", { className: "axis" });
    const add = (from, to, text, className) => {
      const span = element("span", { className }, to - from > 0.04 ? String(text) : "");
      Object.assign(span.style, { left: `min(${100 * from}%, 100% - 2px)`, width: `${100 * (to - from)}%` });
      bar.append(span);
    };
    let reached = 0;
    for (const run of runs) {
      add(reached, this.place(lowOf(run)), label, "holds");
      add(this.place(lowOf(run)), (reached = this.place(highOf(run))), run.label, "fails");
    }
    add(reached, 1, label, "holds");
    return bar;
  }

  /** `draw(grey)` gives the canvas of the covered image. */
  view(runs, label, draw) {
    const shown = element("div", { className: "pictures", id: "covered" });
    const slider = element("input", { type: "range", className: "greys", max: this.steps, ariaLabel: "The window's grey" });
    const show = (grey, run) => {
      slider.value = this.step(grey);
      shown.replaceChildren(figure(draw(grey), `Grey ${short(grey)}: class ${run ? run.label : label}`));
    };
    slider.oninput = () => show(this.grey(+slider.value), runs.find((run) => this.holds(run, +slider.value)));
    const buttons = runs.map((run) =>
      element("button", { title: `${run.low} to ${run.high}`, onclick: () => show(this.middle(run), run) }, words(run)),
    );
    const widest = runs.toSorted((a, b) => this.share([b]) - this.share([a]))[0];
    show(widest ? this.middle(widest) : this.grey(this.steps >> 1), widest);
    const ends = element("small", { className: "ends" }, [this.low, this.high].map((end) => element("span", {}, short(end))));
    return [element("div", {}, this.bar(runs, label), slider, ends), element("div", { className: "runs" }, buttons), shown];
  }
}
