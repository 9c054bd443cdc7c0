"""Write a plan out as the walk's tables."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from bnnverify.encoders.graph import Step
from bnnverify.model.network import Network, per_network
from bnnverify.model.nodes import Ramp
from bnnverify.model.rationals import Array
from bnnverify.model.rows import offsets
from bnnverify.solvers.events.plan import Stage, StagePlan, Summand, plan_of
from bnnverify.solvers.events.tables import (
    CHOICE,
    CURSOR,
    FEATURES,
    LANES,
    LEVELS,
    LINK,
    NODE,
    POOL,
    SAME,
    STAIRCASE,
    STATUS,
    STRAY,
    TERM,
    VALUES,
    WalkState,
    Wiring,
)
from bnnverify.solvers.kernel.bits import WORD, aligned, pack, padded

_MOST_CHOICES = 24
_MAX_VALUES = 1 << 25
# Intervals through further signs soon say nothing, so only the last staircases blur, and those with small steps.
_LAST_STAIRCASES, _FINE = 2, 7


class Wired(NamedTuple):
    plan: StagePlan
    wiring: Wiring
    whole_sums: int


class _Pile:
    """Arrays that are laid end to end."""

    def __init__(self) -> None:
        self.parts: list[Array] = [np.zeros(0)]
        self.size = 0

    def add(self, values: Array) -> int:
        """Returns where they begin."""
        self.parts.append(values.ravel())
        self.size += values.size
        return self.size - values.size

    def whole(self, dtype: type) -> Array:
        return aligned(np.concatenate(self.parts), dtype)


@per_network
def wired(network: Network) -> Wired | None:
    with np.errstate(all="ignore"):  # Numbers past float64 make the tolerances infinite, and the walk is not used.
        plan = plan_of(network)
        if (
            plan is None
            or sum(stage.extent.width * stage.extent.places for stage in plan.stages.values()) > _MAX_VALUES
        ):
            return None
        writer = _Writer(plan)
        for place, stage in plan.stages.items():
            writer.add(place, stage)
        return Wired(plan, writer.finish(network.inputs), writer.sums[LEVELS])


class _Writer:
    def __init__(self, plan: StagePlan) -> None:
        self.plan = plan
        self.piles: defaultdict[str, _Pile] = defaultdict(_Pile)
        self.piles["results"].add(np.zeros(1))  # For the padding, which never leaves its first level.
        self.sums = {LEVELS: 0, FEATURES: 0, VALUES: 0, SAME: 0}
        self.firsts = {plan.body.features: (-1, 0, 0, plan.inputs)}  # Its index, its slot, its value and its extent.
        self.piles["constant_starts"].add(padded(np.full(plan.inputs.places, -1), WORD, -1))
        self.channels, self.read_places = 0, 0
        self.last = [place for place, stage in plan.stages.items() if stage.kind == STAIRCASE][-_LAST_STAIRCASES:]
        self.nodes: list[tuple] = []
        self.terms: list[tuple] = []
        self.fans: list[Array] = [np.zeros((0, 5), dtype=np.int64)]  # A key, and then a link.
        self.reads = self.fans.copy()

    def add(self, place: int, stage: Stage) -> None:
        extent, node, top, starts = stage.extent, stage.node, 0, np.zeros(1, dtype=np.int64)
        constants = [stage.shifts, *(term.factors / (1 + (term.kind == LEVELS)) for term in stage.terms)]
        if isinstance(node, Step):
            results, tables = _results(node, place in self.plan.body.codings)
            top, starts = results.shape[1] - 1, self.piles["results"].add(results) + tables * results.shape[1]
        elif isinstance(node, Ramp):
            top, constants = node.kinks.shape[1], [*constants, *_pieces(node)]
        value = self.piles["result_starts"].add(extent.arranged(starts))
        slot = self._add_constants(np.hstack([extent.arranged(row).reshape(extent.places, -1) for row in constants]))
        real = stage.kind != STAIRCASE and not (stage.kind == POOL and stage.terms[0].kind == LEVELS)
        sizes = extent.places, value, self.channels, extent.width, len(self.terms), len(stage.terms), top
        self.nodes.append((stage.kind, slot, *sizes, real, place in self.last or top >= _FINE))
        self.firsts[place], self.channels = (len(self.nodes) - 1, slot, value, extent), self.channels + extent.width
        for term in stage.terms:
            self._add_term(slot, stage, term)

    def _add_constants(self, table: Array) -> int:
        """Most places have the same, which keeps them in the cache. Returns the first one's slot."""
        rows = table.view(np.dtype((np.void, table[0].nbytes)))[:, 0]
        _, kept, which = np.unique(rows, return_index=True, return_inverse=True)
        starts = self.piles["constants"].add(table[kept]) + which * table.shape[1]
        return self.piles["constant_starts"].add(padded(starts, WORD, -1))

    def _add_term(self, own: int, stage: Stage, term: Summand) -> None:
        extent, (index, slot, value, source) = stage.extent, self.firsts[term.source]
        if term.kind == SAME:
            self.terms.append((SAME, index, value, slot, source.channels))
            return
        sources, targets, which, blocks = term.links
        gathers = term.kind == VALUES or stage.kind == POOL
        blocks, width = padded(blocks, LANES), extent.width * (blocks.ndim == 3)
        first = self.piles["whole" if term.kind == LEVELS else "real"].add(blocks)
        weights, sums = first + which * int(np.prod(blocks.shape[1:])), self.sums[term.kind]
        offset = -1 if gathers else sums + targets * extent.width
        self.fans.append(np.stack(np.broadcast_arrays(slot + sources, own + targets, offset, weights, width), 1))
        self.terms.append((term.kind, index, sums, self.read_places, source.channels))
        if gathers:
            read = self.read_places + targets, slot + sources, value + sources * source.width, weights, width
            self.reads.append(np.stack(np.broadcast_arrays(*read), 1))
            self.read_places += extent.places
        else:
            self.sums[term.kind] += extent.width * extent.places

    def finish(self, inputs: int) -> Wiring:
        piles, extent, starts = self.piles, self.plan.inputs, self.piles["constant_starts"].whole(np.int64)
        (fan_starts, fans), (read_starts, reads) = (
            _by_key(self.fans, len(starts)),
            _by_key(self.reads, self.read_places),
        )
        input_slot, input_lane = extent.split(np.arange(inputs))
        return Wiring(
            nodes=np.array(self.nodes, dtype=NODE),
            terms=np.array(self.terms, dtype=TERM),
            slots=pack(starts >= 0),
            fan_starts=fan_starts,
            fans=fans,
            read_starts=read_starts,
            reads=reads,
            whole_weights=piles["whole"].whole(np.int16),
            real_weights=piles["real"].whole(np.float64),
            constant_starts=starts,
            constants=piles["constants"].whole(np.float64),
            result_starts=piles["result_starts"].whole(np.int32),
            results=piles["results"].whole(np.float64),
            input_slot=input_slot,
            input_lane=input_lane,
            input_width=extent.width,
        )


def _by_key(parts: list[Array], keys: int) -> tuple[Array, Array]:
    table = np.concatenate(parts)
    ordered = np.ascontiguousarray(table[np.argsort(table[:, 0], kind="stable"), 1:], dtype=np.int32)
    return offsets(np.bincount(table[:, 0], minlength=keys)), ordered.view(LINK)[:, 0]


def _results(node: Step, coded: bool) -> tuple[Array, Array]:
    """[tables, levels], and each neuron's table."""
    assert node.steps
    if coded:
        return np.arange(node.top + 1.0)[None], 0 * node.which
    values = node.steps.values
    return values if node.steps.thresholds.size else np.repeat(values, 2, axis=1), node.steps.table


def _pieces(node: Ramp) -> Array:
    """[rows, neurons], as the wiring's constants have them."""
    rises = np.cumsum(node.slopes[:, 1:-1] * np.diff(node.kinks), axis=1)
    heights = node.start[:, None] + np.pad(rises, ((0, 0), (2, 0)))  # At the kink that begins each piece but the first.
    kinks = np.hstack([node.kinks[:, :1], node.kinks])
    rows = np.stack([kinks, node.slopes, heights - node.slopes * kinks], axis=2).reshape(len(kinks), -1)
    return rows[node.table, 1:].T


def new_state(made: Wired, image_sums: Array) -> WalkState:
    """Every level is 0 and every slot is out of date, so the first pass evaluates the whole network."""
    wiring = made.wiring
    values, slots, nodes = len(wiring.result_starts), len(wiring.constant_starts), wiring.nodes
    widest = int((nodes["places"] * nodes["width"] * (nodes["kind"] == STAIRCASE)).max()) + LANES

    def filled(value: float) -> Array:
        return aligned(np.full(values, value))

    return WalkState(
        cursor=np.zeros(1, dtype=CURSOR),
        choices=np.zeros(_MOST_CHOICES, dtype=CHOICE),
        status=np.zeros(len(nodes), dtype=STATUS),
        values=filled(0.0),
        slopes=filled(0.0),
        radii=filled(0.0),
        gains=filled(0.0),
        noise=filled(0.0),
        gradients=filled(0.0),
        lows=np.zeros(values, dtype=np.int32),
        highs=np.zeros(values, dtype=np.int32),
        floors=filled(np.nan),
        ceilings=filled(np.nan),
        whole_sums=aligned(np.zeros(made.whole_sums, dtype=np.int32)),
        whole_radii=aligned(np.zeros(made.whole_sums, dtype=np.int32)),
        whole_gradients=aligned(np.zeros(made.whole_sums)),
        feature_sums=aligned(image_sums),
        feature_slopes=aligned(np.zeros_like(image_sums)),
        dirty=wiring.slots.copy(),
        sloped=np.zeros_like(wiring.slots),
        timed=np.zeros(slots, dtype=np.int64),
        since=np.zeros(slots),
        until=np.zeros(slots),
        due=np.zeros(nodes["places"].max(), dtype=np.int64),
        strays=np.zeros(widest // LANES, dtype=STRAY),
        scratch=aligned(np.zeros(3 * widest)),
    )
