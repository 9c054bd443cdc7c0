"""Every engine of the table on random graphs with every kind of node, against brute force."""

import numpy as np

from bnnverify.model.rationals import Rationals
from bnnverify.solvers.portfolio.schedule import decide
from bnnverify.solvers.portfolio.shape import Shape
from bnnverify.solvers.portfolio.table import ENGINES
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.runtime.search import bounded, finish
from tests import generate, reference

# These two are complete on any circuit, but the others may give up, or never end.
COMPLETE = {"cdcl", "splitting"}


def answers(problem, seed):
    """Each engine's answer. The outside solvers take turns, as they cost the most."""
    shape, limits = Shape(problem), Limits.start()
    for name, engine in ENGINES.items():
        left_out = engine.outside and seed % 8 != ("cnf", "cpsat").index(name)
        if left_out or shape.traits not in engine.accepts or (engine.circuit and shape.weights > 30_000):
            continue
        turn = engine.turn(shape)
        if name in COMPLETE or engine.outside or turn.share or turn.alone is not None:
            seconds = 5 if name in COMPLETE and not problem.variables.real else 0.005
            yield name, finish(bounded(engine.start(problem, limits), seconds), limits, name)


@generate.seeds(70)
def test_on_grids(seed):
    problem = generate.open_problem(seed, graph=True, width=4)
    satisfiable = reference.satisfiable(problem.network, problem.region, problem.goal)
    reference.check_answer(problem, decide(problem, Limits.start()), lambda *_: satisfiable)
    for name, answer in answers(problem, seed):
        if answer.decided or name in COMPLETE:
            reference.check_answer(problem, answer, lambda *_: satisfiable)


@generate.seeds(60)
def test_over_the_reals(seed):
    """No engine refutes what another finds a point of, or what has one on a grid."""
    problem = generate.open_problem(seed, real=True, graph=True, width=4)
    found = [answer for _, answer in answers(problem, seed) if answer.decided]
    samples = np.random.default_rng(seed).integers(0, 7, (12, len(problem.variables.top)))
    points = filter(problem.region.contains, (problem.variables.point(Rationals(values, 6)) for values in samples))
    satisfiable = any(answer.point is not None for answer in found) or any(
        reference.meets(problem.network, problem.goal, point.fractions()) for point in points
    )
    for answer in found:
        reference.check_answer(problem, answer, lambda *_: satisfiable)
