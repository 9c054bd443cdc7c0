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
    RAMP,
    SAME,
    STAIRCASE,
    SUM,
    TERM,
    VALUES,
    WalkState,
    Wiring,
)
from bnnverify.solvers.kernel.bits import WORD, aligned, pack, padded, whole_words

_MOST_CHOICES = 64
_MAX_VALUES = 1 << 25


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
        self.piles["results"].add(np.zeros(2))  # For the padding, which never leaves its first piece.
        self.sums = {LEVELS: 0, FEATURES: 0, VALUES: 0, SAME: 0}
        self.firsts = {plan.body.features: (0, 0, plan.inputs)}  # Its slot, its value and its extent.
        self.slots, self.read_places = whole_words(plan.inputs.places) * WORD, 0
        self.nodes: dict[int, list[int]] = {}
        self.terms: list[tuple] = []
        self.fans: list[Array] = [np.zeros((0, 5), dtype=np.int64)]  # A key, and then a link.
        self.reads = self.fans.copy()

    def add(self, place: int, stage: Stage) -> None:
        extent, node = stage.extent, stage.node
        value = self.piles["shifts"].add(extent.arranged(stage.shifts, stage.kind == POOL))
        top, rows = 0, np.zeros(1, dtype=np.int64)
        if isinstance(node, Step | Ramp):
            results, tables = _results(node, place in self.plan.body.codings)
            top, rows = results.shape[1] - 1, self.piles["results"].add(results) // 2 + tables * results.shape[1]
        self.piles["rows"].add(extent.arranged(rows))
        influences = np.repeat(np.fmin(stage.influences, np.inf), extent.places)
        self.piles["influences"].add(extent.arranged(influences))
        sizes = extent.places, value, extent.width, len(self.terms), len(stage.terms), top
        self.nodes[place], self.firsts[place] = [stage.kind, self.slots, *sizes, -1, 0], (self.slots, value, extent)
        for term in stage.terms:
            self._add_term(place, stage, term)
        self.slots += whole_words(extent.places) * WORD

    def _add_term(self, place: int, stage: Stage, term: Summand) -> None:
        extent, (slot, value, source) = stage.extent, self.firsts[term.source]
        sources, targets, which, blocks = term.links
        gathers = term.kind in (VALUES, SAME) or stage.kind == POOL
        blocks, width = padded(blocks, LANES), extent.width * (blocks.ndim == 3)
        first = self.piles["whole" if term.kind == LEVELS else "real"].add(blocks)
        weights, sums = first + which * int(np.prod(blocks.shape[1:])), self.sums[term.kind]
        offset = -1 if gathers else sums + targets * extent.width
        watched = self.nodes.get(term.source)
        if stage.kind == STAIRCASE and term.kind == SAME and watched and watched[0] in (SUM, RAMP) and watched[-2] < 0:
            watched[-2:] = self.slots, self.firsts[place][1]
        else:
            self.fans.append(
                np.stack(np.broadcast_arrays(slot + sources, self.slots + targets, offset, weights, width), 1)
            )
        table = extent.arranged(term.factors).reshape(extent.places, -1)
        stride = extent.width * bool((table != table[0]).any())
        factors = self.piles["factors"].add(table if stride else table[0])
        sums, reads = (value, slot) if term.kind == SAME else (sums, self.read_places)
        self.terms.append((term.kind, sums, factors, stride, reads, source.channels))
        if term.kind == SAME:
            return
        if gathers:
            read = self.read_places + targets, slot + sources, value + sources * source.width, weights, width
            self.reads.append(np.stack(np.broadcast_arrays(*read), 1))
            self.read_places += extent.places
        else:
            self.sums[term.kind] += extent.width * extent.places

    def finish(self, inputs: int) -> Wiring:
        piles, extent = self.piles, self.plan.inputs
        (fan_starts, fans), (read_starts, reads) = _by_key(self.fans, self.slots), _by_key(self.reads, self.read_places)
        input_slot, input_lane = extent.split(np.arange(inputs))
        return Wiring(
            nodes=np.array(list(map(tuple, self.nodes.values())), dtype=NODE),
            terms=np.array(self.terms, dtype=TERM),
            fan_starts=fan_starts,
            fans=fans,
            read_starts=read_starts,
            reads=reads,
            whole_weights=piles["whole"].whole(np.int16),
            real_weights=piles["real"].whole(np.float64),
            factors=piles["factors"].whole(np.float64),
            shifts=piles["shifts"].whole(np.float64),
            rows=piles["rows"].whole(np.int32),
            results=piles["results"].whole(np.float64),
            influences=piles["influences"].whole(np.float64),
            input_slot=input_slot,
            input_lane=input_lane,
            input_width=extent.width,
        )


def _by_key(parts: list[Array], keys: int) -> tuple[Array, Array]:
    table = np.concatenate(parts)
    ordered = np.ascontiguousarray(table[np.argsort(table[:, 0], kind="stable"), 1:], dtype=np.int32)
    return offsets(np.bincount(table[:, 0], minlength=keys)), ordered.view(LINK)[:, 0]


def _results(node: Step | Ramp, coded: bool) -> tuple[Array, Array]:
    """[tables, pieces, 2], and each neuron's table."""
    if isinstance(node, Step):
        assert node.steps
        values = node.steps.values if node.steps.thresholds.size else np.repeat(node.steps.values, 2, axis=1)
        values, tables = (np.arange(node.top + 1.0)[None], 0 * node.which) if coded else (values, node.steps.table)
        return np.stack([values, values], axis=2), tables
    rises = np.cumsum(node.slopes[:, 1:-1] * np.diff(node.kinks), axis=1)
    heights = node.start[:, None] + np.pad(rises, ((0, 0), (2, 0)))  # At the kink that begins each piece but the first.
    kinks = np.hstack([node.kinks[:, :1], node.kinks])
    return np.stack([node.slopes, heights - node.slopes * kinks], axis=2), node.table


def new_state(made: Wired, image_sums: Array) -> WalkState:
    """Every level is 0 and every slot is out of date, so the first pass evaluates the whole network."""
    wiring = made.wiring
    values, slots, nodes = len(wiring.shifts), len(wiring.fan_starts) - 1, wiring.nodes
    dirty = np.zeros(slots, dtype=bool)
    for node in nodes:
        dirty[node["slot"] : node["slot"] + node["places"]] = True

    def filled(value: float) -> Array:
        return aligned(np.full(values, value))

    return WalkState(
        cursor=np.zeros(1, dtype=CURSOR),
        choices=np.zeros(_MOST_CHOICES, dtype=CHOICE),
        values=filled(0.0),
        slopes=filled(0.0),
        pieces=np.zeros(values, dtype=np.int32),
        floors=filled(np.nan),
        ceilings=filled(np.nan),
        gains=filled(0.0),
        intercepts=filled(0.0),
        whole_sums=aligned(np.zeros(made.whole_sums, dtype=np.int32)),
        feature_sums=aligned(image_sums),
        feature_slopes=aligned(np.zeros_like(image_sums)),
        dirty=pack(dirty),
        sloped=np.zeros(slots, dtype=bool),
        exceeds=np.zeros(slots, dtype=bool),
        since=np.zeros(slots),
        until=np.zeros(slots),
        listed=np.zeros(slots, dtype=bool),
        timed=np.zeros(slots, dtype=np.int64),
        counts=np.zeros(len(nodes), dtype=np.int64),
        spans=np.tile([-np.inf, np.inf], (len(nodes), 1)),
        scratch=aligned(np.zeros(2 * LANES)),
    )
