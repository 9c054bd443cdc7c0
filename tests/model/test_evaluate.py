import numpy as np

from bnnverify.model.chain import Layer, chain
from bnnverify.model.evaluate import evaluate
from bnnverify.model.goals import meets
from bnnverify.model.linear import Dense
from bnnverify.model.rationals import Rationals
from tests import generate, reference


@generate.seeds(1000)
def test_scores_labels_and_goals_match_the_reference(seed):
    problem = generate.problem(seed)
    point = problem.region.base
    outcome = evaluate(problem.network, point)
    expected = reference.scores(problem.network, point.fractions())
    assert outcome.scores() == expected
    assert outcome.label == reference.label(expected)
    assert meets(problem.goal, outcome) == reference.meets(problem.network, problem.goal, point.fractions())


def test_cancellation_and_overflow_do_not_decide_a_sign():
    hidden = Layer(Dense(np.array([[1e308, 1e308, -1.0, -1e308, -1e308]])), np.ones(1), np.zeros(1))
    network = chain((5,), (hidden, Layer(Dense(np.ones((1, 1))), np.ones(1), np.zeros(1))))
    assert evaluate(network, Rationals.from_floats(np.array([3, 1, 5e-324, 1, 3]))).label == -1
    assert evaluate(network, Rationals.from_floats(np.array([3, 1, 0, 1, 3]))).label == 1
