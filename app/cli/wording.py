"""Results in words."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction
from pathlib import Path

from bnnverify.formats.report import percent
from bnnverify.model.results import Interval, Result, Share, Verdict

_REASONS = {
    "timeout": "the time ran out",
    "memory": "no engine that could prove it fits in the memory limit",
    "incomplete": "no witness was found, and no complete method applies",
    "rounding": "no input fails in exact arithmetic, but one may in float32",
}
ROUNDING_ADVICE = (
    "For integer hardware, give --arithmetic exact, and for 8-bit inputs --levels 256. Otherwise give the network "
    "biases that keep its sums off their thresholds, and its scores from tying."
)

_CURVE = 10  # Steps.
_NAMED = 3  # Moved inputs that one line names.


def number(value: Fraction | tuple[Fraction, ...]) -> str:
    """A short fraction as it is, and a long one as a decimal that is marked as rounded."""
    if isinstance(value, tuple):
        return "(" + ", ".join(map(number, value)) + ")"
    if len(str(value)) <= 9 or abs(value) > 1e300:
        return str(value)
    text = f"{float(value):.6g}"
    return text if Fraction(text) == value else "≈" + text


def constancy(label: int) -> str:
    return f"the network gives class {label} to every input"


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _interval(run: Interval) -> str:
    low, high = "-∞" if run.low is None else number(run.low), "∞" if run.high is None else number(run.high)
    return f"{'[' if run.low_closed else '('}{low}, {high}{']' if run.high_closed else ')'} → {run.label}"


def _evidence(result: Result) -> list[str]:
    parts, witness = [], result.witness
    if result.reason in _REASONS:
        parts.append(_REASONS[result.reason])
    if result.predicted is not None and result.predicted != result.label:
        parts.append(f"the clean image already gets class {result.predicted}")
    elif witness and witness.labels:
        parts.append("the witness gets class {} from the first and {} from the second".format(*witness.labels))
    elif witness and witness.position and witness.size:
        color = "" if witness.color is None else f" in colour {number(witness.color)}"
        window = "a {}×{} window at row {}, column {}".format(*witness.size, *witness.position)
        parts.append(f"{window}{color} gives class {witness.label}")
    elif witness:
        parts.append(f"the witness gets class {witness.label}")
    if witness and witness.changes:
        more = f" and {len(witness.changes) - _NAMED} more" if len(witness.changes) > _NAMED else ""
        parts.append(f"it moves {', '.join(map(_printable, list(witness.changes)[:_NAMED]))}{more}")
    if (layer := result.first_difference) is not None:
        parts.append(f"the networks first differ in {'their input stage' if layer < 0 else f'layer {layer}'}")
    if result.violations:
        parts.append(f"failing positions: {len(result.violations)}")
    if result.undecided:
        parts.append(f"undecided positions: {len(result.undecided)}")
    if radius := result.radius:
        if radius.upper is None:
            parts.append(f"no violation below radius {number(radius.lower)}")
        elif radius.lower != radius.upper and radius.upper_squared and radius.lower_squared == radius.upper_squared:
            parts.append(f"the smallest radius is √({number(radius.upper_squared)}) {number(radius.upper)}")
        elif radius.lower == radius.upper:
            parts.append(f"the smallest radius is {number(radius.upper)}")
        else:
            parts.append(f"the smallest radius is between {number(radius.lower)} and {number(radius.upper)}")
    if sides := result.largest:
        parts.append(f"the largest robust side is {'' if sides.lower == sides.upper else 'at least '}{sides.lower}")
    if result.constant_class is not None:
        parts.append(constancy(result.constant_class))
    return parts


def _digits(text: str) -> str:
    return f"{int(text):,}" if len(text) <= 24 else f"≈{Decimal(text):.5e}"


def _share(result: Result, share: Share) -> str:
    """The ends of an interval are rounded outwards."""
    target = result.query.get("target")
    violate = f"lose class {result.label}" if target is None else f"get class {target}"
    if result.sampled:
        low, high = (
            Context(4, way).create_decimal(end) for way, end in ((ROUND_FLOOR, share.low), (ROUND_CEILING, share.high))
        )
        basis = f"confidence {result.confidence:g}, from {sum(result.sampled):,} samples"
        return f"estimated: a share of {low:g} to {high:g} of the points {violate}, with {basis}"
    if result.total is None or result.violating is None:
        return f"counted: a share of {number(result.share_exact or Fraction(0))} of the points {violate}"
    doubt = f"; at most {_digits(result.rounding)} depend on rounding" if result.rounding not in (None, "0") else ""
    points = f"{_digits(result.violating)} of {_digits(result.total)} points"
    return f"counted: {points} {violate}, a share of {share.high:.4g}{doubt}"


def line(result: Result) -> str:
    """The verdict first, then its evidence."""
    image = f"{result.name}: " if result.name else "" if result.index is None else f"image {result.index}: "
    if result.share:
        return f"{image}{_share(result, result.share)} ({result.engine}, {result.seconds:.3g} s)"
    evidence = "".join(f"; {part}" for part in _evidence(result))
    about = "" if result.label is None else f" for class {result.label}"
    return f"{image}{result.verdict}{about}{evidence} ({result.engine}, {result.seconds:.3g} s)"


def in_full(result: Result, labels: Sequence[int] = ()) -> str:
    """The line, then each failing position, the count of each of `labels`, and each proof file."""
    lines = [line(result)]
    if (witness := result.witness) and witness.features:
        for name in witness.features if witness.changes is None else witness.changes:
            change = "" if witness.changes is None else f" ({witness.changes[name]:+.6g})"
            lines.append(f"  {_printable(name)} = {witness.features[name]:.9g}{change}")
    for violation in result.violations or ():
        runs = "; ".join(map(_interval, violation.intervals or ()))
        lines.append("  row {}, column {}".format(*violation.position) + (f": {runs}" if runs else ""))
    for label, count in zip(labels, result.counts or map(str, result.sampled or ()), strict=False):
        lines += [f"  class {label}: {_digits(count)}"] * (count != "0")
    if result.reason == "rounding":
        lines.append(f"  {ROUNDING_ADVICE}")
    return "\n".join([*lines, *(f"  {note}" for note in files_written(result))])


def files_written(result: Result) -> list[str]:
    """A line for each proof file and certificate, and a warning where a formula says nothing of the network."""
    lines = [f"wrote {name}" for name in (*(result.proofs or ()), *(result.certificates or ()))]
    if any(name.endswith(".cnf") and _is_empty_clause(Path(name)) for name in result.proofs or ()):
        lines.append(
            "Where the bounds decide, the formula is just the empty clause. --certificate covers the bounds too."
        )
    return lines


def _is_empty_clause(formula: Path) -> bool:
    with formula.open("rb") as file:
        return file.read(64).split()[3:] == [b"1", b"0"]


def columns(rows: Sequence[Sequence[object]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(str(cell).rjust(width) for cell, width in zip(row, widths, strict=True)) for row in rows)


def _rounded_down(value: Fraction) -> Fraction:
    if len(str(value)) <= 9:
        return value
    return Fraction(Context(3, ROUND_FLOOR).divide(value.numerator, value.denominator))


def _curve(brackets: list[tuple[Fraction, Fraction | None]], sides: bool) -> str:
    """The share of images that hold below some radii, or up to some sides. Each stops within its bracket."""
    reached = sorted(low for low, _ in brackets if low) or [Fraction(1)]
    points = {_rounded_down(reached[(len(reached) - 1) * step // _CURVE]) for step in range(_CURVE + 1)}
    if sides:
        points = set(map(Fraction, range(1, int(reached[-1]) + 2)))
    table: list[Sequence[object]] = [("every side up to" if sides else "every radius below", "certified", "at most")]
    for point in sorted(points):
        certified = sum(low >= point for low, _ in brackets)
        possible = sum(high is None or high >= point for _, high in brackets)
        table.append(
            (
                number(point),
                percent(certified, len(brackets)),
                percent(possible, len(brackets), up=possible > certified),
            )
        )
    return columns(table)


@dataclass
class Tally:
    """Counts over a data set."""

    verdicts: Counter[Verdict] = field(default_factory=Counter)
    correct: int = 0
    rounding: int = 0
    brackets: list[tuple[Fraction, Fraction | None]] = field(default_factory=list)  # With minimum or largest.
    sides: bool = False

    def add(self, result: Result) -> None:
        self.verdicts[result.verdict] += 1
        self.rounding += result.reason == "rounding"
        self.sides = bool(result.query.get("largest"))
        if bracket := result.largest or result.radius:
            self.brackets.append((Fraction(bracket.lower), None if bracket.upper is None else Fraction(bracket.upper)))
        elif self.sides or result.query.get("minimum"):
            self.brackets.append((Fraction(0), None))
        self.correct += result.predicted == result.label

    def summary(self, labelled: bool, seconds: float) -> str:
        total, robust, unknown = self.verdicts.total(), self.verdicts[Verdict.ROBUST], self.verdicts[Verdict.UNKNOWN]
        counts = f"{robust} robust, {total - robust - unknown} non_robust, {unknown} unknown"
        counts += f" ({self.rounding} for rounding)" if self.rounding else ""
        text = f"{total} images in {seconds:.3g} s: {counts}"
        if labelled:
            text += f"\nclean accuracy {self.correct / total:.2%}"
            text += "" if self.brackets else f", certified accuracy {robust / total:.2%}"
        if self.brackets:
            text += "\n" + _curve(self.brackets, self.sides)
        return f"{text}\n{ROUNDING_ADVICE}" if self.rounding else text
