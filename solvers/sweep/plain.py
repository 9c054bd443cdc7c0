"""The plain sweep of one position: every cut as a fraction, and the exact evaluator on a colour of every cell.

It takes whatever the compiled sweep cannot hold or could not settle.
"""

from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise

import numpy as np

from bnnverify.encoders.binary_chain import binary_chain
from bnnverify.model.evaluate import evaluate_batch
from bnnverify.model.nodes import Steps
from bnnverify.model.patch import Position
from bnnverify.model.rationals import Rationals
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.sweep.cells import Cell, Cut, interval, runs
from bnnverify.solvers.sweep.lines import Lines
from bnnverify.solvers.sweep.problem import Failure, SweepProblem

_BATCH_VALUES = 1 << 18  # Neurons of one layer, over all points that are evaluated at once.


class Expired(Exception):
    """The time ran out before the position was decided."""


def plain_failure(problem: SweepProblem, position: Position, intervals: bool, limits: Limits | None) -> Failure | None:
    """How the position fails, or None if it is robust. Wide cells come first, as they make the best witnesses."""
    cuts = [None, *_cuts(problem, position), None]
    cells = [Cell.between(problem.axis, *pair) for pair in pairwise(cuts)]
    order = sorted(range(len(cells)), key=lambda index: cells[index].width, reverse=True)
    colors = [cells[index].inside(problem.axis.step) for index in order]
    labels: dict[int, int] = {}
    witness = None
    for index, color, rival in zip(order, colors, _rivals(problem, position, colors, limits), strict=True):
        if rival is not None:
            labels[index], witness = rival, color if witness is None else witness
            if not intervals:
                return Failure(color, [])
    if witness is None:
        return None
    spans = runs(sorted(labels.items()))
    return Failure(
        witness, [interval(Cell.between(problem.axis, cuts[a], cuts[b + 1]), label) for a, b, label in spans]
    )


def _cuts(problem: SweepProblem, position: Position) -> list[Cut]:
    network, axis = problem.network, problem.axis
    if axis.low is not None and axis.low == axis.high:
        return []
    if isinstance(front := network.front, Steps):
        edges = np.unique(front.thresholds[np.unique(front.table[problem.patch.inputs(network, position)])])
        cuts = [Cut(Fraction(edge)) for edge in edges[np.isfinite(edges)].tolist()]
    else:
        lines = Lines(network, problem.image, problem.patch, position)
        cuts = lines.breakpoints() if binary_chain(network) else lines.crossings()
    return sorted(cut for cut in {cut.snapped(axis) for cut in cuts} if cut.divides(axis))


def _rivals(
    problem: SweepProblem, position: Position, colors: list[Fraction], limits: Limits | None
) -> Iterator[int | None]:
    """A batch shares its denominator, so colours that would make that grow go one by one."""
    most = _BATCH_VALUES // max(node.size for node in problem.network.nodes)
    start = 0
    while start < len(colors):
        if limits and limits.expired():
            raise Expired
        end = start + 1
        while end < min(start + most, len(colors)) and (problem.axis.step or colors[end].denominator.bit_count() == 1):
            end += 1
        points = [
            problem.patch.painted(problem.network, problem.image, position, problem.color(color))
            for color in colors[start:end]
        ]
        denominator = np.lcm.reduce(np.array([point.denominator for point in points], dtype=object))
        batch = Rationals(np.stack([point.over(denominator) for point in points]), denominator)
        yield from (problem.goal.rival(outcome.leaders()) for outcome in evaluate_batch(problem.network, batch))
        start = end
