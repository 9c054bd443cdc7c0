// Flat inputs as pictures.

import { element } from "./dom.js";
import { extent, spans } from "./numbers.js";

/** How one job's inputs are laid out and shaded. `samples` set the shades where the range is unbounded. */
export class Layout {
  constructor({ shape, channels_last }, query, samples) {
    [this.height, this.width, this.channels] = shape;
    this.channelsLast = channels_last;
    this.isFlat = this.height === 1;
    this.isPicture = !this.isFlat || this.width > 64 || query.kind === "occlusion";
    this.spans = spans(query.range) ?? [extent(samples)];
    if (this.height === 1 && this.width > 64 && query.kind !== "occlusion") {
      this.pixels = this.width; // A long row is folded into a square, which restores a flattened image.
      this.width = Math.ceil(Math.sqrt(this.pixels));
      this.height = Math.ceil(this.pixels / this.width);
    }
    this.pixels ??= this.height * this.width;
  }

  at(pixel, channel) {
    return this.channelsLast ? pixel * this.channels + channel : channel * this.pixels + pixel;
  }

  /** The place of a flat input, in words. */
  name(at) {
    if (this.isFlat && this.channels === 1) return String(at);
    const [pixel, channel] = this.channelsLast ? [Math.floor(at / this.channels), at % this.channels] : [at % this.pixels, Math.floor(at / this.pixels)];
    return `row ${Math.floor(pixel / this.width)}, column ${pixel % this.width}${this.channels > 1 ? `, channel ${channel}` : ""}`;
  }

  /** A canvas with one dot for each pixel. `rgb(pixel)` gives its colour. */
  canvas(rgb) {
    const dots = new ImageData(this.width, this.height);
    for (let pixel = 0; pixel < this.pixels; pixel++) dots.data.set([...rgb(pixel), 255], 4 * pixel);
    const canvas = element("canvas", { width: this.width, height: this.height, role: "img" });
    canvas.getContext("2d").putImageData(dots, 0, 0);
    return canvas;
  }

  picture(values) {
    const shown = this.channels === 3 ? [0, 1, 2] : [0, 0, 0];
    return this.canvas((pixel) =>
      shown.map((channel) => {
        const [low, high] = this.spans[this.spans.length > this.channels ? this.at(pixel, channel) : channel % this.spans.length];
        return (255 * (values[this.at(pixel, channel)] - low)) / (high - low || 1);
      }),
    );
  }

  /** Orange where `after` is higher and blue where it is lower, scaled to the largest change. */
  difference(before, after) {
    const changes = Array.from({ length: this.pixels }, (_, pixel) => {
      const each = Array.from({ length: this.channels }, (_, c) => after[this.at(pixel, c)] - before[this.at(pixel, c)]);
      return each.reduce((a, b) => (Math.abs(b) > Math.abs(a) ? b : a));
    });
    const largest = extent(changes.map(Math.abs))[1] || 1;
    return this.canvas((pixel) => {
      const full = changes[pixel] > 0 ? [255, 150, 40] : [70, 150, 255];
      return full.map((part) => (part * Math.abs(changes[pixel])) / largest);
    });
  }

  /** A copy of an image with a window in one grey. */
  covered(values, [top, left], [height, width], grey) {
    const copy = [...values];
    for (let row = top; row < top + height; row++)
      for (let column = left; column < left + width; column++)
        for (let channel = 0; channel < this.channels; channel++) copy[this.at(row * this.width + column, channel)] = grey;
    return copy;
  }
}

export function figure(canvas, caption) {
  canvas.ariaLabel = caption;
  return element("figure", {}, canvas, element("figcaption", {}, caption));
}
