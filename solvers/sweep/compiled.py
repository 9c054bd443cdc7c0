"""The compiled sweep as Python calls it: one problem's tables, and the threads' memory that they run in."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bnnverify.model.goals import ClassGoal
from bnnverify.model.network import Network, per_network
from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.tail import Tail, new_activations
from bnnverify.solvers.sweep.breakpoints import new_events
from bnnverify.solvers.sweep.cone import new_cone_state
from bnnverify.solvers.sweep.layout import Layout, layout_of, tail_of
from bnnverify.solvers.sweep.pending import UNSURE, new_pending
from bnnverify.solvers.sweep.problem import SweepProblem
from bnnverify.solvers.sweep.scaling import ScaledTables, Scaling, scaling_of
from bnnverify.solvers.sweep.screen import new_screen
from bnnverify.solvers.sweep.walk import Downstream, Trace, Upstream, walk
from bnnverify.solvers.sweep.window import ScaledImage, new_window

_NO_CELLS, _NO_BITS = np.zeros((0, 2), dtype=np.int64), np.zeros((0, 0), dtype=np.uint64)
_SLICE_COST = 1 << 27  # Some 10 ms, in the units of `slice_length`.


class _Memory:
    """What one thread needs on a network. It outlives a problem, as a cone takes long to settle from nothing."""

    def __init__(self, layout: Layout) -> None:
        self.window, self.events, self.cone_state = (
            new_window(layout.first),
            new_events(layout.first),
            new_cone_state(layout.cone),
        )
        self.cursors = np.empty((layout.first.grid.size, 2), dtype=np.int64)
        self.screen = new_screen(layout.first, wanted=not len(self.cone_state.outputs))
        self.no_screen = new_screen(layout.first, wanted=False)
        self.backs: dict[ClassGoal, Downstream] = {}
        self.image: ScaledImage | None = None


@per_network
def _idle_memory(network: Network) -> list[_Memory]:
    return []


class Walked(NamedTuple):
    """SAFE, FAILS or UNSURE for each position, and the trace of the first that fails.

    `cells` counts that one's cells, and is 0 if one of them is unsure. `openings` has an event that opens each
    of them but the first, if the trace has rows for cells and the network no quantiser.
    """

    verdicts: Array
    cells: int
    trace: Trace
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

    def walk(self, positions: Array, first_only: bool, cells: Array = _NO_CELLS, bits: Array = _NO_BITS) -> Walked:
        """If `first_only`, all positions after a failure are left UNSURE."""
        problem, layout, scaled, idle = self.problem, self.layout, self.scaled, _idle_memory(self.problem.network)
        try:
            memory = idle.pop()
        except IndexError:
            memory = _Memory(layout)
        if (back := memory.backs.get(problem.goal)) is None:
            back = Downstream(
                layout.cone, self.tail, memory.cone_state, new_activations(self.tail), new_pending(self.tail)
            )
            memory.backs[problem.goal] = back
        size, events = problem.patch.size, memory.events
        cursors = memory.cursors[: size[0] * size[1] * layout.first.grid.shape[2]]
        axis, levels = scaled.axis, scaled.levels
        screen = memory.screen if axis.high - axis.low < math.inf and not len(levels.colors) else memory.no_screen
        front = Upstream(layout.first, self.image, axis, levels, size, memory.window, events, cursors, screen)
        # Sums that round start anew each time, so that nothing depends on how threads shared the positions.
        fresh, memory.image = memory.image is not self.image or self.image.drift > 0, self.image
        verdicts, trace = np.full(len(positions), UNSURE, dtype=np.int8), Trace(np.empty(2), cells, bits)
        count = walk(front, back, trace, np.array(positions, dtype=np.int64, order="C"), verdicts, fresh, first_only)
        listed = count and len(cells) and not len(scaled.levels.colors)
        openings = events.found[events.order[events.ends[: count - 1]]] if listed else None
        idle.append(memory)
        return Walked(verdicts, count, trace, openings)

    def verdicts(self, positions: Array, first_only: bool) -> tuple[Array, Fraction | None]:
        """Each position's verdict, and a witness's colour for the first that fails if floats can tell one."""
        walked = self.walk(positions, first_only)
        low, high = walked.trace.room.tolist()
        roomy = walked.cells and low < high
        return walked.verdicts, self.scaling.float32_between(low, high, self.scaled.denominator) if roomy else None
