"""Interval bounds through a Boolean threshold circuit, as its inputs are set level by level.

Literal `2i` says that node i is 1, and `2i + 1` that it is 0. Each literal of a gate has a slack: how much more
weight can go its way before it is certain. A level's slacks are made from those of the level before, a block at a
time, so nothing is ever taken back.

Clause learning keeps slacks too, but gate by gate, as it must explain them and propagate backwards. On dense blocks,
which the family `box` of `benchmarks.frontier` has, whole vectors are many times as fast.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bnnverify.encoders.circuit import NARROW, Circuit
from bnnverify.model.rationals import Array, magnitude
from bnnverify.model.rows import Rows, offsets
from bnnverify.solvers.kernel.bits import NONE, ONE, aligned
from bnnverify.solvers.kernel.simd import (
    COMPRESSES,
    compress,
    convert,
    load,
    lowest_bit,
    maximum,
    popcount,
    splat,
    store,
)
from bnnverify.solvers.runtime.jit import kernel, lean

OPEN = -1
_SMALL_LANES, _LARGE_LANES = 64, 16
_AT_ONCE = 16  # Literals.
_SMALL_WEIGHT, _SMALL_SPAN = 7, 1 << 15

# A block's gates are the nodes from `first` on, in `groups` of one vector each. They read `sources` nodes from `source`
# on, which is where stage `stage` starts; stage 0 is the inputs. So many as `batch` weights add up without overflow.
_FIELDS = ("first", "groups", "source", "sources", "stage", "small", "batch", "weights", "slacks")
_BLOCK = np.dtype([(name, np.int64) for name in _FIELDS])


class Lanes(NamedTuple):
    """The blocks with small weights, in 8 bits with slacks in 16, or the others, all in 32.

    `weights` is [group, source's literal, lane] for each block, negated for an odd literal. `slacks` is
    [level, group, own literal, lane].
    """

    weights: Array
    slacks: Array


class Slacks(NamedTuple):
    """`slots[level, block]` is the level that last changed the block.

    `literals` has what a step has made certain, stage by stage from `starts`. `influence` and `leaning` estimate how
    much each input matters to the output, and which way.
    """

    blocks: Array
    small: Lanes
    large: Lanes
    slots: Array
    literals: Array
    starts: Array
    lanes: Array  # The even literals of a small group, and scratch space.
    output: int
    influence: Array
    leaning: Array

    @classmethod
    def of(cls, circuit: Circuit, memory: int) -> "Slacks | None":
        """None if they would take more than half the memory, or more than 32 bits."""
        rows, inputs, firsts, levels = circuit.rows, circuit.inputs, circuit.blocks[:-1], circuit.inputs + 1
        spans, heaviest, earliest, rises = _measure(rows, circuit.thresholds, inputs)
        blocks = np.zeros(len(firsts), dtype=_BLOCK)
        heaviest = np.maximum(np.maximum.reduceat(heaviest, firsts), 1)
        small = (heaviest <= _SMALL_WEIGHT) & (np.maximum.reduceat(spans, firsts) < _SMALL_SPAN)
        small &= np.diff(circuit.blocks) > _LARGE_LANES
        lanes, stages = np.where(small, _SMALL_LANES, _LARGE_LANES), np.append(0, inputs + firsts)
        stage = np.searchsorted(stages, np.minimum.reduceat(earliest, firsts), side="right") - 1
        blocks["first"], blocks["source"], blocks["sources"] = stages[1:], stages[stage], stages[1:] - stages[stage]
        blocks["groups"], blocks["stage"] = -(-np.diff(circuit.blocks) // lanes), stage
        blocks["small"], blocks["batch"] = small, np.where(small, 127 // heaviest, NARROW)
        sizes = []
        for chosen in (small, ~small):
            gates = (blocks["groups"] * lanes)[chosen]
            weights, slacks = offsets(2 * gates * blocks["sources"][chosen]), offsets(2 * gates)
            blocks["weights"][chosen], blocks["slacks"][chosen] = weights[:-1], slacks[:-1]
            sizes += [int(weights[-1]), int(slacks[-1])]
        if magnitude(spans) >= NARROW or 2 * np.dot(sizes, [1.0, 2 * levels, 4, 4 * levels]) > memory:
            return None
        made = cls(
            blocks,
            Lanes(_zeros((sizes[0],), np.int8), _zeros((levels, sizes[1]), np.int16)),
            Lanes(_zeros((sizes[2],), np.int32), _zeros((levels, sizes[3]), np.int32)),
            np.zeros((levels, len(blocks)), dtype=np.int64),
            np.empty(inputs + circuit.gates + _AT_ONCE, dtype=np.int32),
            np.zeros(len(stages), dtype=np.int64),
            aligned(np.tile(np.arange(0, 2 * _SMALL_LANES, 2), 2), np.int8),
            inputs + circuit.gates - 1,
            *_estimates(rows, spans, inputs),
        )
        _wire(made, rows, circuit.blocks, spans, rises)
        return made


def _zeros(shape: tuple[int, ...], kind: Any) -> Array:
    """They start on a cache line, and take no memory until they are written."""
    raw = np.zeros(int(np.prod(shape)) * np.dtype(kind).itemsize + 64, dtype=np.uint8)
    return np.ndarray(shape, kind, raw, -raw.ctypes.data % 64)


@kernel
def _measure(rows: Rows, thresholds: Array, inputs: int) -> tuple[Array, Array, Array, Array]:
    """Per gate: the span of its sum, its heaviest weight, the first node that it reads, and its slack towards 1."""
    spans, heaviest, earliest = np.zeros_like(thresholds), np.zeros_like(thresholds), np.zeros_like(thresholds)
    rises = thresholds.copy()
    for gate in range(len(thresholds)):
        span, most, first, rise = 0, 0, inputs + gate, thresholds[gate] - 1
        for entry in range(np.uint64(rows.starts[gate]), np.uint64(rows.starts[gate + 1])):
            weight = rows.weights[entry]
            span, most, first = span + abs(weight), max(most, abs(weight)), min(first, rows.columns[entry])
            rise -= min(weight, 0)
        spans[gate], heaviest[gate], earliest[gate], rises[gate] = span, most, first, rise
    return spans, heaviest, earliest, rises


@kernel
def _estimates(rows: Rows, spans: Array, inputs: int) -> tuple[Array, Array]:
    """Each gate passes its own estimates back to its inputs, in proportion to their weights."""
    influence, leaning = np.zeros(inputs + len(spans)), np.zeros(inputs + len(spans))
    influence[-1] = leaning[-1] = 1.0
    for gate in range(len(spans) - 1, -1, -1):
        by_size, by_weight = influence[inputs + gate] / spans[gate], leaning[inputs + gate] / spans[gate]
        for entry in range(np.uint64(rows.starts[gate]), np.uint64(rows.starts[gate + 1])):
            influence[np.uint64(rows.columns[entry])] += by_size * abs(rows.weights[entry])
            leaning[np.uint64(rows.columns[entry])] += by_weight * rows.weights[entry]
    return influence[:inputs], leaning[:inputs]


@kernel
def _wire(s: Slacks, rows: Rows, firsts: Array, spans: Array, rises: Array) -> None:
    for index, block in enumerate(s.blocks):
        for gate in range(firsts[index], firsts[index + 1]):
            slacks = rises[gate], spans[gate] - 1 - rises[gate]
            if block.small:
                _wire_gate(s.small, _SMALL_LANES + 0, block, rows, gate, gate - firsts[index], slacks)
            else:
                _wire_gate(s.large, _LARGE_LANES + 0, block, rows, gate, gate - firsts[index], slacks)


@lean
def _wire_gate(pool: Lanes, lanes: int, block: Any, rows: Rows, gate: int, place: int, slacks: tuple[int, int]) -> None:
    group, lane = place // lanes, place % lanes
    for side in range(2):
        pool.slacks[0, block.slacks + (2 * group + side) * lanes + lane] = slacks[side]
    first = block.weights + 2 * (group * block.sources - block.source) * lanes + lane
    for entry in range(np.uint64(rows.starts[gate]), np.uint64(rows.starts[gate + 1])):
        at = first + 2 * rows.columns[entry] * lanes
        pool.weights[np.uint64(at)], pool.weights[np.uint64(at + lanes)] = rows.weights[entry], -rows.weights[entry]


@lean
def _listed(s: Slacks, count: int, node: int, fresh: np.uint64, fall: Any) -> int:
    """Append the literals of the `fresh` lanes of a group, and return the new count."""
    fallen = np.int64((fall ^ fall) > fall)
    while fresh:
        lane = lowest_bit(fresh)
        s.literals[np.uint64(count)] = 2 * (node + lane) + (fallen >> lane & 1)
        count, fresh = count + 1, fresh & (fresh - ONE)
    return count


@lean
def _compressed(s: Slacks, count: int, node: int, fresh: np.uint64, fall: Any) -> int:
    """The same for a small group, mostly without a branch to mispredict."""
    sides = convert(fall >> splat(np.int16(15), _SMALL_LANES), np.int8)
    store(s.lanes, _SMALL_LANES, compress(load(s.lanes, 0, _SMALL_LANES) - sides, fresh))
    first, listed, done = splat(np.int32(2 * node), _AT_ONCE), popcount(fresh), 0
    while True:
        store(s.literals, count + done, first + convert(load(s.lanes, _SMALL_LANES + done, _AT_ONCE), np.int32))
        done += _AT_ONCE
        if done >= listed:
            return count + listed


def _vectors(lanes: int, weight: Any, slack: Any, append: Any) -> tuple[Callable[..., int], Callable[..., bool]]:
    """The two loops over a block, for one kind of `Lanes`."""

    @lean
    def update(s: Slacks, pool: Lanes, block: Any, old: int, new: int, start: int, end: int) -> int:
        """Charge `literals[start:end]` to the slacks of level `old`, as level `new`. Append what is newly certain."""
        zero, below, count = splat(weight(0), lanes), splat(slack(0), lanes), end
        given, made = old * pool.slacks.shape[1] + block.slacks, new * pool.slacks.shape[1] + block.slacks
        first, batch, seen = block.weights - 2 * block.source * lanes, block.batch, NONE if new == 0 else ~NONE
        stride, node, literals = 2 * block.sources * lanes, block.first, s.literals
        for at in range(0, 2 * lanes * block.groups, 2 * lanes):
            rise, fall = load(pool.slacks, given + at, lanes), load(pool.slacks, given + at + lanes, lanes)
            certain, index = (below > (rise | fall)) & seen, start
            while index < end:
                up, net, stop = zero, zero, min(index + batch, end)
                # The second test always holds. It keeps LLVM from unrolling, which would add a loop to mispredict.
                while index < stop and literals[np.uint64(index)] >= 0:
                    gain = load(pool.weights, first + literals[np.uint64(index)] * lanes, lanes)
                    up, net, index = up + maximum(gain, zero), net + gain, index + 1
                rise, fall = rise - convert(up, slack), fall - convert(up - net, slack)
            store(pool.slacks, made + at, rise)
            store(pool.slacks, made + at + lanes, fall)
            count = append(s, count, node, (below > (rise | fall)) & ~certain, fall)
            first, node = first + stride, node + lanes
        return count

    @lean
    def reads(pool: Lanes, block: Any, level: int, node: int) -> bool:
        """Whether an open gate of the block reads the node."""
        zero, below = splat(weight(0), lanes), splat(slack(0), lanes)
        for group in range(block.groups):
            at = level * pool.slacks.shape[1] + block.slacks + 2 * group * lanes
            undecided = (load(pool.slacks, at, lanes) | load(pool.slacks, at + lanes, lanes)) >= below
            weights = load(pool.weights, block.weights + 2 * (group * block.sources + node) * lanes, lanes)
            if undecided & ((weights > zero) | (zero > weights)):
                return True
        return False

    return update, reads


_update_small, _small_reads = _vectors(_SMALL_LANES, np.int8, np.int16, _compressed if COMPRESSES else _listed)
_update_large, _large_reads = _vectors(_LARGE_LANES, np.int32, np.int32, _listed)


@lean
def propagate(s: Slacks, before: int, level: int, count: int) -> tuple[int, int]:
    """Make a level from `before`, which may be itself, and the first `count` of `literals`, which set open inputs.

    Level 0 is made just once. Returns the low bit of the output's literal or `OPEN`, and the work done.
    """
    work = 0
    for index in range(len(s.blocks)):
        block, old = s.blocks[index], s.slots[np.uint64(before), index]
        s.starts[index + 1] = count
        start = s.starts[np.uint64(block.stage)]
        if start < count or not level:
            work += 8 * block.groups + (block.groups + 1) * (count - start) // 2
            if block.small:
                count = _update_small(s, s.small, block, old, level, start, count)
            else:
                count = _update_large(s, s.large, block, old, level, start, count)
            old = level
        s.slots[np.uint64(level), index] = old
    last = s.literals[np.uint64(count - 1)] if count else -1
    return last & 1 if last >> 1 == s.output else OPEN, work


@lean
def matters(s: Slacks, level: int, node: int) -> bool:
    """Whether an open gate reads an input. One input of a pool does not matter once another has decided it."""
    for index in range(len(s.blocks)):
        block, slot = s.blocks[index], s.slots[np.uint64(level), index]
        if not block.stage and (
            _small_reads(s.small, block, slot, node) if block.small else _large_reads(s.large, block, slot, node)
        ):
            return True
    return False
