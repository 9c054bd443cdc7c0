"""The walk for one image, with the plain sweep behind it for the few colours that it leaves in doubt."""

import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from itertools import pairwise

import numpy as np

from bnnverify.model.bands import Bands
from bnnverify.model.evaluate import Evaluation
from bnnverify.model.network import Normalizer
from bnnverify.model.nodes import Steps
from bnnverify.model.patch import Position
from bnnverify.model.rationals import Array, Rationals, to_float
from bnnverify.solvers.events.tables import (
    CASE,
    FEATURES,
    RAMP,
    STAIRCASE,
    SUM,
    UNKNOWN,
    Edges,
    WalkState,
    WindowColors,
)
from bnnverify.solvers.events.tolerances import edges_of
from bnnverify.solvers.events.walk import CAPPED, walk
from bnnverify.solvers.events.wiring import Wired, new_state, wired
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.sweep.cells import Cell, Cut, quantizer_cuts
from bnnverify.solvers.sweep.pending import FAILS, UNSURE
from bnnverify.solvers.sweep.plain import Expired, Stretch, exact_cells, failure_of
from bnnverify.solvers.sweep.problem import Failure, SweepProblem

_WORK = 1 << 21  # Neurons brought up to date between two looks at the limits.
_SAMPLES = 8
_ROOMS = (1, 1.5, 4, math.inf)  # A position on which a value exceeds its cap is walked again with the next.
_MOST_CASES = 1 << 14
_MAX_LEVELS = 1 << 22  # Cells times tables of a quantiser.


@dataclass(eq=False)
class EventWalk:
    """`cuts` open the cells after the first, behind a quantiser. Without `bands` the walk is for exact arithmetic."""

    problem: SweepProblem
    made: Wired
    window: WindowColors
    cuts: list[Cut] | None
    bands: Bands | None
    _edges: dict[float, Edges | None] = field(default_factory=dict)
    _threads: threading.local = field(default_factory=threading.local)

    @classmethod
    def of(cls, problem: SweepProblem, bands: Bands | None = None) -> "EventWalk | None":
        """None where the walk does not apply: on an unbounded axis, or with numbers or tables that are too large."""
        if problem.axis.low is None or problem.axis.high is None or (made := wired(problem.network)) is None:
            return None
        with np.errstate(all="ignore"):
            found = _window(problem, made)
        events = found and cls(problem, made, *found, bands)
        return events if events and events.edges(0) and events.edges(_ROOMS[0]) else None

    def edges(self, room: float) -> Edges | None:
        """For exact arithmetic with no `room`, and else for bands that rest on caps this many times the usual ones."""
        room = room if self.bands else 0
        if room not in self._edges:
            caps = {place: room * cap for place, cap in self._caps.items()} if 0 < room < math.inf else {}
            sizes = {place: cap.repeat(self.made.plan.stages[place].extent.places) for place, cap in caps.items()}
            bands = Bands(self.problem.network, self.bands.sizes, sizes) if self.bands and caps else self.bands
            with np.errstate(all="ignore"):
                self._edges[room] = edges_of(
                    self.made.plan, self.window, self.problem.goal, bands if room else None, caps
                )
        return self._edges[room]

    @cached_property
    def _caps(self) -> dict[int, Array]:
        """Room to spare above each channel's largest value, with the window in a few places at the axis's ends."""
        (network, image, patch, *_), axis = self.problem, self.problem.axis
        stages = self.made.plan.stages
        last = max((place for place, stage in stages.items() if stage.kind == STAIRCASE), default=0)
        real = {  # Those of a dense head gain little.
            place: stage.extent.channels
            for place, stage in stages.items()
            if stage.kind in (SUM, RAMP) and (place < last or stage.extent.places > 1)
        }
        if not real:
            return {}
        corners = patch.corners[np.linspace(0, len(patch.corners) - 1, _SAMPLES).astype(np.int64)]
        colors = [self.problem.color(end or Fraction(0)) for end in (axis.low, axis.high)]
        points = [patch.painted(network, image, at, colors[index % 2]) for index, at in enumerate(corners)]
        values = Evaluation(network, Rationals.from_floats(np.array([point.floats for point in points]))).values
        sizes = {place: np.abs(values[place].floats).reshape(len(points), count, -1) for place, count in real.items()}
        return {place: 1.5 * size.max(axis=(0, 2)) + size.max() / 4 for place, size in sizes.items()}

    def verdicts(self, positions: Array, limits: Limits | None, exact: bool = False, first: bool = False) -> Array:
        """SAFE or FAILS where that holds of every run, or of the `exact` one.

        The others are UNSURE, as are those that time did not reach, and maybe those after the `first` that fails.
        """
        return self._walk((0,) if exact else _ROOMS, positions, np.empty(0, dtype=CASE), limits, first)[0]

    def failure(self, position: Position, limits: Limits | None, whole: bool) -> Failure | None:
        """How a position fails in exact arithmetic. The colour fails in every run, if the walk can show that of any.

        Unless the intervals must be `whole`, a sure failure spares the plain sweep, which is far slower.
        """
        sure, doubtful = self._stretches((0,), position, limits)
        if not whole and any(part.rival is not None for part in sure):
            doubtful = []
        failure = failure_of(self.problem, [*sure, *exact_cells(self.problem, position, doubtful, limits)])
        firm = failure and self.bands and failure_of(self.problem, self._stretches(_ROOMS, position, limits)[0])
        return failure._replace(color=firm.color) if failure and firm else failure

    def borderline(self, position: Position, limits: Limits | None) -> Fraction | None:
        """A colour at which some run may fail, for a position that exact arithmetic finds robust."""
        cells = (Cell.between(self.problem.axis, *part[:2]) for part in self._stretches(_ROOMS, position, limits)[1])
        widest = max(cells, key=lambda cell: cell.width, default=None)
        return widest and widest.inside(self.problem.axis.step)

    def _walk(
        self, rooms: Sequence[float], positions: Array, cases: Array, limits: Limits | None, first: bool = False
    ) -> tuple[Array, int]:
        """The verdicts, and how many cases there were, or -1 if time ran out."""
        verdicts, count = np.full(len(positions), CAPPED, dtype=np.int8), _MOST_CASES + 1
        for room in rooms:
            if len(left := np.flatnonzero(verdicts == CAPPED)) and (edges := self.edges(room)):
                verdicts[left], count = self._walk_with(edges, positions[left], cases, limits, first)
        return np.where(verdicts == CAPPED, UNSURE, verdicts), count

    def _walk_with(
        self, edges: Edges, positions: Array, cases: Array, limits: Limits | None, first: bool
    ) -> tuple[Array, int]:
        """A state holds on to its edges, so each thread keeps one for each of those, unless it was left midway."""
        states: dict[int, WalkState] = vars(self._threads).setdefault("states", {})
        state = states.pop(id(edges), None) or new_state(self.made, self.window.image_sums)
        corners, verdicts = positions @ [self.window.grid.shape[1], 1], np.full(len(positions), UNSURE, dtype=np.int8)
        state.cursor["position"] = 0
        while state.cursor["position"][0] < len(positions):
            if (limits and limits.expired()) or (first and FAILS in verdicts):
                return verdicts, -1
            walk(self.made.wiring, edges, self.window, state, corners, verdicts, cases, _WORK)
        states[id(edges)] = state
        return verdicts, int(state.cursor["recorded"][0])

    def _stretches(
        self, rooms: Sequence[float], position: Position, limits: Limits | None
    ) -> tuple[list[Stretch], list[Stretch]]:
        """The colours on which all cases give one class, and the others."""
        cases = np.empty(_MOST_CASES, dtype=CASE)
        if (count := self._walk(rooms, np.array([position]), cases, limits)[1]) < 0:
            raise Expired
        if count > len(cases):
            return [], [Stretch(None, None)]
        sure, doubtful, goal = [], [], self.problem.goal
        for start, end, outcome in _agreed(cases[:count], self.window.end):
            stretch = Stretch(self._cut(start), self._cut(end))
            if outcome == UNKNOWN:
                doubtful.append(stretch)
            else:
                label = 1 - 2 * outcome if self.problem.network.scores == 1 else outcome
                sure.append(stretch._replace(rival=goal.rival([label])))
        return sure, doubtful

    def _cut(self, color: float) -> Cut | None:
        window, axis = self.window, self.problem.axis
        if not window.start < color <= window.end:
            return None
        if not len(window.stops):
            return Cut(min(Fraction(color), axis.high or Fraction(0)))
        stop = int(np.searchsorted(window.stops, color))
        return self.cuts[stop - 1] if self.cuts else Cut((axis.low or 0) + stop * (axis.step or Fraction(0)))


def _agreed(cases: Array, last: float) -> Iterator[tuple[float, float, int]]:
    """The maximal runs of colours, each with the outcome of all the cases that cover it, or else UNKNOWN."""
    ends = np.append(np.unique(np.append(cases["start"], cases["end"][cases["end"] <= last])), np.inf)
    least, most = np.full(len(ends) - 1, np.iinfo(np.int64).max), np.full(len(ends) - 1, UNKNOWN)
    for start, end, outcome in zip(
        *np.searchsorted(ends, [cases["start"], cases["end"]]), cases["outcome"], strict=True
    ):
        least[start:end], most[start:end] = np.minimum(least[start:end], outcome), np.maximum(most[start:end], outcome)
    outcomes = np.where(least == most, least, UNKNOWN)
    for first, after in pairwise([*np.flatnonzero(np.diff(outcomes, prepend=UNKNOWN - 1)), len(outcomes)]):
        yield float(ends[first]), float(ends[after]), int(outcomes[first])


def _window(problem: SweepProblem, made: Wired) -> tuple[WindowColors, list[Cut] | None] | None:
    network, axis, front = problem.network, problem.axis, problem.network.front
    assert axis.low is not None and axis.high is not None
    kind: Array = np.arange(network.inputs)
    slopes: Array = np.zeros(network.inputs)
    cuts = None
    if axis.low == axis.high:
        colors = Rationals.from_fractions(problem.color(axis.low))
        levels, stops = network.features(colors[network.channel_of % len(colors)]).floats[None], np.zeros(1)
    elif isinstance(front, Steps):
        cuts = quantizer_cuts(front, axis)[1]
        if len(cuts) * len(front.thresholds) > _MAX_LEVELS:
            return None
        colors, tables = (
            Rationals.from_fractions([axis.low, *(cut.color for cut in cuts)]),
            np.arange(len(front.values)),
        )
        shown = colors[np.broadcast_to(np.arange(len(colors))[:, None], (len(colors), len(tables)))]
        kind, levels, stops = (
            front.table,
            front.values[tables, front.levels(tables, shown)],
            np.arange(len(colors) * 1.0),
        )
    else:
        levels, slopes = (
            (front.shift[None], front.scale) if isinstance(front, Normalizer) else (slopes[None], slopes + 1)
        )
        count = 0 if axis.step is None else int((axis.high - axis.low) / axis.step) + 1
        origin, step = (Rationals.from_fractions([value]) for value in (axis.low, axis.step or 0))
        stops = (origin + step * Rationals(np.arange(count))).floats
    start, end = (stops[0], stops[-1]) if len(stops) else (to_float(axis.low), to_float(axis.high))
    if (np.diff(stops) <= 0).any() or not (start < end or len(stops)):
        return None
    image = network.features(problem.image).floats
    sums = [
        stage.extent.arranged(term.weights.float64.apply(image[None])[0])
        for stage in made.plan.stages.values()
        for term in stage.terms
        if term.kind == FEATURES and term.weights
    ]
    grid, kind, levels, slopes = (np.array(part, order="C") for part in (network.grid, kind, levels, slopes))
    return WindowColors(
        grid, *problem.patch.size, image, kind, levels, slopes, np.concatenate(sums), float(start), float(end), stops
    ), cuts
