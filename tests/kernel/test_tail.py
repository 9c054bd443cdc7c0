"""The packed tail against the steps that it was made from."""

from fractions import Fraction
from itertools import pairwise

import numpy as np

from bnnverify.encoders.comparisons import Signal, Tree, comparisons, truth
from bnnverify.encoders.integer_map import IntegerMap
from bnnverify.encoders.steps import Step, lower
from bnnverify.model.linear import Dense
from bnnverify.solvers.kernel import packing
from bnnverify.solvers.kernel.batch import BATCH, holding
from bnnverify.solvers.kernel.bits import pack, unpack
from bnnverify.solvers.kernel.packing import pack_gates, stage_gates, stages_of, tree_gates
from bnnverify.solvers.kernel.tail import entry_word, new_activations, propagate, put, set_word
from bnnverify.solvers.runtime.jit import kernel
from tests import generate


def walk(rng, width, length=40):
    """Signs that change by a few flips at a time, or by none."""
    flips = rng.random((length, width)) < rng.choice([0, 1 / width, 0.5], (length, 1))
    return np.where(np.logical_xor.accumulate(flips), 1, -1)


def expected(steps, tree, signs):
    for step in steps:
        signs = np.where(step.weights.apply(signs) >= step.cuts(), 1, -1)
        signs = step.pool.apply(signs) if step.pool else signs
    return truth(tree, signs)


@kernel
def verdicts(tail, state, inputs, results):
    for row in range(len(inputs)):
        for index in range(len(state.bits)):
            set_word(tail, state, index, inputs[row, index])
        changed = np.uint64(0)
        for index in range(tail.layers[0].words):
            word = entry_word(state, index)
            changed |= put(state, index, word, word)
        results[row] = propagate(tail, state, changed)


def computed(tail, signs):
    results = np.empty(len(signs), dtype=np.int64)
    verdicts(tail, new_activations(tail), pack(signs > 0), results)
    return results


def pack_tail(steps, tree, summed=True):
    return pack_gates([*stage_gates(steps), *tree_gates([tree], len(steps[-1].which))], summed)


def random_step(rng, inputs, outputs, values):
    weights = rng.choice(values, (outputs, inputs))
    thresholds = [Fraction(int(value), 2) for value in rng.integers(-6, 7, outputs)]
    return Step(IntegerMap(Dense(weights)), thresholds, np.arange(outputs))


@generate.seeds(400)
def test_any_network_and_goal(seed):
    problem = generate.problem(seed)
    last, tree = comparisons(problem.network, problem.goal)
    first, *rest = [*lower(problem.network).steps, last]
    signs = walk(np.random.default_rng(seed), len(first.which))
    tail = pack_gates([*stage_gates(stages_of([first, *rest])[1:]), *tree_gates([tree], len(last.which))])
    results = computed(tail, signs)
    right = results == expected(rest, tree, first.pool.apply(signs) if first.pool else signs)
    assert (right if tail.exact else right | (results == 0)).all()


@generate.seeds(100)
def test_widths_around_words_and_blocks(seed):
    rng = np.random.default_rng(seed)
    widths = rng.choice([1, 15, 16, 17, 33, 63, 64, 65, 128, 200, 300], rng.integers(2, 6)).tolist()
    kinds = [[-1, 1], [-1, 1], [-1, 0, 1], [-127, 127, 1], [-128, 128, 1], np.arange(-9, 10), [-(2**40), 2**40, 3]]
    steps = [random_step(rng, a, b, generate.pick(rng, kinds)) for a, b in pairwise(widths)]
    tree = Tree(True, (Signal(int(rng.integers(widths[-1])), True),))
    signs = walk(rng, widths[0])
    tail = pack_tail(steps, tree, summed=rng.random() < 0.7)
    assert tail.exact
    assert (computed(tail, signs) == expected(steps, tree, signs)).all()


@kernel
def batch_verdicts(tail, batch):
    return holding(tail, batch)


@generate.seeds(100)
def test_a_batch_of_inputs(seed):
    rng = np.random.default_rng(seed)
    widths = rng.choice([1, 15, 17, 33, 64, 65, 130], rng.integers(2, 5)).tolist()
    kinds = [[-1, 1], [-1, 1], [-1, 0, 1], np.arange(-9, 10), [-(2**40), 2**40, 3]]
    steps = [random_step(rng, a, b, generate.pick(rng, kinds)) for a, b in pairwise(widths)]
    tree = Tree(bool(seed % 2), tuple(Signal(int(at), bool(at % 2)) for at in rng.choice(widths[-1], 2)))
    signs, tail = rng.choice([-1, 1], (BATCH, widths[0])), pack_tail(steps, tree, summed=False)
    batch = np.zeros((tail.layers["words"].sum() + 1, BATCH), dtype=np.int64)
    batch[: tail.layers["words"][0]] = pack(signs > 0).view(np.int64).T
    results = unpack(np.array([batch_verdicts(tail, batch)], dtype=np.uint64), BATCH)
    assert (results == (expected(steps, tree, signs) > 0)).all()


def test_sums_at_the_edge_of_int16():
    for width in (32766, 32767, 32768):
        for threshold in (-width - 1, -width, width, width + 1):
            step = Step(IntegerMap(Dense(np.ones((1, width), dtype=np.int64))), [Fraction(threshold)], np.arange(1))
            tree, signs = Tree(True, (Signal(0, True),)), np.repeat([[1], [-1]], width, axis=1)
            assert (computed(pack_tail([step], tree), signs) == expected([step], tree, signs)).all()


def test_a_layer_past_the_limit_is_not_packed(monkeypatch):
    monkeypatch.setattr(packing, "MAX_WEIGHTS", 11)
    step = random_step(np.random.default_rng(0), 4, 3, [-1, 1])
    assert stage_gates([step]) is None


def test_bits_round_trip():
    flags = np.random.default_rng(0).random((3, 130)) < 0.5
    assert (unpack(pack(flags), 130) == flags).all()
