"""Which kind of proof each case of a claim gets."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from bnnverify.checker import points
from bnnverify.checker.bounds import Intervals
from bnnverify.checker.circuit import Remainder
from bnnverify.checker.file import bounded
from bnnverify.checker.goal import GoalGraph
from bnnverify.checker.network import Json
from bnnverify.checker.whole import Invalid, Unreadable
from bnnverify.model.results import Reason
from bnnverify.solvers.certificates.tree import grow_tree
from bnnverify.solvers.runtime.limits import Limits

POINTS = {"by": "points"}

# The checker's seconds for a point: per weight and per unknown.
_WEIGHT, _UNKNOWN = 5e-11, 2e-8
# In those seconds: trying every point is tried out here, is the first choice, comes after a small tree, and is the
# last resort.
_TRIED, _SHORT, _LONG, _BEARABLE = 1e-4, 0.05, 0.5, 200.0
_FIRST_LEMMAS, _MOST_LEMMAS = 300, 30_000  # While trying every point would do, and otherwise.
_FIRST_STEPS, _MOST_STEPS = 1 << 10, 1 << 19  # Of a tree, likewise. The checker takes about a minute for the most.
_MOST_SUPPORTS = 100_000
_MOST_WIDE = 1 << 12  # Open values in Python's integers, as on real shortcuts. With more, one step takes seconds.


class Unproved(Exception):
    """No proof was found."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason


def prove(graph: GoalGraph, claim: Json, limits: Limits, lines: bool = False) -> Json:
    """The members of a certificate that prove a true claim.

    With `lines`, each case or support is known to have one variable, whose cells or points the checker can list.
    """
    by_support = claim["query"].get("norm") == "l0"
    if lines:
        return {"supports": by_support, "proofs": [], "otherwise": POINTS}

    def tick() -> None:
        if limits.expired():
            raise Unproved("timeout")

    try:
        with np.errstate(all="raise"):
            try:
                return {"proofs": [_proof(bounds, limits) for bounds in bounded(graph, claim, False, tick)]}
            except _BySupport:
                return {"supports": True, "proofs": [_proof(one, limits) for one in bounded(graph, claim, True, tick)]}
    except (Invalid, Unreadable, ArithmeticError):
        raise Unproved("incomplete") from None


class _BySupport(Exception):
    """An L0 ball is better proved for each choice of pixels."""


def _proof(bounds: Intervals, limits: Limits) -> Json | None:
    if bounds.closed:
        return None
    real = (span for place, span in bounds.spans.items() if place and span.low.dtype == object)
    if sum(np.count_nonzero(span.low != span.high) for span in real) > _MOST_WIDE:
        raise Unproved("incomplete")
    circuit = Remainder(bounds)
    readers, budget = points.readers(circuit), circuit.region.budget
    weights = sum(block.matrix.entries.size for block in circuit.blocks)
    seconds = _point_count(circuit, readers) * (weights * _WEIGHT + len(circuit.low) * _UNKNOWN)
    if seconds <= _TRIED:
        points.every_point(circuit)
    if seconds <= _SHORT:
        return POINTS
    if not circuit.narrow(circuit.low.copy(), circuit.high.copy())[0]:
        return {"by": "tree", "names": [], "steps": [[]]}
    two_valued = (circuit.region.top == 1) & ~circuit.region.real
    if not budget and all(gates is not None or bit for gates, bit in zip(readers, two_valued, strict=True)):
        from bnnverify.solvers.certificates.lemmas import learn_lemmas

        if steps := learn_lemmas(circuit, readers, _FIRST_LEMMAS if seconds <= _BEARABLE else _MOST_LEMMAS):
            return {"by": "lemmas"} | steps
    few_pixels = budget and not budget.power
    if _LONG < seconds <= _BEARABLE and not few_pixels:
        with suppress(Invalid):
            return {"by": "tree"} | grow_tree(circuit, limits, _FIRST_STEPS)
    if seconds <= _BEARABLE:
        return POINTS
    if few_pixels:
        pixels = len(np.unique(budget.pixels[circuit.region.names]))
        if math.comb(pixels, min(int(budget.limit), pixels)) > _MOST_SUPPORTS:
            raise Unproved("incomplete")
        raise _BySupport
    return {"by": "tree"} | grow_tree(circuit, limits, _MOST_STEPS)


def _point_count(circuit: Remainder, readers: list[Any]) -> float:
    """About how many boxes the checker would try, or infinity if it cannot list them."""
    region, budget = circuit.region, circuit.region.budget
    if any(gates is None and real for gates, real in zip(readers, region.real, strict=True)):
        return math.inf
    cells = np.array([top + 1 if own is None else len(own) + 1 for top, own in zip(region.top, readers, strict=True)])
    if not budget:
        return 2.0 ** min(np.log2(cells.astype(float)).sum(), 1000)
    pixels = np.unique(budget.pixels[region.names], return_inverse=True)[1]
    moves = 2.0 ** np.bincount(pixels, np.log2(cells.astype(float))).clip(max=100) - 1
    most = int(budget.limit) if not budget.power else len(moves)
    if budget.power and None in readers and not region.real.any():
        most = int(budget.limit / min(region.centre(variable)[1] for variable in range(len(cells))) ** budget.power)
    return sum(_symmetric_sums(moves, min(most, len(moves))))


def _symmetric_sums(values: Any, most: int) -> Iterator[float]:
    """For each count up to `most`, the sum of all products of so many of the values."""
    products = np.ones(len(values) + 1)
    for _ in range(most + 1):
        yield float(products[-1])
        products = np.append(0, np.cumsum(products[:-1] * values)).clip(max=1e100)
