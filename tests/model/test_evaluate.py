import numpy as np

from bnnverify.model.chain import Layer, chain
from bnnverify.model.evaluate import evaluate, evaluate_batch
from bnnverify.model.goals import meets
from bnnverify.model.linear import Dense
from bnnverify.model.rationals import Rationals
from tests import generate, reference


@generate.seeds(500)
def test_scores_labels_and_goals_match_the_reference(seed):
    problem = generate.problem(seed)
    point = problem.region.base
    outcome = evaluate(problem.network, point)
    expected = reference.scores(problem.network, point.fractions())
    assert outcome.scores() == expected
    assert outcome.label == reference.label(expected)
    assert meets(problem.goal, outcome) == reference.meets(problem.network, problem.goal, point.fractions())


@generate.seeds(500)
def test_every_node_of_a_graph_matches_the_reference(seed):
    rng = np.random.default_rng(seed)
    network = generate.graph(rng)
    points = Rationals(rng.integers(-6, 7, (2, network.inputs)), generate.pick(rng, [1, 2, 6]))
    for outcome in evaluate_batch(network, points):
        expected = reference.values(network, points[outcome.point].fractions())
        assert outcome.label == reference.label(expected[-1])
        for place, values in enumerate(expected):
            neurons = np.flatnonzero(rng.random(len(values)) < 0.7)
            assert outcome.evaluation.exact(place, outcome.point, neurons).fractions() == [values[j] for j in neurons]


def test_cancellation_and_overflow_do_not_decide_a_sign():
    hidden = Layer(Dense(np.array([[1e308, 1e308, -1.0, -1e308, -1e308]])), np.ones(1), np.zeros(1))
    network = chain((5,), (hidden, Layer(Dense(np.ones((1, 1))), np.ones(1), np.zeros(1))))
    assert evaluate(network, Rationals.from_floats(np.array([3, 1, 5e-324, 1, 3]))).label == -1
    assert evaluate(network, Rationals.from_floats(np.array([3, 1, 0, 1, 3]))).label == 1
