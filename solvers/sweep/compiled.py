"""The compiled sweep as Python calls it: one problem's tables, and the threads' memory that they run in."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.tail import Tail
from bnnverify.solvers.sweep.breakpoints import new_events
from bnnverify.solvers.sweep.cone import new_cone_state
from bnnverify.solvers.sweep.downstream import Downstream, new_downstream
from bnnverify.solvers.sweep.layout import Layout, layout_of, tail_of
from bnnverify.solvers.sweep.pending import UNSURE
from bnnverify.solvers.sweep.problem import SweepProblem
from bnnverify.solvers.sweep.scaling import ScaledTables, Scaling, scaling_of
from bnnverify.solvers.sweep.screen import new_screen
from bnnverify.solvers.sweep.walk import OPEN, TRACED, Trace, Upstream, walk
from bnnverify.solvers.sweep.window import ScaledImage, new_window

_NO_CELLS, _NO_BITS = np.zeros((0, 2), dtype=np.int64), np.zeros((0, 0), dtype=np.uint64)
_IDLE: WeakKeyDictionary[Layout, list["Memory"]] = WeakKeyDictionary()
_SLICE_COST = 1 << 27  # Some 10 ms, in the units of `slice_length`.


class Memory:
    """What one thread needs behind the first layer. It outlives a problem, as a cone takes long to build."""

    def __init__(self, layout: Layout) -> None:
        self._cone, self._cone_state = layout.cone, new_cone_state(layout.cone)
        self._backs: dict[int, Downstream] = {}
        self.front: Upstream | None = None
        self.back: Downstream | None = None

    def downstream(self, tail: Tail) -> Downstream:
        """A kernel must `reconnect` it before use, unless it was the last to be used."""
        if id(tail) not in self._backs:
            self._backs[id(tail)] = new_downstream(self._cone, self._cone_state, tail)
        return self._backs[id(tail)]


@contextmanager
def thread_memory(layout: Layout) -> Iterator[Memory]:
    """Borrow memory that no other thread uses."""
    try:
        memory = _IDLE.setdefault(layout, []).pop()
    except IndexError:
        memory = Memory(layout)
    yield memory
    _IDLE.setdefault(layout, []).append(memory)


class Walked(NamedTuple):
    """SAFE, FAILS or UNSURE for each position, and the trace of the first that fails.

    `cells` counts that one's cells, and is 0 if one of them is unsure. `openings` has an event that opens each
    of them but the first, if the trace has rows for cells and the network no quantiser.
    """

    verdicts: Array
    cells: int
    traced: Array
    openings: Array | None


@dataclass(frozen=True, eq=False)
class Compiled:
    """One problem's tables. Several threads may walk at once."""

    problem: SweepProblem
    layout: Layout
    tail: Tail
    scaling: Scaling
    image: ScaledImage
    scaled: ScaledTables

    @classmethod
    def of(cls, problem: SweepProblem) -> "Compiled | None":
        """None if the kernels cannot hold the problem."""
        layout = layout_of(problem.network)
        if layout is None or (tail := tail_of(problem.network, problem.goal)) is None:
            return None
        scaling = scaling_of(problem.network, problem.patch.axes)
        painted = scaling.scale_image(problem.image)
        return cls(problem, layout, tail, scaling, *painted) if painted else None

    def slice_length(self) -> int:
        """How many positions to take at once: a position costs about its first-layer neurons times a flip."""
        first, cone, (height, width) = self.layout.first, self.layout.cone, self.problem.patch.size
        margin = math.sqrt(len(first.links) * first.grid.shape[2] / first.grid.size)
        neurons = min((height + margin) * (width + margin) * first.small.shape[1], len(first.sizes))
        flip = 32 + self.tail.masks.size / 8 + 32 * len(cone.links) / max(cone.exit, 1)
        steps = len(self.scaling.cuts) / 64
        return max(int(_SLICE_COST / (neurons * (flip * (1 + steps) + height))), 1)

    def _upstream(self, memory: Memory, screened: bool) -> Upstream:
        first, size, axis, levels = self.layout.first, self.problem.patch.size, self.scaled.axis, self.scaled.levels
        image = self.image._replace(clean=self.image.clean[None])
        if (old := memory.front) is None:
            window, events = new_window(first, image, size), new_events(first)
        else:
            window, events = old.window._replace(images=image, size=size), old.events
        window.status["image"] = -1
        screened &= axis.high - axis.low < math.inf and not len(levels.colors) and not len(self.layout.cone.minimum)
        cursors = np.empty((size[0] * size[1] * first.grid.shape[2], 2), dtype=np.int64)
        memory.front = Upstream(window, axis, levels, events, cursors, new_screen(first, screened))
        return memory.front

    def walk(self, positions: Array, first_only: bool, cells: Array = _NO_CELLS, bits: Array = _NO_BITS) -> Walked:
        """If `first_only`, all positions after a failure are left UNSURE."""
        verdicts, traced = np.full((1, len(positions)), OPEN, dtype=np.int8), np.array([(-1, 0, 0, 0, 0)], TRACED)
        with thread_memory(self.layout) as memory:
            front, back = self._upstream(memory, len(positions) > 1), memory.downstream(self.tail)
            walk(front, back, Trace(traced, cells, bits), np.array(positions, order="C"), verdicts, first_only)
            count, events = int(traced["cells"][0]) * (traced["at"][0] >= 0), front.events
            listed = count and len(cells) and not len(front.levels.colors)
            openings = events.found[events.order[events.path["toggles"][: count - 1]]] if listed else None
        return Walked(np.where(verdicts[0] == OPEN, UNSURE, verdicts[0]), count, traced[0], openings)

    def verdicts(self, positions: Array, first_only: bool) -> tuple[Array, Fraction | None]:
        """Each position's verdict, and a witness's colour for the first that fails if floats can tell one."""
        walked = self.walk(positions, first_only)
        low, high = float(walked.traced["low"]), float(walked.traced["high"])
        roomy = walked.cells and low < high and not self.scaled.axis.grid
        return walked.verdicts, self.scaling.float32_between(low, high, self.scaled.denominator) if roomy else None
