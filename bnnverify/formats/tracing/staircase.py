"""Tables of piecewise constant functions.

A step lies at a *cut*, the complex number `threshold + strict × 1j`. NumPy orders those by the threshold and then by
the flag, which is the order in which a rising value reaches them: z has reached a cut if `cut <= z`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bnnverify.formats.tracing.tables import Drift, Line, Table, check_cuts, kept, pick
from bnnverify.model.rationals import Array

Function = Callable[..., Array]


def cuts_at(thresholds: Array, strict: Array | bool = False) -> Array:
    return thresholds + 1j * (strict & np.isfinite(thresholds))


def tidy(cuts: Array, values: Array) -> tuple[Array, Array]:
    """The same functions with a cut only where the value changes. Unused cuts come last, and are infinite."""
    ends = np.full((len(cuts), 1), np.inf)
    starts = np.hstack([-ends, cuts])
    present = starts < np.hstack([cuts, ends])
    before = np.roll(np.maximum.accumulate(np.where(present, np.arange(values.shape[1]), -1), axis=1), 1, axis=1)
    before[:, 0] = -1
    columns, used = kept(present & ((before < 0) | (values != pick(values, before))), 2)
    return np.where(used, pick(starts, columns), np.inf)[:, 1:], pick(values, columns)


@dataclass(frozen=True, eq=False)
class Staircase(Table):
    """Row r is `values[r, k]` where `z = line(s)` has reached k of `cuts[r]`.

    `blur` holds the roundings between z and the comparison, in the units of z, and `wear` those of the values after
    it. A rounding has endless steps, so its table is true only for z within `domain`. While it is `steady`, which is
    as long as it has met only monotone operators, a clip can still make it true everywhere.
    `bypass` bounds what a straight-through estimator adds and subtracts, relative to the values: see `Rounding`.
    """

    line: Line
    cuts: Array
    values: Array
    blur: Drift
    wear: Drift
    domain: Array
    steady: bool = True
    bypass: tuple[float, float] = (0.0, 0.0)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def size(self) -> int:
        return self.values.size

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def tidied(self) -> "Staircase":
        cuts, values = tidy(self.cuts, self.values)
        return replace(self, cuts=cuts, values=values)

    def directions(self) -> Array | None:
        """Per row, 1 if it rises with s, -1 if it falls and 0 if it is constant. None if a row does both."""
        changes = np.diff(self.values.astype(np.float64))
        rises, falls = (changes > 0).any(axis=1), (changes < 0).any(axis=1)
        return None if (rises & falls).any() else np.sign(self.line.scale[:, 0]) * (1.0 * rises - falls)

    def flipped(self, mask: Array) -> "Staircase":
        """The same functions, with z negated where a column says."""
        if not mask.any():
            return self
        line = self.line.scaled(np.multiply, np.where(mask, -1.0, 1.0))
        cuts = np.where(mask, cuts_at(-self.cuts.real, self.cuts.imag == 0)[:, ::-1], self.cuts)
        values = np.where(mask, self.values[:, ::-1], self.values)
        domain = np.where(mask, -self.domain[:, ::-1], self.domain)
        return replace(self, line=line, cuts=cuts, values=values, domain=domain).tidied()

    def in_source_units(self) -> "Staircase":
        """The same functions with z = ±s, up to the rounding of each threshold to float64. Cuts keep their columns."""
        size, shift = np.abs(self.line.scale), self.line.shift
        sign = np.where(self.line.scale < 0, -1.0, 1.0)

        def moved(cuts: Array) -> Array:
            thresholds = (cuts.real - shift) / size + sign * self.line.centre
            return np.where(size > 0, thresholds, np.where(cuts <= shift, -np.inf, np.inf))

        line = Line(sign, 0 * sign, 0 * sign, self.line.drift.scaled(np.divide, size))
        cuts, blur = cuts_at(moved(self.cuts), self.cuts.imag > 0), self.blur.scaled(np.divide, size)
        return replace(self, line=line, cuts=cuts, blur=blur, domain=moved(self.domain))

    def on_source(self) -> "Staircase":
        """The same functions with z = s."""
        return self.in_source_units().flipped(self.line.scale < 0).tidied()

    def combined(self, function: Function, others: "list[Staircase]") -> "Staircase":
        """`function` of these steps and of others on the same source. Its results count as exact."""
        parts = [self, *others]
        if not all(self.line.equals(other.line) for other in others):
            parts = [part.on_source() for part in parts]
        joint, given = parts[0], [parts[0].values]
        if others:
            check_cuts(sum(part.cuts.size for part in parts))
            cuts = np.hstack([part.cuts for part in parts])
            order = np.argsort(cuts)
            owners = np.repeat(np.arange(len(parts)), [part.cuts.shape[1] for part in parts])[order]
            owners = np.pad(owners, ((0, 0), (1, 0)), constant_values=-1)
            given = [pick(part.values, np.cumsum(owners == number, axis=1)) for number, part in enumerate(parts)]
            joint = replace(joint, cuts=pick(cuts, order))
        for part in parts[1:]:
            line = replace(joint.line, drift=joint.line.drift.either(part.line.drift))
            domain = np.maximum(joint.domain * [1, -1], part.domain * [1, -1]) * [1, -1]
            joint = replace(joint, line=line, blur=joint.blur.either(part.blur), domain=domain)
        return replace(joint, values=function(*given), wear=Drift.none(len(self)), steady=False).tidied()

    def then(self, operation: np.ufunc, column: Array) -> "Staircase":
        """Add, multiply or divide by a constant per row, or take the minimum or maximum with it."""
        values, wear, domain = operation(self.values, column), self.wear, self.domain
        if operation in (np.minimum, np.maximum):
            ends = self.values[:, [0, -1]]
            outer = operation(ends, ends[:, ::-1]) != ends
            flattened = self.steady & outer & (operation(ends, column) == column)
            domain = np.where(flattened, [-np.inf, np.inf], domain)
        elif wear.operations or (values != operation(self.values.astype(np.float64), column)).any():
            wear = wear.plus(column) if operation is np.add else wear.scaled(operation, column, 2)
        return replace(self, values=values, wear=wear, domain=domain).tidied()
