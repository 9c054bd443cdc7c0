"""Take images through the sweeps, share their positions among threads, and collect.

For float32 the walk with bands comes first. What it shows to be safe, or to fail, is so in every run. The exact walk
takes the other positions: where it finds no failure, only rounding can cause one. Networks that are no binary chain
take the same two steps with the event-driven walk, and the plain sweep takes whatever is left.
"""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from threading import Event
from typing import TYPE_CHECKING

import numpy as np

from bnnverify.model.bands import Bands
from bnnverify.model.errors import EngineError
from bnnverify.model.goals import ClassGoal
from bnnverify.model.linear import Dense, Sparse
from bnnverify.model.network import Network, per_network
from bnnverify.model.nodes import Sum
from bnnverify.model.patch import Patch, Position
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.results import Interval, Progress
from bnnverify.solvers.kernel.packing import MAX_WEIGHTS
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.runtime.threads import in_order
from bnnverify.solvers.searches.findings import Findings
from bnnverify.solvers.sweep.cells import FLOAT32_MAX
from bnnverify.solvers.sweep.compiled import Compiled, slice_length
from bnnverify.solvers.sweep.failing import FailingCells
from bnnverify.solvers.sweep.layout import layout_of
from bnnverify.solvers.sweep.pending import FAILS, SAFE, UNSURE
from bnnverify.solvers.sweep.plain import Expired, plain_failure
from bnnverify.solvers.sweep.problem import Failure, SweepProblem
from bnnverify.solvers.sweep.walk import OPEN
from bnnverify.solvers.sweep.window_bands import WindowBands, covered_sizes

if TYPE_CHECKING:
    from bnnverify.solvers.events.engine import EventWalk

ENGINE = "sweep"
_BYTES = {"exact": (24, 16), "float32": (96, 32)}  # Per value of the network: for all threads, and for each.
_WEIGHT_BYTES, _FREE_WEIGHTS = 24, 1 << 24  # While a matrix is packed. So many fit in what is allowed beyond `memory`.
_EXACTLY_FAILS, _ROUNDING = 2, -3  # Further verdicts, for float32, where FAILS is a failure of every run.


def sweep(network: Network, image: Rationals, patch: Patch, goal: ClassGoal, report: str, limits: Limits) -> Findings:
    """The positions at which some colour breaks the goal's label. The patch is grey, or has one fixed colour."""
    return sweep_each(network, image[None], patch, [goal], report, limits)[0]


def sweep_each(
    network: Network, images: Rationals, patch: Patch, goals: Sequence[ClassGoal], report: str, limits: Limits
) -> list[Findings]:
    """`sweep` for [N, inputs] images, each with its own goal."""
    shared, own = _bytes_needed(network, limits.options.arithmetic or "exact")
    if shared + own > limits.memory:
        return [Findings(ENGINE, undecided=patch.corners.tolist(), reason="memory")] * len(goals)
    if shared + own * limits.threads > limits.memory:
        limits = replace(limits, threads=(limits.memory - shared) // own)
    run, total = _Sweep(network, images, patch, goals, report, limits), len(patch.positions)
    length = slice_length(network, patch)
    if total <= length:
        run.decide(slice(0, total))
    else:
        run.share([slice(start, min(start + length, total)) for start in range(0, total, length)])
    run.insist(limits)
    return run.findings()


@per_network
def _bytes_needed(network: Network, arithmetic: str) -> tuple[int, int]:
    """About what the tables take, and what each thread adds."""
    values, (shared, own) = sum(node.size for node in network.nodes), _BYTES[arithmetic]
    linears = [term.linear for node in network.nodes if isinstance(node, Sum) for term in node.terms]
    sizes = [linear.inputs * linear.outputs for linear in linears if isinstance(linear, Dense | Sparse)]
    written = sum(size for size in sizes if size <= MAX_WEIGHTS)
    return values * shared + _WEIGHT_BYTES * max(written - _FREE_WEIGHTS, 0), values * own


class _Sweep:
    """Threads write to `verdicts` and to what is kept by (image, position's index), each for its own positions."""

    def __init__(
        self, network: Network, images: Rationals, patch: Patch, goals: Sequence[ClassGoal], report: str, limits: Limits
    ) -> None:
        self.network, self.images, self.patch, self.goals = network, images, patch, goals
        self.report, self.limits, self.float32 = report, limits, limits.options.arithmetic == "float32"
        self.first = report == "first"
        self.verdicts = np.full((len(goals), len(patch.positions)), OPEN, dtype=np.int8)
        self.colors: dict[tuple[int, int], Fraction] = {}
        self.intervals: dict[tuple[int, int], list[Interval]] = {}
        self.rows: dict[ClassGoal, list[int]] = {}
        for image, goal in enumerate(goals):
            self.rows.setdefault(goal, []).append(image)
        bands = WindowBands.of(network, images, patch) if self.float32 and layout_of(network) else None
        self.banded = Compiled.of(network, images, patch, bands) if bands and bands.finite else None
        compiled = self.banded if self.float32 else self.exact
        self.events = [None if compiled else self._events(image) for image in range(len(goals))]

    @cached_property
    def exact(self) -> Compiled | None:
        return Compiled.of(self.network, self.images, self.patch)

    def problem(self, image: int) -> SweepProblem:
        return SweepProblem(self.network, self.images[image], self.patch, self.goals[image])

    def _events(self, image: int) -> "EventWalk | None":
        from bnnverify.solvers.events.engine import EventWalk

        if not self.float32:
            return EventWalk.of(self.problem(image))
        bands = Bands(self.network, covered_sizes(self.network, self.images[image], self.patch))
        if not bands.finite:
            return None
        inexact = bands.margins.any() or any(band.any() for band in bands.stairs.values())
        return EventWalk.of(self.problem(image), bands if inexact else None)

    def share(self, slices: list[slice]) -> None:
        """Decide the slices on all threads. They are taken in order, so `first` finds the same with any number."""
        stop, total = Event(), self.verdicts.shape[1]
        self.limits = self.limits.until(stop)
        with closing(in_order(self.decide, slices, min(self.limits.threads, len(slices)), stop)) as decided:
            for part in decided:
                if self.limits.expired():
                    break
                if self.first and (self.verdicts[:, : part.stop] == FAILS).any(axis=1).all():
                    break
                self.limits.report(Progress(done=part.stop, total=total))

    def decide(self, part: slice) -> slice:
        if self.limits.expired():
            return part
        verdicts = self.verdicts[:, part].copy()
        if self.banded:
            self._walk(self.banded, verdicts, part)
        for image, events in enumerate(self.events):
            if events:
                verdicts[image] = events.verdicts(self.patch.positions[part], self.limits, first=self.first)
        left = (verdicts == OPEN) | (verdicts == UNSURE)
        if self.first:  # In float32, a failure of every run is preferred to any before it.
            failed = np.logical_or.accumulate(verdicts == FAILS, axis=1)
            left &= ~(failed[:, -1:] if self.float32 else failed)
        if left.any():
            exact = np.where(left, OPEN, SAFE).astype(np.int8)
            self._decide_exactly(exact, part)
            if self.float32:
                self._decide_rounding(exact, verdicts, left, part)
            verdicts[left] = exact[left]
        if self.report == "intervals":
            self._list_intervals(verdicts, part)
        self.verdicts[:, part] = verdicts
        return part

    def _walk(self, compiled: Compiled, verdicts: Array, part: slice) -> None:
        """Where one slice is all, the kernel also traces each image's witness while it is at it."""
        whole, wanted = verdicts.shape == self.verdicts.shape, (verdicts == OPEN).any(axis=1).tolist()
        trace, positions = compiled.new_trace(whole), self.patch.positions[part]
        for goal, rows in self.rows.items():
            if images := [image for image in rows if wanted[image]]:
                compiled.walk(goal, trace, np.array(images), positions, verdicts, self.first, self.limits)
        for image, (at, verdict, _, _, low, high) in enumerate(trace.images.tolist()):
            if verdict == FAILS and (color := compiled.color_between(low, high)) is not None:
                self.colors[image, at] = color

    def _decide_exactly(self, verdicts: Array, part: slice) -> None:
        if self.exact:
            self._walk(self.exact, verdicts, part)
        for row, events in zip(verdicts, self.events, strict=True):
            if events and events.bands and (left := row == OPEN).any():
                row[left] = events.verdicts(self.patch.positions[part][left], self.limits, True, self.first)
        verdicts[verdicts == UNSURE] = OPEN
        left = verdicts == OPEN
        if self.first:
            left &= ~np.logical_or.accumulate(verdicts == FAILS, axis=1)
        with suppress(Expired):
            for image, at in np.argwhere(left).tolist():
                if not self.first or FAILS not in verdicts[image, :at]:
                    verdicts[image, at] = FAILS if self._fails_plainly(image, part.start + at) else SAFE

    def _fails_plainly(self, image: int, at: int) -> bool:
        if self.limits.expired():
            raise Expired
        if failure := self._failure(image, at, self.limits):
            self.colors.setdefault((image, at), failure.color)
            self.intervals[image, at] = failure.intervals
        return failure is not None

    def _failure(self, image: int, at: int, limits: Limits | None) -> Failure | None:
        if events := self.events[image]:
            return events.failure(self.patch.corners[at], limits, whole=self.report == "intervals")
        return plain_failure(self.problem(image), self.patch.corners[at], limits)

    def _decide_rounding(self, exact: Array, banded: Array, left: Array, part: slice) -> None:
        """Mark what holds only in exact arithmetic. Where the bands were not walked, the general engines try."""
        safe, unwalked = exact == SAFE, left & (banded == OPEN)
        safe[[events is not None and not events.bands for events in self.events]] = False
        exact[(exact == FAILS) & ~unwalked], exact[safe] = _EXACTLY_FAILS, _ROUNDING
        if any(axis.low is None or axis.high is None for axis in self.patch.axes):
            return  # They take no such region.
        for image, at in np.argwhere(safe & unwalked).tolist():
            exact[image, at], position = OPEN, self.patch.corners[part.start + at]
            if self.limits.expired():
                continue
            from bnnverify.solvers.searches.rounding import possible  # It loads all engines.

            region = self.patch.region(self.network, self.images[image], position)
            answer = possible(self.network, region, self.goals[image], self.limits)
            if answer.decided:
                exact[image, at] = SAFE if answer.refuted else _ROUNDING
            if answer.point is not None:
                self.colors[image, part.start + at] = region.values(answer.point).fraction(0)

    def insist(self, limits: Limits) -> None:
        """Where only bands keep an image from being robust, their cases may just have been too many."""
        doubted = self.verdicts == _ROUNDING
        for image in np.flatnonzero(doubted.any(axis=1) & (doubted | (self.verdicts == SAFE)).all(axis=1)).tolist():
            for at in np.flatnonzero(doubted[image]).tolist():
                if not (self.banded and self.banded.insist(self.goals[image], image, self.patch.corners[at], limits)):
                    break
                self.verdicts[image, at] = SAFE

    def _list_intervals(self, verdicts: Array, part: slice) -> None:
        """A position that lacks its intervals when the time runs out is undecided."""
        for image, at in np.argwhere(verdicts >= FAILS).tolist():
            if (key := (image, part.start + at)) not in self.intervals:
                try:
                    self._trace_intervals(*key)
                except Expired:
                    verdicts[image, at] = OPEN

    def _trace_intervals(self, image: int, at: int) -> None:
        if self.limits.expired():
            raise Expired
        problem, position = self.problem(image), self.patch.corners[at]
        if self.exact and (cells := FailingCells.of(self.exact, problem, image, position, labelled=True)):
            self.intervals[image, at] = cells.intervals()
        elif not self._fails_plainly(image, at):
            raise _disagreement(position)

    def findings(self) -> list[Findings]:
        corners, verdicts = self.patch.corners, self.verdicts
        failing, left = verdicts >= FAILS, (verdicts == OPEN) | (verdicts == _ROUNDING) | (verdicts == UNSURE)
        chosen = np.argmax(2 * (verdicts == FAILS).view(np.int8) + failing, axis=1)
        found, spread = [], self.problem(0).color
        for image, (at, fails, any_left) in enumerate(
            np.stack([chosen, failing.any(axis=1), left.any(axis=1)], 1).tolist()
        ):
            undecided = corners[left[image]].tolist() if any_left and not (fails and self.first) else []
            listed = [] if not fails else [corners[at]] if self.first else corners[failing[image]].tolist()
            intervals = None
            if self.report == "intervals":
                intervals = {corners[k]: self.intervals[image, k] for k in np.flatnonzero(failing[image]).tolist()}
            if fails:
                color = spread(self._color(image, at))
                found.append(Findings(ENGINE, listed, undecided, None, color, intervals, position=corners[at]))
            elif any_left and OPEN not in verdicts[image]:
                at = int(left[image].argmax())
                color = spread(self._borderline(image, at))
                found.append(
                    Findings(ENGINE, [], undecided, None, color, intervals, reason="rounding", position=corners[at])
                )
            else:
                found.append(Findings(ENGINE, [], undecided, intervals=intervals))
        return found

    def _color(self, image: int, at: int) -> Fraction:
        """A colour from the widest cell that fails in every run, or else in exact arithmetic."""
        position = self.patch.corners[at]
        if (image, at) in self.colors:
            return self.colors[image, at]
        if self.banded and self.verdicts[image, at] == FAILS:
            cells = self.banded.examine(self.goals[image], image, position).cells
            widest = max(cells[cells["verdict"] == FAILS].tolist(), key=lambda cell: cell[3] - cell[2], default=None)
            if widest and (color := self.banded.color_between(*widest[2:])) is not None:
                return color
        if self.exact and (failing := FailingCells.of(self.exact, self.problem(image), image, position)):
            return failing.color()
        if failure := self._failure(image, at, None):
            return failure.color
        raise _disagreement(position)

    def _borderline(self, image: int, at: int) -> Fraction:
        """A colour at which a run may fail. Where runs overflow, that is the largest in size."""
        if (image, at) in self.colors:
            return self.colors[image, at]
        if self.banded:
            cells = self.banded.examine(self.goals[image], image, self.patch.corners[at]).cells
            if len(unsure := cells[cells["verdict"] != SAFE]):
                return self.banded.scaling.color_near(
                    unsure[0]["low"], unsure[0]["high"], self.banded.scaled.denominator
                )
        if (events := self.events[image]) and (color := events.borderline(self.patch.corners[at], None)) is not None:
            return color
        axis, most = self.patch.axes[0], Fraction(FLOAT32_MAX)
        return max(most if axis.high is None else axis.high, -most if axis.low is None else axis.low, key=abs)


def _disagreement(position: Position) -> EngineError:
    return EngineError(f"the two sweeps disagree at position {list(position)}")
