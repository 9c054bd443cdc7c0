"""What the walk reads and writes.

Values lie as [place][channel], with the channels padded to whole vectors. A *slot* is one place of one node, and is
the unit that is brought up to date. Slots are numbered in the order of the nodes, the features' first, and each node
begins a new word of the bit sets.

Between two events a real value lies within its *radius* of the line `value + slope × colour`. Each node adds up its
terms, and then applies its staircase, its ramp or its pool.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array

LANES = 16

SUM, STAIRCASE, RAMP, POOL = range(4)  # Kinds of node.
# Kinds of term. Sums of levels are kept up to date in whole halves, and those of the features from the image's own.
# Sums of real values are made anew each time, so that no error builds up. A `SAME` term is another node's value.
LEVELS, FEATURES, VALUES, SAME = range(4)


def _record(integers: str, floats: str = "") -> np.dtype:
    return np.dtype(
        [*((name, np.int64) for name in integers.split()), *((name, np.float64) for name in floats.split())]
    )


# `slot`, `value`, `channel` and `term` are its first, and `top` is its number of thresholds or kinks.
# It is `real` unless its values are levels. A staircase that `blurs` opens choices only for doubts that soon end.
NODE = _record("kind slot places value channel width term terms top real blurs")
# `source` is a node, or -1 for the features. `sums` is an offset, and `reads` is where its places begin in
# `read_starts`. For a `SAME` term, `sums` and `reads` are the first value and the first slot of its source.
TERM = _record("kind source sums reads channels")
# One place reads another through a block of weights: [source channel][channel], or if diagonal, [channel].
# `other` is the slot at the far end. `offset` is of the reader's sums, or -1, or for a read of the source's values.
LINK = np.dtype([(name, np.int32) for name in ("other", "offset", "weights", "width")])
# A neuron that is held at each of the levels `low..high` in turn, on the colours `start..end`. `left` of those are
# still to be tried. From `end` on it has the level `after`, if that is not -1, until `beyond`. So trying that level
# last covers those colours too.
CHOICE = _record("node slot neuron low high left after", "start end beyond")
# A node's own state: how many of its slots have slopes, and how many of its neurons are `blurred`. None of its slots
# changes from `since` until `until`.
STATUS = _record("sloped blurred", "since until")
# One vector of a staircase's sums, at `scratch` in that array, whose lanes in `mask` may have left their levels.
STRAY = np.dtype([("mask", np.uint64), *((name, np.int64) for name in ("slot", "neuron", "scratch"))])
# A walk's place. `window` is the corner that the features show, `since` the colour at which the oldest choice began,
# and `blurred` the first node that had a blurred neuron in the last case.
CURSOR = _record("position window blurred exceeded depth cases fails verdict recorded walking", "now since")
# Runs may give `outcome` somewhere on the colours from `start` to before `end`.
CASE = _record("outcome", "start end")
UNKNOWN = -1  # As an outcome.


class Wiring(NamedTuple):
    """Per network. A `fan` goes from a source's slot to a reader's, and a `read` the other way. Width 0 is diagonal.

    A slot's `constants` are rows as wide as its node: the shift, or for a pool 1 or -1 for its direction, and each
    term's factor. A ramp goes on with its first piece's slope and intercept, and each kink with those of the next.
    """

    nodes: Array
    terms: Array
    slots: Array  # A bit for each that is in use.
    fan_starts: Array
    fans: Array
    read_starts: Array
    reads: Array
    whole_weights: Array
    real_weights: Array
    constant_starts: Array
    constants: Array
    result_starts: Array
    results: Array  # A staircase's value at each level.
    input_slot: Array
    input_lane: Array
    input_width: int


class Edges(NamedTuple):
    """Per image and arithmetic. A neuron may pass an edge from `tolerance` below it, and surely has that far above."""

    starts: Array
    values: Array  # A neuron's thresholds, between -inf and inf.
    tolerances: Array
    caps: Array  # Per channel, on the sizes of real values. The bands rest on them. Empty if there are none.
    start: float
    end: float
    margins: Array
    saturation: float
    classes: int  # At least two: a lone score is compared with 0.
    label: int
    target: int


class WindowColors(NamedTuple):
    """Per image. In the window, input i changes by `levels[cell, kind[i]] - image[i] + slopes[i] × colour`.

    With `stops`, only those colours are walked. Behind a quantiser they are the numbers of its cells.
    """

    grid: Array
    height: int
    width: int
    image: Array
    kind: Array
    levels: Array
    slopes: Array
    image_sums: Array
    start: float
    end: float
    stops: Array


class WalkState(NamedTuple):
    """One thread's state. A neuron keeps its levels while its sum is between its `floor` and its `ceiling`.

    A slot with slopes stays as it is from `since` until `until`. Each node lists those in `timed`, from its own first
    slot on. `due`, `strays` and `scratch` serve one node at a time.
    """

    cursor: Array
    choices: Array
    status: Array
    values: Array
    slopes: Array
    radii: Array
    gains: Array
    noise: Array
    gradients: Array
    lows: Array
    highs: Array
    floors: Array
    ceilings: Array
    whole_sums: Array
    whole_radii: Array
    whole_gradients: Array
    feature_sums: Array
    feature_slopes: Array
    dirty: Array
    sloped: Array
    timed: Array
    since: Array
    until: Array
    due: Array
    strays: Array
    scratch: Array
