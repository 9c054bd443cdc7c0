"""Exact counts on the enumeration's walk, over a circuit with an output for each goal.

A point of the walk stands for all the user's points that share its levels and its cost. Those weights can have
thousands of digits, so the kernel keeps them modulo a few numbers, and the remainders are put together at the end.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from threading import Event

import numpy as np

from bnnverify.encoders.grid import Grid
from bnnverify.encoders.problem import Problem
from bnnverify.model.rationals import Array
from bnnverify.model.rows import spans
from bnnverify.solvers.counting.ways import ways
from bnnverify.solvers.enumeration import engine
from bnnverify.solvers.enumeration.dials import Dials
from bnnverify.solvers.enumeration.layers import MAX_BLOCKS, Layers
from bnnverify.solvers.portfolio.shape import Needs, Shape
from bnnverify.solvers.runtime.costs import SLICE, STEP, WEIGHT
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.runtime.search import Search, race

_OUTPUTS = 64
_MODULUS = 1 << 31


@dataclass(eq=False)
class Walk:
    """`problem` has several outputs. `weights` are those of the moves, and `resting` those of each dial's center."""

    problem: Problem
    grid: Grid
    layers: Layers
    dials: Dials
    weights: Array
    resting: Array
    walked: Array  # The grid's variables that have dials.

    @cached_property
    def moduli(self) -> list[int]:
        """Their product is above any count, and each can be divided by the weights of the centers."""
        weighted = (self.weights > 1).any() or (self.resting > 1).any()
        most = ways(self.grid.variables, self.walked)[-1] if weighted else 0
        moduli, product, avoided = [], 1, math.prod(set(self.resting.tolist()))
        for candidate in range(_MODULUS, 0, -1):
            if product > most:
                break
            if math.gcd(candidate, product * avoided) == 1:
                moduli.append(candidate)
                product *= candidate
        return moduli

    @property
    def steps(self) -> int:
        return engine.point_steps(self.layers) + 4 * len(self.moduli)

    @property
    def seconds(self) -> float:
        """Nominal, on one thread."""
        return self.dials.points * self.steps * STEP if self.dials.points < 1e15 else math.inf

    def counts(self, limits: Limits) -> list[int] | None:
        """For each open output, the points at which it may be 1. None if the limits end first."""
        from bnnverify.solvers.enumeration.counters import new_counters
        from bnnverify.solvers.enumeration.moves import moves_of, tail_of
        from bnnverify.solvers.enumeration.walk import EXHAUSTED, new_path, walk
        from bnnverify.solvers.kernel.batch import new_batch

        dials, moduli = self.dials, np.array(self.moduli or [1 << 63], dtype=np.uint64)
        moves, tail = moves_of(self.layers.first, dials, self.problem.variables), tail_of(self.layers)
        ratios, work = self._ratios(), SLICE // self.steps + 1
        parts = limits.threads if dials.points >= engine.THREADS_FROM else 1
        counts = np.zeros((parts, _OUTPUTS, dials.limit + 1, len(moduli)), dtype=np.uint64)

        def search(part: int) -> Search:
            path = new_path(dials, moves, tail, part, parts)
            # Behind a further hidden layer most patterns are in the memo, which is quicker than a batch.
            batch = new_batch(tail)[: None if len(tail.layers) <= 2 else 0]
            counters = new_counters(moduli, ratios, len(path.frames), counts[part], batch)
            while walk(moves, tail, path, counters, work) != EXHAUSTED:
                counts[part] %= moduli
                yield SLICE * STEP
            return Answer(engine.NAME, refuted=True)

        answers = race([search(part) for part in range(parts)], limits, Event(), lambda _: False)
        if not all(answer.refuted for answer in answers):
            return None
        remainders = counts[:, : self.layers.widths[-1], : dials.limit + 1].astype(object).sum(axis=0)
        product, root = math.prod(moduli.tolist()), math.prod(self.resting.tolist())
        units = [product // modulus * pow(product // modulus, -1, modulus) * root for modulus in moduli.tolist()]
        by_left = remainders @ np.array(units, dtype=object) % product
        others = np.setdiff1d(np.arange(len(self.grid.variables.top)), self.walked)
        return list(by_left @ np.array(ways(self.grid.variables, others), dtype=object))

    def _ratios(self) -> Array:
        if not self.moduli:
            return np.zeros((0, 1), dtype=np.uint64)
        kinds, which = np.unique(self.resting, return_inverse=True)
        inverses = np.array([[pow(kind, -1, modulus) for modulus in self.moduli] for kind in kinds.tolist()])
        return (self.weights[:, None] * inverses[which[self.dials.dial_of]] % self.moduli).astype(np.uint64)


def planned(problem: Problem, grid: Grid, limits: Limits) -> Walk | None:
    """The walk, unless its circuit or its tables are past the limits. The problem must have an open output."""
    needs = Shape(problem).circuit
    if needs.bytes > limits.memory or not needs.in_time(limits):
        return None
    circuit = problem.residual.circuit
    if len(circuit.blocks) > MAX_BLOCKS or np.diff(circuit.blocks)[-1] > _OUTPUTS:
        return None
    layers = Layers(circuit, len(problem.variables.rung_of))
    walk = _with_dials(problem, grid, layers)
    if walk is None or walk.seconds == math.inf:
        return None
    entries = engine.table_entries(layers, walk.dials) + len(walk.weights) * len(walk.moduli) // 4
    needs = Needs(needs.bytes + 96 * entries, entries * WEIGHT)
    return walk if needs.bytes <= limits.memory and needs.in_time(limits) else None


def _with_dials(problem: Problem, grid: Grid, layers: Layers) -> Walk | None:
    """A dial for each variable of a pixel that the circuit reads, with a move for each pair of a level and a cost."""
    top, budget, (behind, firsts) = grid.variables.top, grid.variables.budget, grid.cells
    lowered = problem.variables
    read = np.bincount(np.append(layers.first.rows.columns, lowered.rung_of), minlength=len(behind))[: len(behind)] > 0
    walked = behind[read]
    if budget:
        walked = np.flatnonzero(np.isin(budget.pixel_of, budget.pixel_of[walked]))
        walked = walked[np.argsort(budget.pixel_of[walked], kind="stable")]
    if top[walked].sum() > engine.MAX_MOVES:
        return None
    unread = len(behind) + len(lowered.rung_of)
    leader_of = np.full(len(top), unread)
    leader_of[behind[read]] = np.flatnonzero(read)

    def levels(leaders: Array, values: Array) -> Array:
        if firsts is None:
            return np.where(leaders == unread, 0, values)
        span, leaders = int(top.max()) + 1, np.minimum(leaders, len(behind))
        return (
            np.searchsorted(firsts.owners * span + firsts.weights, leaders * span + values, "right")
            - firsts.starts[leaders]
        )

    start = budget.center.numerators if budget else np.zeros_like(top)
    center = levels(np.arange(len(behind)), start[behind])
    dial_of, values = np.repeat(np.arange(len(walked)), top[walked] + 1), spans(0 * walked, top[walked] + 1)
    leaders = leader_of[walked]
    offset = levels(leaders[dial_of], values) - levels(leaders, start[walked])[dial_of]
    cost = (
        np.minimum(budget.costs(walked[dial_of], values), budget.limit + 1).astype(np.int64) if budget else offset > 0
    )
    # Values that are alike are neighbours, but for those on both sides of the center.
    runs = np.flatnonzero(np.diff(np.stack([dial_of, offset, cost]), prepend=-1).any(axis=0))
    dial_of, offset, cost, weights = dial_of[runs], offset[runs], cost[runs] * 1, np.diff(runs, append=len(values))
    limit = budget.limit if budget else 1
    moves = (cost > 0) & (cost <= limit)
    present = np.bincount(dial_of[moves], minlength=len(walked)) > 0
    pixel_of = budget.pixel_of[walked] if budget else np.zeros_like(walked)
    numbers = (present.cumsum() - 1)[dial_of[moves]]
    dials = Dials(center, leaders[present], pixel_of[present], numbers, offset[moves], cost[moves], limit)
    return Walk(problem, grid, layers, dials, weights[moves], weights[cost == 0][present], walked)
