"""The compiled sweep as Python calls it: one job's tables, and the threads' memory that they run in."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bnnverify.model.goals import ClassGoal
from bnnverify.model.network import Network, per_network
from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.tail import Tail, new_state
from bnnverify.solvers.sweep.breakpoints import new_events
from bnnverify.solvers.sweep.cone import new_flow
from bnnverify.solvers.sweep.job import Job
from bnnverify.solvers.sweep.judge import UNSURE, new_notes
from bnnverify.solvers.sweep.layout import Layout, layout_of, tail_of
from bnnverify.solvers.sweep.palette import Palette, Scaled, palette_of
from bnnverify.solvers.sweep.screen import new_screen
from bnnverify.solvers.sweep.walk import Back, Front, Trace, walk
from bnnverify.solvers.sweep.window import Paint, new_window

_NO_CELLS, _NO_BITS = np.zeros((0, 2), dtype=np.int64), np.zeros((0, 0), dtype=np.uint64)
_SLICE_COST = 1 << 27  # Some 10 ms, in the units of `slice_length`.


class _Memory:
    """What one thread needs on a network. It outlives a job, as a cone takes long to settle from nothing."""

    def __init__(self, layout: Layout) -> None:
        self.window, self.events, self.flow = new_window(layout.first), new_events(layout.first), new_flow(layout.cone)
        self.cursors = np.empty((layout.first.grid.size, 2), dtype=np.int64)
        self.screen = new_screen(layout.first, wanted=not len(self.flow.outputs))
        self.no_screen = new_screen(layout.first, wanted=False)
        self.backs: dict[ClassGoal, Back] = {}
        self.paint: Paint | None = None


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
    """One job's tables. Several threads may walk at once."""

    job: Job
    layout: Layout
    tail: Tail
    palette: Palette
    paint: Paint
    scaled: Scaled

    @classmethod
    def of(cls, job: Job) -> "Compiled | None":
        """None if the kernels cannot hold the job."""
        layout = layout_of(job.network)
        if layout is None or (tail := tail_of(job.network, job.goal)) is None:
            return None
        palette = palette_of(job.network, job.patch.axes)
        painted = palette.paint(job.image)
        return cls(job, layout, tail, palette, *painted) if painted else None

    def slice_length(self) -> int:
        """How many positions to take at once: a position costs about its first-layer neurons times a flip."""
        first, cone, (height, width) = self.layout.first, self.layout.cone, self.job.patch.size
        margin = math.sqrt(len(first.links) * first.grid.shape[2] / first.grid.size)
        neurons = min((height + margin) * (width + margin) * first.small.shape[1], len(first.sizes))
        flip = 32 + self.tail.masks.size / 8 + 32 * len(cone.links) / max(cone.exit, 1)
        steps = len(self.palette.cuts) / 64
        return max(int(_SLICE_COST / (neurons * (flip * (1 + steps) + height))), 1)

    def walk(self, positions: Array, hasty: bool, cells: Array = _NO_CELLS, bits: Array = _NO_BITS) -> Walked:
        """If `hasty`, all positions after a failure are left UNSURE."""
        job, layout, scaled, idle = self.job, self.layout, self.scaled, _idle_memory(self.job.network)
        try:
            memory = idle.pop()
        except IndexError:
            memory = _Memory(layout)
        if (back := memory.backs.get(job.goal)) is None:
            back = Back(layout.cone, self.tail, memory.flow, new_state(self.tail), new_notes(self.tail))
            memory.backs[job.goal] = back
        size, events = job.patch.size, memory.events
        cursors = memory.cursors[: size[0] * size[1] * layout.first.grid.shape[2]]
        shades, levels = scaled.shades, scaled.levels
        screen = memory.screen if shades.high - shades.low < math.inf and not len(levels.shades) else memory.no_screen
        front = Front(layout.first, self.paint, shades, levels, size, memory.window, events, cursors, screen)
        # Sums that round start anew each time, so that nothing depends on how threads shared the positions.
        fresh, memory.paint = memory.paint is not self.paint or self.paint.drift > 0, self.paint
        verdicts, trace = np.full(len(positions), UNSURE, dtype=np.int8), Trace(np.empty(2), cells, bits)
        count = walk(front, back, trace, np.array(positions, dtype=np.int64, order="C"), verdicts, fresh, hasty)
        listed = count and len(cells) and not len(scaled.levels.shades)
        openings = events.found[events.order[events.ends[: count - 1]]] if listed else None
        idle.append(memory)
        return Walked(verdicts, count, trace, openings)

    def verdicts(self, positions: Array, hasty: bool) -> tuple[Array, Fraction | None]:
        """Each position's verdict, and a witness's colour for the first that fails if floats can tell one."""
        walked = self.walk(positions, hasty)
        low, high = walked.trace.room.tolist()
        roomy = walked.cells and low < high
        return walked.verdicts, self.palette.float32_between(low, high, self.scaled.denominator) if roomy else None
