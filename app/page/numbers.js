// Results give exact fractions as text. Floats do for drawing them, but not for stating them.

const DIGITS = 4;

/** A fraction's leading digits, rounded towards zero or away from it, and whether they are all of it. */
function leading(text, digits, away) {
  const [top, bottom = 1n] = String(text).split("/").map(BigInt);
  const size = top < 0n ? -top : top;
  const shift = digits - String(size).length + String(bottom).length;
  const [scaled, divisor] = shift < 0 ? [size, bottom * 10n ** BigInt(-shift)] : [size * 10n ** BigInt(shift), bottom];
  const exact = scaled % divisor === 0n;
  return { value: Number(`${top < 0n ? "-" : ""}${scaled / divisor + (away && !exact ? 1n : 0n)}e${-shift}`), exact };
}

const isFraction = (value) => typeof value === "string" && /^-?\d+(\/\d+)?$/.test(value);

export const toNumber = (value) => (isFraction(value) ? leading(value, 20).value : Number(value));

/** A short number as it is, and a long one rounded and marked so. */
export function short(value) {
  if (String(value).length <= 9) return String(value);
  const rounded = Number(toNumber(value).toPrecision(DIGITS));
  return `${isFraction(value) && leading(value, DIGITS - 1).exact ? "" : "≈"}${rounded}`;
}

/** Bounds on a radius, which stay true as they are rounded. */
export const atMost = (text) => (text.length <= 9 ? text : leading(text, DIGITS, false).value);
export const atLeast = (text) => (text.length <= 9 ? text : leading(text, DIGITS, true).value);

/** A share in per cent. `round` decides which way, and one that is only near 0 or 1 never reads as that. */
export function percent(share, round) {
  const gap = Math.min(share, 1 - share);
  if (gap <= 0) return `${100 * share}%`;
  const scale = 10 ** Math.min(300, 2 - Math.floor(Math.log10(gap)));
  const rounded = (round ?? Math.round)(share * scale) / scale;
  return `${round || rounded === share ? "" : "≈"}${Number((100 * rounded).toPrecision(15))}%`;
}

/** A count in decimal text, which may have thousands of digits. */
export const large = (text) => (text.length <= 18 ? BigInt(text).toLocaleString("en") : `≈${text[0]}.${text.slice(1, DIGITS)}e${text.length - 1}`);

/** One [low, high] per channel or input, or null if the range is absent or unbounded. */
export function spans(range) {
  if (!Array.isArray(range)) return null;
  return (Array.isArray(range[0]) ? range : [range]).map((span) => span.map(toNumber));
}

export function extent(values) {
  return [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
}
