"""The packed tail against the steps that it was made from."""

from fractions import Fraction
from itertools import pairwise

import numpy as np

from bnnverify.encoders.binary_chain import binary_chain, first_step
from bnnverify.encoders.comparisons import goal_steps
from bnnverify.encoders.graph import Step
from bnnverify.encoders.integer_map import IntegerMap
from bnnverify.model.linear import Dense
from bnnverify.model.pool import Pool
from bnnverify.solvers.kernel import packing
from bnnverify.solvers.kernel.batch import BATCH, holding
from bnnverify.solvers.kernel.bits import pack, unpack
from bnnverify.solvers.kernel.packing import pack_gates, stage_gates
from bnnverify.solvers.kernel.tail import entry_word, new_activations, propagate, put, set_word
from bnnverify.solvers.runtime.jit import kernel
from tests import generate


def walk(rng, width, length=40):
    """Signs that change by a few flips at a time, or by none."""
    flips = rng.random((length, width)) < rng.choice([0, 1 / width, 0.5], (length, 1))
    return np.where(np.logical_xor.accumulate(flips), 1, -1)


def expected(stages, signs):
    bits = (signs > 0).astype(np.int64)
    for stage in stages:
        bits = stage.apply(bits) if isinstance(stage, Pool) else (stage.weights.apply(bits) >= stage.cuts()) * 1
    return 2 * bits[:, 0] - 1


@kernel
def verdicts(tail, state, inputs, results):
    for row in range(len(inputs)):
        for index in range(len(state.bits)):
            set_word(tail, state, index, inputs[row, index])
        changed = np.uint64(0)
        for index in range(tail.layers[0].words):
            low, high = entry_word(state, index)
            changed |= put(state, index, low, high)
        results[row] = propagate(tail, state, changed)


def computed(tail, signs):
    results = np.empty(len(signs), dtype=np.int64)
    verdicts(tail, new_activations(tail), pack(signs > 0), results)
    return results


def pack_tail(steps, summed=True):
    return pack_gates(stage_gates(steps), summed)


def step_of(weights, thresholds):
    return Step.binary(0, "levels", IntegerMap(Dense(weights)), thresholds)


def random_step(rng, inputs, outputs, values):
    weights = rng.choice(values, (outputs, inputs))
    return step_of(weights, [Fraction(2 * int(total) + int(rng.integers(-6, 7)), 4) for total in weights.sum(axis=1)])


def passing(inputs, neuron):
    return step_of(np.eye(inputs, dtype=np.int64)[[neuron]], [Fraction(1)])


@generate.seeds(400)
def test_any_network_and_goal(seed):
    problem = generate.problem(seed)
    network, goal = problem.network, problem.goal
    if (chain := binary_chain(network)) is None:
        return
    formula = goal.formula(network.scores) if hasattr(goal, "formula") else goal
    stages = [*chain.stages[1:], *goal_steps(chain.head, [formula], 1)]
    signs, tail = walk(np.random.default_rng(seed), first_step(network).size), pack_tail(stages)
    results = computed(tail, signs)
    right = results == expected(stages, signs)
    assert (right if tail.exact else right | (results == 0)).all()


@generate.seeds(100)
def test_widths_around_words_and_blocks(seed):
    rng = np.random.default_rng(seed)
    widths = rng.choice([1, 15, 16, 17, 33, 63, 64, 65, 128, 200, 300], rng.integers(2, 6)).tolist()
    kinds = [[-1, 1], [-1, 1], [-1, 0, 1], [-127, 127, 1], [-128, 128, 1], np.arange(-9, 10), [-(2**40), 2**40, 3]]
    steps = [random_step(rng, a, b, generate.pick(rng, kinds)) for a, b in pairwise(widths)]
    steps.append(passing(widths[-1], rng.integers(widths[-1])))
    signs = walk(rng, widths[0])
    tail = pack_tail(steps, summed=rng.random() < 0.7)
    assert tail.exact
    assert (computed(tail, signs) == expected(steps, signs)).all()


@kernel
def batch_verdicts(tail, batch):
    return holding(tail, batch)


@generate.seeds(100)
def test_a_batch_of_inputs(seed):
    rng = np.random.default_rng(seed)
    widths = rng.choice([1, 15, 17, 33, 64, 65, 130], rng.integers(2, 5)).tolist()
    kinds = [[-1, 1], [-1, 1], [-1, 0, 1], np.arange(-9, 10), [-(2**40), 2**40, 3]]
    steps = [random_step(rng, a, b, generate.pick(rng, kinds)) for a, b in pairwise(widths)]
    steps.append(random_step(rng, widths[-1], 1, [-1, 0, 0, 1]))
    signs, tail = rng.choice([-1, 1], (BATCH, widths[0])), pack_tail(steps, summed=False)
    batch = np.zeros((tail.layers["words"].sum() + 1, BATCH), dtype=np.int64)
    batch[: tail.layers["words"][0]] = pack(signs > 0).view(np.int64).T
    results = unpack(np.array([batch_verdicts(tail, batch)], dtype=np.uint64), BATCH)
    assert (results == (expected(steps, signs) > 0)).all()


def test_sums_at_the_edge_of_int16():
    for width in (32766, 32767, 32768):
        for threshold in (-1, 0, width, width + 1):
            steps = [step_of(np.ones((1, width), dtype=np.int64), [Fraction(threshold)]), passing(1, 0)]
            signs = np.repeat([[1], [-1]], width, axis=1)
            assert (computed(pack_tail(steps), signs) == expected(steps, signs)).all()


def test_a_layer_past_the_limit_is_not_packed(monkeypatch):
    monkeypatch.setattr(packing, "MAX_WEIGHTS", 11)
    step = random_step(np.random.default_rng(0), 4, 3, [-1, 1])
    assert stage_gates([step]) is None


def test_bits_round_trip():
    flags = np.random.default_rng(0).random((3, 130)) < 0.5
    assert (unpack(pack(flags), 130) == flags).all()
