"""Hill climbing in a support's cube, towards the goal's scores. It only suggests points.

In a deep network, violating cells are few among very many. They lie where the label's lead is small, which bounds
do not show and single points do.
"""

from typing import NamedTuple

import numpy as np

from bnnverify.encoders.binary_chain import binary_chain
from bnnverify.model.goals import ClassGoal
from bnnverify.model.network import Network, per_network
from bnnverify.model.rationals import Array
from bnnverify.solvers.cells.bounds import move_to, verdict_of
from bnnverify.solvers.cells.planes import FIRES, RESTS, WEIGHTS, Hyperplanes, Inputs, set_sign
from bnnverify.solvers.kernel.bits import NONE, ONE, WORD, whole_words
from bnnverify.solvers.kernel.simd import load, lowest_bit, splat
from bnnverify.solvers.runtime.jit import kernel, lean
from bnnverify.solvers.sweep.downstream import Downstream
from bnnverify.solvers.sweep.layout import Layout, layout_of
from bnnverify.solvers.sweep.pending import FAILS
from bnnverify.solvers.sweep.shapes import bit_of
from bnnverify.solvers.sweep.window import LANES, FirstLayer

_LARGEST = 1 << 14  # Of a rounded weight.
_SCALES = 7.0  # A step's length is from 2 down to 2 to the power of 1 less this.
_HEAT = 0.25  # How far back a step may fall, as a share of the mean change.
_MIX = np.uint64(0x9E3779B97F4A7C15)


class Scores(NamedTuple):
    """One thread's rough scores: `sums` has the rows of `weights` for the bits in `seen`, which follow `bits`.

    The *lead* is the largest of `sums + offsets[0]` less the largest of `sums + offsets[1]`.
    """

    weights: Array
    offsets: Array
    bits: Array
    seen: Array
    sums: Array


class Climbs(NamedTuple):
    """Each support has its best point so far, and the lead there, which is infinite if that meets the goal."""

    supports: Array
    variable_of: Array
    steps: int
    points: Array
    leads: Array
    seed: int


@per_network
def _head(network: Network) -> tuple[Array, Array]:
    """The scores' weights as [bit, score], and their shifts. A last score of 0 is the rival of a single one."""
    chain, layout = binary_chain(network), layout_of(network)
    assert chain and layout
    head = chain.head
    rows = head.weights.float64.rows(np.arange(head.size))
    rows = rows.keep(rows.columns < head.weights.linear.inputs)
    bits = np.arange(head.weights.linear.inputs) if layout.hidden else bit_of(layout.exit)
    weights = np.zeros((whole_words(bits.max() + 1) * WORD, head.size + 1), dtype=np.int16)
    with np.errstate(all="ignore"):
        values = rows.weights * head.factor.floats[head.which][rows.owners]
        scale = _LARGEST / np.abs(values).max(initial=0)
        weights[bits[rows.columns], rows.owners] = np.rint(np.nan_to_num(values * scale))
        return weights, np.append(np.clip(np.nan_to_num(head.shift.floats[head.which] * scale), -1e12, 1e12), 0)


def new_scores(network: Network, goal: ClassGoal, layout: Layout, back: Downstream) -> Scores:
    """For a goal that its label fails."""
    weights, shifts = _head(network)
    classes = np.array([1, -1]) if network.scores == 1 else np.append(np.arange(network.scores), -2)
    rivals = (classes != goal.label) & (classes > -2) if goal.target is None else classes == goal.target
    offsets = np.where([rivals, ~rivals & (classes > -2)], shifts, -1e18)
    layer, words = len(layout.hidden) - (len(back.tail.floor) > 0), len(weights) // WORD
    bits = back.state.bits if layer < 0 else back.state.low[back.tail.layers[layer]["bits"] :]
    return Scores(weights, offsets, bits[:words], np.zeros(words, np.uint64), np.zeros(len(shifts), np.int64))


@lean
def _lead(scores: Scores) -> float:
    for word in range(len(scores.seen)):
        changed, scores.seen[word] = scores.seen[word] ^ scores.bits[word], scores.bits[word]
        while changed:
            bit = lowest_bit(changed)
            changed &= changed - ONE
            sign, row = 2 * np.int64(scores.bits[word] >> np.uint64(bit) & ONE) - 1, np.uint64(word * WORD + bit)
            for score in range(np.uint64(len(scores.sums))):
                scores.sums[score] += sign * scores.weights[row, score]
    ahead, behind = -np.inf, -np.inf
    for score in range(np.uint64(len(scores.sums))):
        ahead = max(ahead, scores.sums[score] + scores.offsets[0, score])
        behind = max(behind, scores.sums[score] + scores.offsets[1, score])
    return ahead - behind


@lean
def _show(planes: Hyperplanes, count: int, point: Array, shown: Array, fresh: bool) -> None:
    """Set the signs at a point. `shown` has those of the point before, by the vector."""
    table, stride = planes.table, planes.table.shape[1]
    for at in range(0, count, LANES):
        sums = splat(np.float32(0), LANES)
        for variable in range(len(point)):
            sums += load(table, (WEIGHTS + variable) * stride + at, LANES) * splat(point[variable], LANES)
        firing = sums + sums >= load(table, FIRES * stride + at, LANES) + load(table, RESTS * stride + at, LANES)
        changed = (~NONE if fresh else firing ^ shown[at // LANES]) & (ONE << np.uint64(min(count - at, LANES))) - ONE
        shown[at // LANES] = firing
        while changed:
            lane = lowest_bit(changed)
            changed &= changed - ONE
            fires = firing >> np.uint64(lane) & ONE != NONE
            set_sign(planes, at + lane, fires, fires)


@lean
def _uniform(random: Array) -> float:
    random[0] = (random[0] + ONE) * _MIX
    random[0] ^= random[0] >> np.uint64(29)
    return float(random[0] >> np.uint64(11)) * 2.0**-53


@kernel
def climb(
    first: FirstLayer, inputs: Inputs, back: Downstream, planes: Hyperplanes, scores: Scores, climbs: Climbs
) -> None:
    """Go on from each support's best point. A long step often ends on a face of the cube, as most violations do."""
    here, trial = np.zeros((2, climbs.points.shape[1]), dtype=np.float32)
    shown, random = np.zeros(len(planes.bits) // LANES + 1, dtype=np.uint64), np.zeros(1, dtype=np.uint64)
    for index in range(len(climbs.supports)):
        count = move_to(first, inputs, back, planes, climbs.supports[index], climbs.variable_of)
        random[0] = np.uint64(climbs.seed) * _MIX + np.uint64(climbs.supports[index, 0])
        present, change = climbs.leads[index], 0.0
        for variable in range(len(here)):
            here[variable] = climbs.points[index, variable]
        for step in range(climbs.steps):
            length = 2.0 ** (1 - _SCALES * _uniform(random) * min(step / 16, 1.0))
            for variable in range(len(here)):
                value = min(max(here[variable] + length * (_uniform(random) - 0.5), 0.0), 1.0)
                trial[variable] = value if inputs.real else np.rint(value * planes.top[variable]) / planes.top[variable]
            _show(planes, count, trial, shown, step == 0)
            lead = np.inf if verdict_of(back, planes) == FAILS else _lead(scores)
            if lead >= climbs.leads[index]:  # Leads take few values, so the best point drifts over a plateau.
                climbs.leads[index] = lead
                for variable in range(len(here)):
                    climbs.points[index, variable] = trial[variable]
            if lead == np.inf:
                break
            change += (abs(lead - present) - change) / min(step + 1, 16) if present > -np.inf else 0.0
            if lead >= present + _HEAT * change * np.log(_uniform(random)):
                present, here, trial = lead, trial, here
