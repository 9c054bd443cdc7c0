import math

import numpy as np

from bnnverify.model.queries import Options
from bnnverify.solvers.enumeration import engine, enumerate_points, points
from bnnverify.solvers.enumeration.count import subtree_sizes
from bnnverify.solvers.limits import Limits
from tests import generate, reference


def enumerable(seed, **options):
    for attempt in range(100):
        problem = generate.open_problem(seed * 100 + attempt, **options)
        if points(problem) < math.inf:
            return problem
    raise AssertionError("no problem can be enumerated")


@generate.seeds(1000)
def test_agrees_with_brute_force(seed):
    problem = enumerable(seed)
    reference.check_answer(problem, enumerate_points(problem, Limits.start()))


@generate.seeds(100)
def test_parts_of_the_tree_together_decide_it(seed):
    problem = enumerable(seed)
    search = engine._searches(problem)
    answers = [engine.finish(search(part, 3), Limits.start(Options(threads=3)), "") for part in range(3)]
    reference.check_answer(problem, max(answers, key=lambda answer: answer.point is not None))


def test_counts_points_under_a_budget():
    top, pixel_of = np.array([1, 2, 3, 1]), np.array([0, 0, 4, 7])
    counts = subtree_sizes(top, pixel_of, 3)[0]
    assert np.allclose(counts, [1, 1 + 5 + 3 + 1, 10 + 15 + 5 + 3, 6 * 4 * 2])
