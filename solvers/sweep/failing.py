"""From the compiled sweep's trace of one failing position to exact colours and labels."""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.binary_chain import binary_chain, first_step
from bnnverify.model.patch import Position
from bnnverify.model.rationals import Array
from bnnverify.model.results import Interval
from bnnverify.solvers.kernel.bits import unpack
from bnnverify.solvers.sweep.cells import Cell, Cut, interval, runs
from bnnverify.solvers.sweep.compiled import Compiled
from bnnverify.solvers.sweep.lines import Lines
from bnnverify.solvers.sweep.pending import FAILS, UNSURE
from bnnverify.solvers.sweep.problem import SweepProblem
from bnnverify.solvers.sweep.shapes import SignGrid, bit_of

_LABEL_BATCH = 1 << 22  # Signs that are unpacked at once.


class FailingCells(NamedTuple):
    """`cells` and `openings` are the trace's. `rivals` has a label for each failing cell, if they were asked for."""

    compiled: Compiled
    problem: SweepProblem
    position: Position
    cells: Array
    openings: Array | None
    failing: list[int]
    rivals: list[int]

    @classmethod
    def of(
        cls, compiled: Compiled, problem: SweepProblem, image: int, position: Position, labelled: bool = False
    ) -> "FailingCells | None":
        """None if a cell is unsure, or if rounded weights could leave its label open. The problem is the image's."""
        layout = compiled.layout
        if labelled and not all(gates.exact for gates in layout.hidden):
            return None
        verdict, cells, openings = compiled.examine(problem.goal, image, position)
        if verdict != FAILS or UNSURE in cells["verdict"]:
            return None
        failing, rivals = np.flatnonzero(cells["verdict"] == FAILS).tolist(), []
        if labelled:
            read = SignGrid(len(layout.hidden[-1].weights), 1) if layout.hidden else layout.exit
            bits = np.empty((len(failing), read.places * read.words), dtype=np.uint64)
            compiled.examine(problem.goal, image, position, bits)
            rivals = list(_rivals(problem, bits, bit_of(read)))
        return cls(compiled, problem, position, cells, openings, failing, rivals)

    def color(self) -> Fraction:
        """A colour from inside the widest failing cell."""
        spans = self._spans([(cell, cell) for cell in self.failing])
        return max(spans, key=lambda cell: cell.width).inside(self.problem.axis.step)

    def intervals(self) -> list[Interval]:
        labelled = runs(zip(self.failing, self.rivals, strict=True))
        spans = self._spans([run[:2] for run in labelled])
        return [interval(span, label) for span, (*_, label) in zip(spans, labelled, strict=True)]

    def _spans(self, ranges: list[tuple[int, int]]) -> list[Cell]:
        """The colours of each range (first, last) of cells."""
        opened = sorted({cell for first, last in ranges for cell in (first, last + 1)} - {0, len(self.cells)})
        cuts = dict(zip(opened, self._cuts(np.array(opened)) if opened else [], strict=True))
        return [Cell.between(self.problem.axis, cuts.get(first), cuts.get(last + 1)) for first, last in ranges]

    def _cuts(self, opened: Array) -> list[Cut]:
        """The cuts that open these cells."""
        problem, scaling = self.problem, self.compiled.scaling
        if self.openings is None:
            return [scaling.cuts[step] for step in self.cells["step"][opened].tolist()]
        events = self.openings[opened - 1]
        if problem.axis.step is not None:
            return [Cut(scaling.origin + int(key) * problem.axis.step) for key in events["key"].tolist()]
        place, channel = np.divmod(events["neuron"], self.compiled.layout.first.small.shape[1])
        neurons = channel * SignGrid.of(first_step(problem.network)).places + place
        return Lines(problem, self.position).breakpoints(neurons)


def _rivals(problem: SweepProblem, bits: Array, places: Array) -> Iterator[int]:
    """Where the label fails, its rival is the first largest of the other scores."""
    network, label = problem.network, problem.goal.label
    target = problem.goal.target
    if network.scores == 1 or target is not None:
        yield from [-label if target is None else target] * len(bits)
        return
    chain, others = binary_chain(network), np.delete(np.arange(network.scores), label)
    assert chain
    head = chain.head
    scales, shifts = (part.astype(object)[head.which[others]] for part in head.factor.align(head.shift)[:2])
    for part in np.array_split(bits, min(1 + len(bits) * len(places) // _LABEL_BATCH, len(bits))):
        signs = unpack(part, places[-1] + 1)[:, places].view(np.int8)
        yield from others[np.argmax(head.weights.apply(signs)[:, others] * scales + shifts, axis=1)].tolist()
