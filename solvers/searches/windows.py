"""An occlusion as one problem per position. Overlapping windows share bounds and witnesses."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bnnverify.encoders.problem import Problem
from bnnverify.model.goals import ClassGoal
from bnnverify.model.network import Network
from bnnverify.model.patch import Patch, Position
from bnnverify.model.queries import Report
from bnnverify.model.rationals import Array, Rationals
from bnnverify.solvers.portfolio.schedule import decide
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.searches.findings import Findings
from bnnverify.solvers.searches.rounds import engines, in_rounds

_BLOCK = 2  # Positions down and across whose windows are first bounded as one.


def scan(network: Network, image: Rationals, patch: Patch, goal: ClassGoal, report: Report, limits: Limits) -> Findings:
    """Decide each position with the engine that the options name."""
    positions: list[Position] = patch.corners.tolist()
    sharing = patch.fill == "free" and not limits.proof and len(positions) > 1
    cleared = set(_cleared(network, image, patch, goal, limits)) if sharing else set()
    witnesses: list[tuple[Array, Array, Answer]] = []

    def attempt(index: int, limits: Limits) -> Answer:
        position = positions[index]
        if position in cleared:
            return Answer("bounds", refuted=True)
        region = patch.region(network, image, position)
        for least, most, answer in witnesses[-len(network.grid[0]) * patch.size[0] :]:
            inside = least[0] <= position[0] <= most[0] and least[1] <= position[1] <= most[1]
            if inside and answer.point is not None and region.contains(answer.point):
                return answer
        answer = decide(Problem(network, region, goal), limits.named("{}x{}-at-{}-{}".format(*patch.size, *position)))
        if sharing and answer.point is not None:
            witnesses.append((*_covering(network, image, answer.point, patch.size), answer))
        return answer

    rounds = in_rounds(attempt, len(positions), limits, report == "first")
    answers = rounds.decided
    failing = sorted(index for index, answer in answers.items() if answer.point is not None)
    stopped = report == "first" and failing
    point, color = answers[failing[0]].point if failing else None, []
    if point is not None and patch.fill != "free":
        color = point[patch.inputs(network, positions[failing[0]])[0, 0, : len(patch.axes)]].fractions()
    return Findings(
        answers[failing[0]].engine if stopped else engines(answers.values()),
        [positions[index] for index in failing],
        [] if stopped else [position for index, position in enumerate(positions) if index not in answers],
        point,
        color,
        files=[file for index in sorted(answers) for file in answers[index].files],
        reason=rounds.reason,
    )


def _covering(network: Network, image: Rationals, point: Rationals, size: tuple[int, int]) -> tuple[Array, Array]:
    """The first and the last position at which a window covers all that a point has changed."""
    changed = np.argwhere((point - image).numerators[network.grid].any(axis=2))
    return changed.max(axis=0, initial=0) - size + 1, changed.min(axis=0, initial=network.inputs)


def _cleared(network: Network, image: Rationals, patch: Patch, goal: ClassGoal, limits: Limits) -> Iterator[Position]:
    """The positions that bounds prove robust a block at a time.

    The window over a whole block can show all that the block's own windows can, provided that it can also
    show the image as it is. The attempt is dropped once it fails more often than it pays.
    """
    corners, last = patch.positions[(patch.positions % _BLOCK == 0).all(axis=1)], patch.positions.max(axis=0)
    credit = 2 * _BLOCK**2
    for corner in corners:
        down, across = np.minimum(_BLOCK, last - corner + 1).tolist()
        row, column = corner.tolist()
        wider = replace(patch, size=(patch.size[0] + down - 1, patch.size[1] + across - 1))
        region = wider.region(network, image, (row, column))
        if region.contains(image) and Problem(network, region, goal).settled < 0:
            credit += down * across
            yield from ((row + i, column + j) for i, j in np.ndindex(down, across))
        credit -= 1
        if credit < 0 or limits.expired():
            return
