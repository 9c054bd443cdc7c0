"""A formula in conjunctive normal form, and one that also has linear inequalities."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bnnverify.model.errors import InputError, LimitError
from bnnverify.model.rationals import Array, magnitude
from bnnverify.model.rows import Rows, offsets

_CHUNK = 1 << 12  # Clauses that become Python lists at once.
MAX_TOTAL = 1 << 48  # Of the sizes of an inequality's weights, so that float64 holds all that is made of them.


@dataclass(frozen=True, eq=False)
class Cnf:
    """Clause c is `literals[starts[c] : starts[c + 1]]`, in which v is variable v (from 1) and -v its negation.

    A clause may be empty, and may name a variable more than once.
    """

    variables: int
    starts: Array
    literals: Array

    def __post_init__(self) -> None:
        if not self.literals.all() or magnitude(self.literals) > self.variables:
            raise InputError(f"a literal must be ±1 to ±{self.variables}")

    @classmethod
    def of(cls, clauses: Iterable[Sequence[int]], variables: int | None = None) -> "Cnf":
        """The formula of these clauses, by default over the variables up to the largest that they name."""
        listed = list(clauses)
        literals = np.fromiter(itertools.chain.from_iterable(listed), dtype=np.int64)
        starts = offsets(np.fromiter(map(len, listed), dtype=np.int64))
        return cls(magnitude(literals) if variables is None else variables, starts, literals)

    def __len__(self) -> int:
        """The number of clauses."""
        return len(self.starts) - 1

    def __bool__(self) -> bool:
        """A formula without clauses is still a formula."""
        return True

    def __iter__(self) -> Iterator[list[int]]:
        for first in range(0, len(self), _CHUNK):
            starts = self.starts[first : first + _CHUNK + 1]
            literals = self.literals[starts[0] : starts[-1]].tolist()
            yield from [literals[start:end] for start, end in itertools.pairwise((starts - starts[0]).tolist())]

    @property
    def rows(self) -> Rows:
        """A row per clause, with variables from 0 as columns and each literal's sign as its weight."""
        return Rows(self.starts, np.abs(self.literals) - 1, np.sign(self.literals))

    def satisfied_by(self, values: Array) -> bool:
        """Whether every clause holds when variable v has the truth value `values[v - 1]`."""
        rows = self.rows
        return bool(rows.fold(np.logical_or, np.asarray(values, dtype=bool)[rows.columns] == (rows.weights > 0)).all())


class Inequality(NamedTuple):
    """The weights of the true literals add up to `bound` or more: always, or just when the literal `output` is true."""

    literals: Sequence[int] | Array
    weights: Sequence[int] | Array
    bound: int
    output: int = 0


@dataclass(frozen=True, eq=False)
class PseudoBoolean(Cnf):
    """Clauses, and an `Inequality` per row of `sums`, whose columns are literals. A variable's name has `prefix`."""

    sums: Rows
    bounds: Array
    outputs: Array
    prefix: str = ""

    @classmethod
    def joining(
        cls, variables: int, starts: Array, literals: Array, inequalities: Sequence[Inequality], prefix: str = ""
    ) -> "PseudoBoolean":
        """The clauses of a `Cnf` with these inequalities."""

        def joined(parts: Iterable[Sequence[int] | Array]) -> Array:
            return np.concatenate([np.zeros(0, dtype=np.int64), *(np.asarray(part, dtype=np.int64) for part in parts)])

        columns, weights, bounds, outputs = zip(*inequalities, strict=True) if inequalities else ((),) * 4
        sums = Rows(offsets(joined([list(map(len, columns))])), joined(columns), joined(weights))
        totals = sums.fold(np.add, np.abs(sums.weights.astype(np.float64)))
        if totals.max(initial=0) > MAX_TOTAL:
            raise LimitError(f"the weights of one constraint add up to more than the limit of {MAX_TOTAL:,}")
        # A bound that no sum can reach, or that every sum does, means the same when it is brought near.
        near = totals.astype(np.int64) + 1
        return cls(variables, starts, literals, sums, np.clip(joined([bounds]), -near, near), joined([outputs]), prefix)

    def satisfied_by(self, values: Array) -> bool:
        truth = np.asarray(values, dtype=bool)

        def holds(literals: Array) -> Array:
            return truth[np.abs(literals) - 1] == (literals > 0)

        wanted = np.ones(len(self.outputs), dtype=bool)
        wanted[self.outputs != 0] = holds(self.outputs[self.outputs != 0])
        reached = self.sums.fold(np.add, self.sums.weights * holds(self.sums.columns)) >= self.bounds
        return super().satisfied_by(values) and bool((reached == wanted).all())
