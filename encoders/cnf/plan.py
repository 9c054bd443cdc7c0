"""Which technique encodes each constraint, how large that comes out, and the clauses themselves."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from bnnverify.encoders.cnf import adder, sequential, sorter, totalizer
from bnnverify.encoders.cnf.clauses import Clauses
from bnnverify.encoders.cnf.counter import Counter
from bnnverify.encoders.constraints import TRUE, Constraints
from bnnverify.model.cnf import Cnf
from bnnverify.model.errors import LimitError
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows

# The peak of CaDiCaL with the formula beside it, measured on threshold circuits.
_CLAUSE_BYTES, _VARIABLE_BYTES = 150, 300
_ROOMY = 1 << 28  # Bytes, about 1.5 million clauses. Past this, size costs more than propagation gains.
_BATCH = 1 << 19  # Clauses built at once, which bounds NumPy's temporaries.


class Technique(Protocol):
    def compare(self, clauses: Clauses, rows: Rows, bounds: Array) -> Array: ...
    def size(self, rows: Rows, bounds: Array) -> Array: ...


TECHNIQUES: dict[str, Technique] = {
    "sequential": Counter(sequential.count, sequential.size),
    "totalizer": Counter(totalizer.count, totalizer.size),
    "sorter": Counter(sorter.count, sorter.size),
    "adder": adder,
}


class Size(NamedTuple):
    """Upper bounds on a formula's size. `counted` of its constraints are more than an OR or an AND."""

    clauses: int
    variables: int
    counted: int

    @property
    def memory(self) -> int:
        """About how many bytes a solver needs to hold it."""
        return self.clauses * _CLAUSE_BYTES + self.variables * _VARIABLE_BYTES

    def check(self, memory: int) -> None:
        """Refuse a formula that would not fit."""
        if self.memory > memory or self.variables >= TRUE:
            raise LimitError(
                f"encoding: the formula would have {self.clauses:,} clauses over {self.variables:,} variables and "
                f"take about {self.memory / 2**20:,.0f} MiB, but the memory limit is {memory / 2**20:,.0f} MiB; "
                "choose a smaller encoding or another engine, or raise the limit"
            )


@dataclass(frozen=True, eq=False)
class Plan:
    """`plain` holds the ORs and ANDs. Row r of `counted` gets technique `choices[r]`, at `costs[:, r]`."""

    plain: Constraints
    counted: Constraints
    choices: Array
    costs: Array

    @property
    def size(self) -> Size:
        plain, counted = self.plain, self.counted.rows.height
        is_clause = (plain.outputs == TRUE) & (plain.bounds == 1)
        clauses = np.where(is_clause, 1, 1 + plain.rows.lengths).sum() + 2 * counted + self.costs[0].sum()
        return Size(int(clauses), plain.variables + int(self.costs[1].sum()), counted)

    def build(self) -> Cnf:
        """Clauses with the same solutions as the constraints. Further variables are functions of theirs."""
        clauses = Clauses(self.plain.variables)
        rows = self.plain.rows
        signs = np.where(self.plain.bounds == 1, 1, -1)  # An AND is the negated OR of the negated literals.
        clauses.define_or(signs * self.plain.outputs, rows._replace(columns=rows.columns * signs[rows.owners]))
        for choice in np.unique(self.choices):
            chosen = np.flatnonzero(self.choices == choice)
            batches = np.cumsum(self.costs[0, chosen]) // _BATCH
            for batch in np.split(chosen, np.flatnonzero(np.diff(batches)) + 1):
                part = self.counted.take(batch)
                clauses.equate(part.outputs, TECHNIQUES[choice].compare(clauses, part.rows, part.bounds))
        return clauses.finish()


def plan(constraints: Constraints, encoding: str = "auto", memory: int = 2 * _ROOMY) -> Plan:
    """Choose techniques for constraints over Boolean variables, in time linear in the constraints."""
    simple = (constraints.bounds == 1) | (constraints.bounds == constraints.totals)
    if simple.all():
        return Plan(constraints, constraints.take(np.zeros(0, dtype=np.int64)), np.zeros(0, str), np.zeros((2, 0)))
    counted = constraints.take(np.flatnonzero(~simple))
    names = list(TECHNIQUES) if encoding == "auto" else [encoding]
    costs = np.stack([TECHNIQUES[name].size(counted.rows, counted.bounds) for name in names])
    best = np.zeros(counted.rows.height, dtype=np.int64)
    if encoding == "auto":
        best = _choose(costs[:, 0] * _CLAUSE_BYTES + costs[:, 1] * _VARIABLE_BYTES, min(memory // 2, _ROOMY))
    chosen = costs[best, :, np.arange(len(best))].T
    return Plan(constraints.take(np.flatnonzero(simple)), counted, np.array(names)[best], chosen)


def _choose(sizes: Array, budget: int) -> Array:
    """A technique for each gate, from its bytes under each. The last one is the adder.

    Unary counts propagate better, so a gate gets the smallest of those while the budget lasts. The gates that
    would grow most in proportion go without first.
    """
    unary, adder = sizes[:-1].min(axis=0), sizes[-1]
    order = np.argsort(unary / adder, kind="stable")
    total = np.minimum(unary, adder).sum() + np.cumsum(np.maximum(unary - adder, 0)[order])
    best = sizes[:-1].argmin(axis=0)
    best[order[(total > budget) & (unary > adder)[order]]] = len(sizes) - 1
    return best
