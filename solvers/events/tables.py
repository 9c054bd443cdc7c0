"""What the walk reads and writes.

Values lie as [place][channel], with the channels padded to whole vectors. A *slot* is one place of one node, and is
the unit that is brought up to date. Slots are numbered in the order of the nodes, the features' first.

Between two events a real value is the line `value + slope × colour`. Each node adds up its terms, and then applies
its staircase or its ramp. Its *piece* is the level, or the part of the ramp, that a neuron is on.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array

LANES = 16

SUM, STAIRCASE, RAMP, POOL = range(4)  # Kinds of node.
# Kinds of term. Sums of levels are kept up to date in integers, and those of the features from the image's own.
# Sums of real values are made anew each time, so that no error builds up. A `SAME` term is another node's value.
LEVELS, FEATURES, VALUES, SAME = range(4)


def _record(integers: str, floats: str = "") -> np.dtype:
    return np.dtype(
        [*((name, np.int64) for name in integers.split()), *((name, np.float64) for name in floats.split())]
    )


# `slot`, `value` and `term` are its first, and `top` is its number of thresholds or kinks, both of which are *edges*.
# A staircase on just this node is woken only if it may change. `watcher` is its first slot or -1, `watched` its value.
NODE = _record("kind slot places value width term terms top watcher watched")
# `sums` and `factors` are offsets, `stride` is 0 if all places share their factors, and
# `reads` is where its places begin in `read_starts`.
# For a `SAME` term, `sums` and `reads` are the first value and the first slot of its source.
TERM = _record("kind sums factors stride reads channels")
# One place reads another through a block of weights: [source channel][channel], or if diagonal, [channel].
# `other` is the slot at the far end. `offset` is of the reader's sums, or -1, or for a read of the source's values.
LINK = np.dtype([(name, np.int32) for name in ("other", "offset", "weights", "width")])
# A neuron that float32 or the error bound leaves between the levels `low..high`, on the colours `start..end`.
# `left` of those are still to be tried, and `lead` is the least that the cases so far have shown. From `end` on it has
# the level `after`, if that is not -1, until `beyond`. So trying that level last covers those colours too.
CHOICE = _record("slot lane neuron low high left after", "start end beyond lead")
# A walk's place. `window` is the corner that the features show, and `since` the colour at which a choice began.
# `exceeded` counts the slots with a value above its cap.
CURSOR = _record("position window exceeded depth cases fails verdict recorded walking", "now since")
# Runs may give `outcome` somewhere on the colours from `start` to before `end`.
CASE = _record("outcome", "start end")
UNKNOWN = -1  # As an outcome.


class Wiring(NamedTuple):
    """Per network. A `fan` goes from a source's slot to a reader's, and a `read` the other way. Width 0 is diagonal.

    `results` has pairs: for each piece a staircase's value twice, or a ramp's slope and intercept.
    """

    nodes: Array
    terms: Array
    fan_starts: Array
    fans: Array
    read_starts: Array
    reads: Array
    whole_weights: Array
    real_weights: Array
    factors: Array
    shifts: Array  # For a pool, 1 or -1 for its direction.
    rows: Array  # Per neuron: where its row of `results` begins.
    results: Array
    influences: Array  # How far one level of a neuron can move a difference of scores. Infinite if steps follow.
    input_slot: Array
    input_lane: Array
    input_width: int


class Edges(NamedTuple):
    """Per image and arithmetic. A neuron may pass an edge from `tolerance` below it, and surely has that far above."""

    values: Array
    rows: Array  # Per neuron: where its edges begin.
    tolerances: Array
    caps: Array  # On the sizes of real values. The bands rest on them. Empty if there are none.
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
    """One thread's state. A neuron keeps its piece while its sum is between its `floor` and its `ceiling`.

    A slot with slopes stays as it is from `since` until `until`. Each node lists such slots in `timed`, from its own
    first slot on, `counts` has their number, and `spans` the colours between which none of them changes.
    """

    cursor: Array
    choices: Array
    values: Array
    slopes: Array
    pieces: Array
    floors: Array
    ceilings: Array
    gains: Array  # A ramp's, on its piece.
    intercepts: Array
    whole_sums: Array
    feature_sums: Array
    feature_slopes: Array
    dirty: Array
    sloped: Array
    exceeds: Array
    since: Array
    until: Array
    listed: Array
    timed: Array
    counts: Array
    spans: Array
    scratch: Array
