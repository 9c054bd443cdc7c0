"""The cells of the colour axis behind an input quantiser: a new one begins wherever an input changes its level."""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.kernel.simd import lean
from bnnverify.solvers.sweep.window import WindowSums, set_input

END = 1 << 60


class QuantizerSteps(NamedTuple):
    """The quantiser's steps along the axis, which are numbered in ascending order. Without a quantiser, all is empty.

    Where all inputs share a table, the window has the scaled colour `colors[c]` in cell c, and that is all.
    Otherwise input i takes `values[k]` at step `steps[k]`, for k from `starts[i]` on, until a step is END.
    Step s lies at `borders[s + 1]`, between the axis's ends. Those are colours, or on a grid, counts of its steps.
    """

    colors: Array
    starts: Array
    steps: Array
    values: Array
    borders: Array


@lean
def lowest_levels(window: WindowSums, levels: QuantizerSteps, cursors: Array) -> int:
    """Put the window's inputs at their lowest levels, and list them as (input, k). Returns the first step."""
    status, count, step = window.status[0], 0, END
    for y in range(status.row, status.row + window.size[0]):
        for x in range(status.column, status.column + window.size[1]):
            for channel in range(window.first.grid.shape[2]):
                at = window.first.grid[y, x, channel]
                set_input(window, at, window.images.offsets[at], window.images.slopes[-1])
                cursors[count, 0], cursors[count, 1] = at, levels.starts[at]
                step = min(step, levels.steps[levels.starts[at]])
                count += 1
    return step


@lean
def next_levels(window: WindowSums, levels: QuantizerSteps, cursors: Array, step: int) -> int:
    """Take one step with every input that has it. Returns the next step that any input has."""
    following = END
    for index in range(len(cursors)):
        k = np.uint64(cursors[index, 1])
        while levels.steps[k] == step:
            set_input(window, cursors[index, 0], levels.values[k], window.images.slopes[-1])
            k += np.uint64(1)
            cursors[index, 1] = k
        following = min(following, levels.steps[k])
    return following
