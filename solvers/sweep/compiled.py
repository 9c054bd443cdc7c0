"""The compiled sweep as Python sees it: verdicts for a slice of positions, and the failing colours of one."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.steps import lower
from bnnverify.model.network import Network, per_network
from bnnverify.model.patch import Position
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.results import Interval
from bnnverify.solvers.kernel.bits import unpack, whole_words
from bnnverify.solvers.kernel.tail import Tail, new_state
from bnnverify.solvers.sweep.breakpoints import Events, new_events
from bnnverify.solvers.sweep.cells import Cell, Cut, interval, runs
from bnnverify.solvers.sweep.cone import Flow, new_flow
from bnnverify.solvers.sweep.job import Job
from bnnverify.solvers.sweep.judge import FAILS, UNSURE, new_notes
from bnnverify.solvers.sweep.layout import Layout, Shape, bit_of, layout_of, tail_of
from bnnverify.solvers.sweep.lines import Lines
from bnnverify.solvers.sweep.palette import Palette, Scaled, palette_of
from bnnverify.solvers.sweep.walk import Back, Front, Trace, walk
from bnnverify.solvers.sweep.window import LANES, Paint, Window, new_window

_NO_TRACE = Trace(np.zeros((0, 2), dtype=np.int64), np.zeros((0, 0), dtype=np.uint64))
_SLICE_COST = 1 << 26  # Some 10 ms, in the units of `slice_length`.
_LABEL_BATCH = 1 << 22  # Signs that are unpacked at once.


class _Memory(NamedTuple):
    """What one thread needs for any job on a network. It is kept, as a cone takes long to settle from nothing."""

    window: Window
    events: Events
    flow: Flow


@per_network
def _spare_memory(network: Network) -> list[_Memory]:
    return []


@dataclass
class _Walker:
    front: Front
    back: Back
    fresh: bool = True

    def walk(self, trace: Trace, positions: Array, hasty: bool = False) -> tuple[Array, int]:
        verdicts = np.full(len(positions), UNSURE, dtype=np.int8)
        cells = walk(
            self.front, self.back, trace, np.array(positions, np.int64, order="C"), verdicts, self.fresh, hasty
        )
        self.fresh = False
        return verdicts, cells


@dataclass(eq=False)
class Compiled:
    """One job's tables. Its methods may run on several threads at once."""

    job: Job
    layout: Layout
    tail: Tail
    palette: Palette
    paint: Paint
    scaled: Scaled
    _idle: list[_Walker] = field(default_factory=list)

    @classmethod
    def of(cls, job: Job) -> "Compiled | None":
        """None if the kernels cannot hold the job."""
        layout, tail = layout_of(job.network), tail_of(job.network, job.goal)
        if layout is None or tail is None:
            return None
        palette = palette_of(job.network, job.patch.axes)
        painted = palette.paint(job.image)
        return cls(job, layout, tail, palette, *painted) if painted else None

    def close(self) -> None:
        """Leave the threads' memory to the next job."""
        while self._idle:
            walker = self._idle.pop()
            _spare_memory(self.job.network).append(_Memory(walker.front.window, walker.front.events, walker.back.flow))

    @contextmanager
    def _walker(self) -> Iterator[_Walker]:
        try:
            walker = self._idle.pop()
        except IndexError:
            walker = self._new_walker()
        yield walker
        self._idle.append(walker)

    def _new_walker(self) -> _Walker:
        first, cone, size = self.layout.first, self.layout.cone, self.job.patch.size
        try:
            window, events, flow = _spare_memory(self.job.network).pop()
        except IndexError:
            window, events, flow = new_window(first), new_events(first), new_flow(cone)
        cursors = np.empty((size[0] * size[1] * first.grid.shape[2], 2), dtype=np.int64)
        front = Front(first, self.paint, self.scaled.shades, self.scaled.levels, tuple(size), window, events, cursors)
        return _Walker(front, Back(cone, self.tail, flow, new_state(self.tail), new_notes(self.tail)))

    def slice_length(self) -> int:
        """How many positions to take at once: a position costs about its first-layer neurons times a flip."""
        first, cone, (height, width) = self.layout.first, self.layout.cone, self.job.patch.size
        links = len(first.links) / first.grid[:, :, 0].size
        places = min(
            (height + math.sqrt(links)) * (width + math.sqrt(links)), len(first.sizes) / first.weights.shape[1]
        )
        flip = 32 + self.tail.masks.size / 8 + 8 * len(cone.links) / max(cone.exit, 1)
        return max(int(_SLICE_COST / (places * first.weights.shape[1] * flip * (1 + len(self.palette.cuts) / 64))), 1)

    def verdicts(self, positions: Array, hasty: bool) -> Array:
        """SAFE, FAILS or UNSURE for each position. If `hasty`, all after a failure are UNSURE."""
        with self._walker() as walker:
            return walker.walk(_NO_TRACE, positions, hasty)[0]

    def _trace(self, walker: _Walker, position: Position, bits: Array = _NO_TRACE.bits) -> Array | None:
        """Each cell's verdict and opening step, or None if one is unsure. The events stay in the walker."""
        room = max(len(self.layout.first.sizes), len(self.palette.cuts)) + 1
        trace = Trace(np.empty((room, 2), dtype=np.int64), bits)
        verdicts, cells = walker.walk(trace, np.array([position]))
        return None if verdicts[0] == UNSURE else trace.cells[:cells]

    def color(self, position: Position) -> Fraction | None:
        """A colour from inside the widest failing cell of a failing position, or None if that is unsure."""
        with self._walker() as walker:
            walker.fresh |= bool(self.paint.drift)  # So that rounding does not depend on how threads shared the work.
            if (cells := self._trace(walker, position)) is None:
                return None
            failing, shades = np.flatnonzero(cells[:, 0] == FAILS).tolist(), self.scaled.shades
            if self.palette.rate and not shades.grid:
                events = walker.front.events.found[
                    walker.front.events.order[walker.front.events.ends[: len(cells) - 1]]
                ]
                keys, radii = events["key"].tolist(), events["radius"].tolist()
                lows = [shades.low, *(key + 2 * radius for key, radius in zip(keys, radii, strict=True))]
                highs = [*(key - 2 * radius for key, radius in zip(keys, radii, strict=True)), shades.high]
                widest = max(failing, key=lambda cell: highs[cell] - lows[cell])
                if 0 < highs[widest] - lows[widest] < math.inf and len(keys):
                    ends = (
                        self.palette.color(shade, self.scaled.denominator) for shade in (lows[widest], highs[widest])
                    )
                    color = Cell(*ends, False, False).inside(None)
                    if color in self.job.axis:
                        return color
            spans = self._spans(walker, position, cells, [(cell, cell) for cell in failing])
            return max(spans, key=lambda cell: cell.width).inside(self.job.axis.step)

    def intervals(self, position: Position) -> list[Interval] | None:
        """All failing colours of a failing position, or None if that is unsure."""
        if not all(gates.exact for gates in self.layout.hidden):  # Rounding could leave the rival open.
            return None
        with self._walker() as walker:
            if (cells := self._trace(walker, position)) is None:
                return None
            failing = np.flatnonzero(cells[:, 0] == FAILS)
            read = Shape(len(self.layout.hidden[-1].weights), 1) if self.layout.hidden else self.layout.exit
            bits = np.empty((len(failing), read.places * whole_words(read.channels)), dtype=np.uint64)
            if self._trace(walker, position, bits) is None:
                return None
            labelled = runs(zip(failing.tolist(), self._rivals(bits, bit_of(read)), strict=True))
            spans = self._spans(walker, position, cells, [run[:2] for run in labelled])
            return [interval(span, label) for span, (*_, label) in zip(spans, labelled, strict=True)]

    def _rivals(self, bits: Array, places: Array) -> Iterator[int]:
        """Where the label fails, its rival is the first largest of the other scores."""
        network, label = self.job.network, self.job.goal.label
        head = lower(network).head
        if network.scores == 1:
            yield from [-label] * len(bits)
            return
        others = np.delete(np.arange(network.scores), label)
        factors = Rationals.from_fractions(part for kind in head.kinds for part in kind).numerators.astype(object)
        scales, shifts = factors.reshape(-1, 2)[head.which[others]].T
        for part in np.array_split(bits, 1 + len(bits) * len(places) // _LABEL_BATCH):
            signs = 2 * unpack(part, places[-1] + 1)[:, places].view(np.int8) - 1
            yield from others[np.argmax(head.weights.apply(signs)[:, others] * scales + shifts, axis=1)].tolist()

    def _spans(self, walker: _Walker, position: Position, cells: Array, ranges: list[tuple[int, int]]) -> list[Cell]:
        """The exact colours of each range (first, last) of traced cells."""
        opened = sorted({cell for first, last in ranges for cell in (first, last + 1)} - {0, len(cells)})
        cuts = dict(zip(opened, self._cuts(walker, position, cells, np.array(opened, dtype=np.int64)), strict=True))
        return [Cell.between(self.job.axis, cuts.get(first), cuts.get(last + 1)) for first, last in ranges]

    def _cuts(self, walker: _Walker, position: Position, cells: Array, opened: Array) -> list[Cut]:
        """The cuts that open these cells."""
        job, events = self.job, walker.front.events
        if self.palette.cuts or not len(opened):
            return [self.palette.cuts[step] for step in cells[opened, 1].tolist()]
        found = events.found[events.order[events.ends[opened - 1]]]
        if job.axis.step is not None:
            return [Cut(self.palette.origin + int(key) * job.axis.step) for key in found["key"].tolist()]
        shape = Shape.of(lower(job.network).steps[0])
        place, channel = np.divmod(found["neuron"], shape.channels + -shape.channels % LANES)
        return Lines(job.network, job.image, job.patch, position).breakpoints(channel * shape.places + place)
