"""The exact simplex, and the certificates of the one in floats, against Fourier–Motzkin elimination."""

import numpy as np

from bnnverify.model.rationals import Rationals
from bnnverify.model.rows import Rows
from bnnverify.solvers.real.exact import decide_exactly
from bnnverify.solvers.real.simplex import FEASIBLE, REFUTED, Program, load, solve
from bnnverify.solvers.real.system import System
from bnnverify.solvers.runtime.limits import Limits
from tests import generate, real_reference


def draw(seed):
    """Small whole weights, so that there are many ties, and thresholds that may miss a tie by 10⁻³⁰."""
    rng = np.random.default_rng(seed)
    matrix = rng.integers(-2, 3, (rng.integers(1, 7), rng.integers(1, 4)))
    nudges = rng.integers(-1, 2, len(matrix)).astype(object) * (seed % 2)
    thresholds = Rationals(rng.integers(-2, 3, len(matrix)).astype(object) * 10**30 + nudges, 2 * 10**30)
    system = System(Rows.from_dense(matrix), thresholds, np.ones(matrix.shape[1], dtype=np.int64), False)
    return rng, system, 2 * np.arange(len(matrix)) + rng.integers(0, 2, len(matrix))


def constraints(system, literals):
    matrix = system.rows.to_dense(len(system.top)).tolist()
    forms = [([*matrix[literal // 2], -system.thresholds.fraction(literal // 2)], literal % 2) for literal in literals]
    return [([-term for term in terms] if odd else terms, odd) for terms, odd in forms]


def feasible(system, literals):
    return real_reference.feasible(constraints(system, literals) + real_reference.cube(len(system.top)))


@generate.seeds(1000)
def test_the_exact_simplex_gives_a_point_or_a_conflict(seed):
    rng, system, literals = draw(seed)
    guess = Rationals(rng.integers(0, 5, len(system.top)), 4)
    point, core = decide_exactly(*system.inequalities(literals), literals % 2 == 1, guess, Limits.start())
    if point is None:
        assert not feasible(system, literals[core])
        return
    for terms, strict in constraints(system, literals) + real_reference.cube(len(system.top)):
        value = sum(term * x for term, x in zip(terms, [*point.fractions(), 1], strict=True))
        assert value > 0 if strict else value >= 0


@generate.seeds(1000)
def test_the_float_simplex_refutes_only_true_conflicts(seed):
    _, system, literals = draw(seed)
    program = Program.allocate(len(literals), len(system.top))
    program.literals[:] = literals
    load(program, system.planes, len(literals), 0.0)
    status = solve(program, system.planes, 1 << 30)
    assert status in (FEASIBLE, REFUTED)
    if status == FEASIBLE:
        assert system.planes.shortfalls(literals, program.point()).max() < 1e-9
    while status == REFUTED:
        assert not feasible(system, program.core())
        program.skip()
        status = solve(program, system.planes, 1 << 30)
