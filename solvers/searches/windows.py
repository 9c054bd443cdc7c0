"""An occlusion of several variables. The cell walk takes all positions, and the portfolio each that is left."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bnnverify.encoders.problem import Problem
from bnnverify.model.bands import Sizes
from bnnverify.model.goals import ClassGoal
from bnnverify.model.network import Network
from bnnverify.model.patch import Patch, Position
from bnnverify.model.queries import Report
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.region import Region
from bnnverify.model.results import Progress
from bnnverify.solvers import cells
from bnnverify.solvers.cells.size import table_bytes
from bnnverify.solvers.portfolio.schedule import decide
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.searches.findings import Findings
from bnnverify.solvers.searches.rounding import posed, settle
from bnnverify.solvers.searches.rounds import engines, in_rounds

_BLOCK = 2  # Positions down and across whose windows are first bounded as one.


def scan(network: Network, image: Rationals, patch: Patch, goal: ClassGoal, report: Report, limits: Limits) -> Findings:
    """Decide each position with the engine that the options name."""
    positions: list[Position] = patch.corners.tolist()
    native = limits.options.engine in ("auto", "native") and not limits.proof
    if native and patch.fill == "free" and patch.variables(network) == 1 and patch.radius is None:
        return _one_value(network, image, patch, goal, report, limits)
    walked = _walked(network, image, patch, goal, report, limits) if native and len(positions) > 1 else None
    sharing = patch.fill == "free" and not limits.proof and len(positions) > 1
    answers, order = walked or ({}, list(range(len(positions))))
    if not walked:
        cleared = set(_cleared(network, image, patch, goal, limits)) if sharing else set()
        answers = {index: Answer("bounds", refuted=True) for index, at in enumerate(positions) if at in cleared}
    found = report == "first" and any(answer.point is not None for answer in answers.values())
    left = [] if found else [index for index in order if index not in answers]
    witnesses: list[tuple[Array, Array, Answer]] = []

    def attempt(turn: int, limits: Limits) -> Answer:
        position = positions[left[turn]]
        region = patch.region(network, image, position)
        for least, most, answer in witnesses[-len(network.grid[0]) * patch.size[0] :]:
            inside = least[0] <= position[0] <= most[0] and least[1] <= position[1] <= most[1]
            if inside and answer.point is not None and region.contains(answer.point):
                return answer
        answer = settle(network, region, goal, limits.named("{}x{}-at-{}-{}".format(*patch.size, *position)))
        if sharing and answer.point is not None:
            witnesses.append((*_covering(network, image, answer.point, patch.size), answer))
        return answer

    done = len(answers)
    counting = replace(limits, report=lambda step: limits.report(Progress(done=done + step.done, total=len(positions))))
    rounds = in_rounds(attempt, len(left), counting, report == "first")
    answers |= {left[turn]: answer for turn, answer in rounds.decided.items()}
    failing = sorted(index for index, answer in answers.items() if answer.point is not None)
    stopped = report == "first" and failing
    position, point, color = None, None, []
    if failing:
        position, point = positions[failing[0]], answers[failing[0]].point
        if failing[0] not in left and limits.options.arithmetic == "float32":
            point = _firmed(network, patch.region(network, image, position), goal, answers[failing[0]], limits)
    elif rounds.reason == "rounding":
        turn = min(turn for turn, answer in rounds.undecided.items() if answer.borderline is not None)
        position, point = positions[left[turn]], rounds.undecided[turn].borderline
    if position and point is not None and patch.fill != "free":
        color = point[patch.inputs(network, position)[0, 0, : len(patch.axes)]].fractions()
    return Findings(
        answers[failing[0]].engine if stopped else engines(answers.values()),
        [positions[index] for index in failing],
        [] if stopped else [position for index, position in enumerate(positions) if index not in answers],
        point,
        color,
        files=[file for index in sorted(answers) for file in answers[index].files],
        reason=rounds.reason,
        position=position,
    )


def _firmed(network: Network, region: Region, goal: ClassGoal, walked: Answer, limits: Limits) -> Rationals | None:
    """The walk's witness, or one at the same position that every float32 run confirms."""

    def solve(problem: Problem, limits: Limits) -> Answer:
        return decide(problem, limits) if problem.clear else walked

    return settle(network, region, goal, limits, solve).point


def _one_value(
    network: Network, image: Rationals, patch: Patch, goal: ClassGoal, report: Report, limits: Limits
) -> Findings:
    """A free window of one value is a uniform one."""
    from bnnverify.solvers.sweep import sweep

    found = sweep(network, image, replace(patch, fill="grey"), goal, report, limits)
    point = patch.painted(network, image, found.position, found.color) if found.position else None
    return found._replace(point=point, color=())


def _walked(
    network: Network, image: Rationals, patch: Patch, goal: ClassGoal, report: Report, limits: Limits
) -> tuple[dict[int, Answer], list[int]] | None:
    """What the cell walk decides, and all positions, the likeliest to fail first. None if it cannot take the window."""
    if patch.variables(network) > cells.MAX_VARIABLES or table_bytes(network) > limits.memory:
        return None
    from bnnverify.solvers.cells.positions import Positions

    region = patch.everywhere(network, image)
    clean, covered = Sizes.of_points(image), Sizes.of_region(region)
    moved = patch.inputs(network, (0, 0)).size
    sizes = Sizes(clean.values, np.minimum(clean.grain, covered.grain), moved, float(covered.values.max()))
    problem = posed(network, region, goal, limits.options.arithmetic, sizes)
    positions = Positions.of(problem, patch) if problem else None
    if positions is None:
        return None
    return positions.walk(report == "first", limits), np.argsort(-positions.leads, kind="stable").tolist()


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
        problem = region.contains(image) and posed(network, region, goal, limits.options.arithmetic)
        if problem and problem.settled < 0:
            credit += down * across
            yield from ((row + i, column + j) for i, j in np.ndindex(down, across))
        credit -= 1
        if credit < 0 or limits.expired():
            return
