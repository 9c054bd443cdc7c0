// Results give exact fractions as text. The page only draws them, so floats do.

export function toNumber(text) {
  const [top, bottom = 1] = String(text).split("/");
  return top / bottom;
}

export const short = (value) => String(Number(toNumber(value).toPrecision(4)));

/** One [low, high] per channel, or null if the range is absent or unbounded. */
export function spans(range) {
  if (!Array.isArray(range)) return null;
  return (Array.isArray(range[0]) ? range : [range]).map((span) => span.map(toNumber));
}

export function extent(values) {
  return [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
}
