"""The vectorised bounds against plain intervals, on circuits that are wide enough to fill several vectors."""

import numpy as np
import pytest

from bnnverify.encoders.circuit import Builder
from bnnverify.model.rows import Rows
from bnnverify.solvers.real import gates
from bnnverify.solvers.runtime.jit import kernel
from tests import generate


@kernel
def step(slacks, before, level, count, open_inputs):
    output = gates.propagate(slacks, before, level, count)[0]
    for node in range(len(open_inputs)):
        open_inputs[node] = open_inputs[node] and gates.matters(slacks, level, node)
    return output


def random_circuit(rng):
    """Blocks of small and of large weights, which read the block before or all earlier ones."""
    inputs = int(rng.choice([3, 40, 300]))
    builder, source, nodes = Builder(np.ones(inputs, dtype=np.int64)), 0, inputs
    for height in [*rng.choice([2, 17, 64, 150], 3), 1]:
        source, largest = source * int(rng.random() < 0.7), int(rng.choice([1, 1, 7, 1000]))
        weights = rng.integers(-largest * rng.integers(2), largest + 1, (height, nodes)) * (np.arange(nodes) >= source)
        weights *= rng.random(weights.shape) < rng.choice([0.1, 1])
        spread = np.sqrt((weights**2).sum(axis=1))
        builder.add(Rows.from_dense(weights), (weights.sum(axis=1) / 2 + rng.normal(0, 1 + spread)).astype(np.int64))
        source, nodes = nodes, nodes + height
    return builder.finish()


def intervals(circuit, low, high):
    for start, end in zip(circuit.blocks, circuit.blocks[1:], strict=False):
        rows, twice = circuit.rows.take(np.arange(start, end)), 2 * circuit.thresholds[start:end]
        middle, spread = rows.dot(low + high), rows._replace(weights=np.abs(rows.weights)).dot(high - low)
        low, high = np.append(low, middle - spread >= twice), np.append(high, middle + spread >= twice)
    return low, high


@generate.seeds(150)
def test_each_level_makes_certain_just_what_intervals_do(seed):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng)
    slacks, matrix = gates.Slacks.of(circuit, 1 << 30), circuit.rows.to_dense(circuit.inputs + circuit.gates)
    stack = [(np.zeros(circuit.inputs, dtype=np.int64), np.ones(circuit.inputs, dtype=np.int64), 0)]
    for turn in range(8):
        level = int(rng.integers(max(len(stack) - 2, 1), len(stack))) if turn else 0
        low, high, known = stack[level]
        low, high, free = low.copy(), high.copy(), np.flatnonzero(low < high)
        if turn and not len(free):
            break
        chosen = rng.permutation(free)[: rng.choice([1, max(len(free) // 2, 1), len(free)]) if turn else 0]
        low[chosen] = high[chosen] = rng.random(len(chosen)) < rng.choice([0, 0.5, 1])
        slacks.literals[: len(chosen)] = 2 * chosen + 1 - low[chosen]
        read = low < high
        output = step(slacks, max(level - 1, 0), level, len(chosen), read)
        least, most = intervals(circuit, low, high)
        fresh = np.flatnonzero((least == most) & ~np.asarray(known, dtype=bool))
        assert output == (1 - least[-1] if len(least) - 1 in fresh else gates.OPEN)
        assert sorted(slacks.literals[: len(fresh)]) == (2 * fresh + 1 - least[fresh]).tolist()
        assert (read == (low < high) & matrix[(least < most)[circuit.inputs :], : circuit.inputs].any(axis=0)).all()
        stack[level + 1 :] = [(low, high, least == most)]


@kernel
def both_ways(slacks, falls, fresh):
    fall = gates.load(falls, 0, 64)
    return gates._compressed(slacks, gates._listed(slacks, 0, 5, fresh, fall), 5, fresh, fall)


@pytest.mark.parametrize("share", [0, 0.1, 0.6, 1])
def test_literals_are_listed_alike_with_and_without_compression(share):
    rng = np.random.default_rng(0)
    slacks = gates.Slacks.of(random_circuit(rng), 1 << 30)._replace(literals=np.zeros(200, dtype=np.int32))
    falls, lanes = rng.integers(-300, 300, 64).astype(np.int16), np.flatnonzero(rng.random(64) < share)
    count = both_ways(slacks, falls, np.uint64(sum(1 << lane for lane in lanes.tolist())))
    assert slacks.literals[:count].tolist() == 2 * (2 * (5 + lanes) + (falls[lanes] < 0)).tolist()
