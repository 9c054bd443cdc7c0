"""The compiled sweep as Python calls it: the tables of a batch of images, and the threads' memory that they run in."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bnnverify.model.bands import Bands
from bnnverify.model.goals import ClassGoal
from bnnverify.model.network import Network
from bnnverify.model.nodes import Steps
from bnnverify.model.patch import Patch, Position
from bnnverify.model.rationals import Array, Rationals
from bnnverify.solvers.kernel.tail import Tail
from bnnverify.solvers.runtime import clock
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.sweep.breakpoints import MOST_TOGGLES, new_events
from bnnverify.solvers.sweep.cone import new_cone_state
from bnnverify.solvers.sweep.downstream import Downstream, new_downstream
from bnnverify.solvers.sweep.layout import Layout, layout_of, tail_of
from bnnverify.solvers.sweep.pending import SAFE
from bnnverify.solvers.sweep.scaling import ScaledTables, Scaling, scaling_of
from bnnverify.solvers.sweep.screen import new_screen
from bnnverify.solvers.sweep.walk import OPEN, TRACED, TRACED_CELL, USUAL_SPLITS, CellTrace, Upstream, walk
from bnnverify.solvers.sweep.window import ScaledImage, new_window
from bnnverify.solvers.sweep.window_bands import WindowBands

_NO_TRACE = CellTrace(np.zeros(0, dtype=TRACED), np.zeros(0, dtype=TRACED_CELL), np.zeros((0, 0), dtype=np.uint64))
_NO_BANDS = np.zeros((0, 0))
_IDLE: WeakKeyDictionary[Layout, dict[bool, list["Memory"]]] = WeakKeyDictionary()
_BATCH_SLICES, _BATCH_VALUES = 8, 1 << 17
_OTHER_SLICE, _SLICE_VALUES = 16, 1 << 19  # For other sweeps: the least positions, and their values in all.
_GROWTH, _MOST_SPLITS, _LONGEST = 8, 1 << 22, 4.0  # Of the tries at one position. The last is in seconds.
_SLICE_COST = 1 << 28  # Some 10 ms, in the units of `slice_length`.


class Memory:
    """What one thread needs on a layout. It outlives a query, as a cone takes long to build.

    `front` and `back` are what the sweep used last. It goes on from there only if it comes with the same.
    """

    def __init__(self, layout: Layout) -> None:
        self._cone, self._cone_state = layout.cone, new_cone_state(layout.cone)
        self._backs: dict[int, Downstream] = {}
        self.screens = [new_screen(layout.first, wanted) for wanted in (False, not len(layout.cone.minimum))]
        self.front: Upstream | None = None
        self.back: Downstream | None = None

    def downstream(self, tail: Tail) -> Downstream:
        """A kernel must `reconnect` it before use."""
        if id(tail) not in self._backs:
            self._backs[id(tail)] = new_downstream(self._cone, self._cone_state, tail)
        self.back = None
        return self._backs[id(tail)]


@contextmanager
def thread_memory(layout: Layout, banded: bool = False) -> Iterator[Memory]:
    """Borrow memory that no other thread uses. The two arithmetics take turns on an image, so each has its own."""
    idle = _IDLE.setdefault(layout, {}).setdefault(banded, [])
    try:
        memory = idle.pop()
    except IndexError:
        memory = Memory(layout)
    yield memory
    idle.append(memory)


def slice_length(network: Network, patch: Patch) -> int:
    """How many positions to take at once: a position costs about its first-layer neurons times a flip."""
    if (layout := layout_of(network)) is None:
        return max(_OTHER_SLICE, _SLICE_VALUES // sum(node.size for node in network.nodes))
    first, cone, (height, width) = layout.first, layout.cone, patch.size
    margin = math.sqrt(len(first.links) * first.grid.shape[2] / first.grid.size)
    neurons = min((height + margin) * (width + margin) * first.small.shape[1], len(first.sizes))
    read = len(layout.hidden[-1].weights) if layout.hidden else math.prod(layout.exit)
    weights = sum(gates.weights.size for gates in layout.hidden[1:]) + 2 * read * network.scores
    convolutions = sum(isinstance(node, Steps) for node in network.nodes[2:]) - len(layout.hidden) - 1
    flip = 32 + weights / 512 + 32 * len(cone.links) / max(cone.exit, 1) * max(convolutions, 1)
    steps = len(scaling_of(network, patch.axes).cuts) / 64
    return max(int(_SLICE_COST / (neurons * (flip * (1 + steps) + height))), 1)


def images_at_once(network: Network, patch: Patch) -> int:
    """How many images make a batch of a few slices' work, and of few enough numbers to stay in the cache."""
    if layout_of(network) is None:
        return 1
    widest = max(node.size for node in network.nodes)
    return max(min(_BATCH_SLICES * slice_length(network, patch) // len(patch.positions), _BATCH_VALUES // widest), 1)


def _hold_whole_sums(bands: Array, thresholds: Array) -> bool:
    """Whether a whole number lies in some neuron's band."""
    rests = np.abs(thresholds["rest"])
    return bool(((bands > 0) & (bands + 2.0**-40 >= np.minimum(rests, 1 - rests))).any())


class Examined(NamedTuple):
    """The trace of one position. `openings` has an event that opens each exact cell but the first, if events do."""

    verdict: int
    cells: Array
    openings: Array | None


@dataclass(frozen=True, eq=False)
class Compiled:
    """The tables of some images under one patch. Several threads may walk at once."""

    network: Network
    patch: Patch
    layout: Layout
    scaling: Scaling
    images: ScaledImage
    scaled: ScaledTables
    first_bands: Array
    later_bands: Bands | None

    @classmethod
    def of(
        cls, network: Network, images: Rationals, patch: Patch, bands: WindowBands | None = None
    ) -> "Compiled | None":
        """For [N, inputs] images, in exact arithmetic unless there are bands. None if the kernels cannot hold them."""
        later = bands.later if bands else None
        if (layout := layout_of(network, later)) is None:
            return None
        scaling = scaling_of(network, patch.axes)
        if (scaled := scaling.scale_images(images)) is None:
            return None
        first_bands = bands.scaled(scaled[1].denominator) if bands else _NO_BANDS
        if bands and scaling.is_whole and not _hold_whole_sums(first_bands, scaled[1].thresholds[layout.first.kinds]):
            first_bands = _NO_BANDS
        tables = scaled[1]._replace(axis=scaled[1].axis._replace(black=bool(bands and bands.black)))
        return cls(network, patch, layout, scaling, scaled[0], tables, first_bands, later)

    def walk(
        self,
        goal: ClassGoal,
        trace: CellTrace,
        images: Array,
        positions: Array,
        verdicts: Array,
        first_only: bool,
        limits: Limits,
    ) -> None:
        """Run the kernel. What the time does not reach stays OPEN, and so does all if it cannot hold the goal."""
        with thread_memory(self.layout, self.later_bands is not None) as memory:
            while not (limits.expired() or self._walk(memory, goal, trace, images, positions, verdicts, first_only)):
                pass

    def insist(self, goal: ClassGoal, image: int, position: Position, limits: Limits) -> bool:
        """Whether a position is safe, given more case splits. A kernel cannot be stopped, so each try must be short."""
        splits = USUAL_SPLITS
        while splits <= _MOST_SPLITS and not limits.expired():
            start, verdicts = clock.now(), np.full((image + 1, 1), OPEN, np.int8)
            with thread_memory(self.layout, True) as memory:
                self._walk(memory, goal, _NO_TRACE, np.array([image]), np.array([position]), verdicts, True, splits)
            if verdicts[image, 0] == SAFE:
                return True
            if _GROWTH * (clock.now() - start) > min(limits.remaining(), _LONGEST):
                break
            splits *= _GROWTH
        return False

    def examine(self, goal: ClassGoal, image: int, position: Position, bits: Array = _NO_TRACE.bits) -> Examined:
        """Trace a position. Its sums start anew, so that nothing depends on how threads shared the positions."""
        cells = np.empty(
            max(MOST_TOGGLES * len(self.layout.first.sizes), len(self.scaling.cuts)) + 1, dtype=TRACED_CELL
        )
        trace, verdicts = self.new_trace()._replace(cells=cells, bits=bits), np.full((image + 1, 1), OPEN, np.int8)
        with thread_memory(self.layout, self.later_bands is not None) as memory:
            if self.images.drift:
                memory.back = None
            self._walk(memory, goal, trace, np.array([image]), np.array([position]), verdicts, True)
            traced, openings = trace.images[image], None
            if memory.front and traced["cells"] and not len(self.first_bands) and self.scaling.rises is None:
                events = memory.front.events
                openings = events.found[events.order[events.path["toggles"][: traced["cells"] - 1]]]
        return Examined(int(traced["verdict"]), cells[: traced["cells"]].copy(), openings)

    def new_trace(self, wanted: bool = True) -> CellTrace:
        return _NO_TRACE._replace(images=np.zeros(len(self.images.clean) * wanted, dtype=TRACED))

    def color_between(self, low: float, high: float) -> Fraction | None:
        return self.scaling.color_between(low, high, self.scaled.denominator)

    def _walk(
        self,
        memory: Memory,
        goal: ClassGoal,
        trace: CellTrace,
        images: Array,
        positions: Array,
        verdicts: Array,
        first_only: bool,
        splits: int = USUAL_SPLITS,
    ) -> bool:
        if (tail := tail_of(self.network, goal, self.later_bands)) is None:
            return True
        axis, levels, first, front = self.scaled.axis, self.scaled.levels, self.layout.first, memory.front
        screen = memory.screens[len(positions) > 1 and axis.high - axis.low < math.inf and not len(levels.colors)]
        before, back = memory.back, memory.downstream(tail)
        if front is None or front.window.images is not self.images or front.screen is not screen or back is not before:
            size = self.patch.size
            window = (
                front.window._replace(images=self.images, size=size) if front else new_window(first, self.images, size)
            )
            window.status["image"] = -1
            cursors = np.empty((math.prod(size) * first.grid.shape[2], 2), dtype=np.int64)
            events = front.events if front else new_events(first)
            front = Upstream(window, axis, levels, events, cursors, screen, self.first_bands)
        corners = np.array(positions, dtype=np.int64, order="C")
        done = walk(front, back, trace, images, corners, verdicts, first_only, splits)
        memory.front, memory.back = front, back
        return done
