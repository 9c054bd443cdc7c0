"""A formula in conjunctive normal form."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bnnverify.model.errors import InputError
from bnnverify.model.rationals import Array, magnitude
from bnnverify.model.rows import Rows, offsets

_CHUNK = 1 << 12  # Clauses that become Python lists at once.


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
