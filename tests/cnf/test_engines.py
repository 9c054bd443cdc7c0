"""The CNF and CP-SAT engines against brute force."""

from typing import get_args

import pytest

from bnnverify.encoders.cnf.plan import TECHNIQUES
from bnnverify.model.queries import Backend, Encoding, Options
from bnnverify.solvers.cnf import solve_cnf
from bnnverify.solvers.cpsat import solve_cpsat
from bnnverify.solvers.limits import Limits
from tests import generate, reference


@generate.seeds(300)
def test_every_encoding_and_cpsat_agree_with_brute_force(seed):
    problem = generate.open_problem(seed)
    answers = [solve_cnf(problem, Limits.start(Options(encoding=encoding))) for encoding in get_args(Encoding)]
    answers.append(solve_cpsat(problem, Limits.start()))
    assert len({answer.refuted for answer in answers}) == 1
    for answer in answers[-1:] if answers[0].refuted else answers:
        reference.check_answer(problem, answer)


@pytest.mark.parametrize("backend", get_args(Backend))
@generate.seeds(25)
def test_every_backend_agrees_with_brute_force(backend, seed):
    problem = generate.problem(seed) if seed % 5 == 0 else generate.open_problem(seed)
    reference.check_answer(problem, solve_cnf(problem, Limits.start(Options(backend=backend, seed=seed % 3))))


def test_the_options_name_every_technique():
    assert set(get_args(Encoding)) == {"auto", *TECHNIQUES}
