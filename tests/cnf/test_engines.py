"""The CNF and CP-SAT engines against brute force."""

import threading
from dataclasses import replace
from typing import get_args

import numpy as np
import onnxruntime
import pytest

import bnnverify
from bnnverify.api.task import Task
from bnnverify.encoders.boolean import boolean, spelt
from bnnverify.encoders.circuit import Builder
from bnnverify.encoders.cnf.plan import TECHNIQUES, plan
from bnnverify.encoders.constraints import constraints
from bnnverify.model.errors import LimitError
from bnnverify.model.queries import Backend, Encoding, Options, SatQuery
from bnnverify.solvers.outside.cnf import solve_cnf
from bnnverify.solvers.outside.cpsat import solve_cpsat
from bnnverify.solvers.runtime import pool
from bnnverify.solvers.runtime.limits import Limits
from tests import generate, reference
from tests.cnf.formulas import pigeons, random_clauses
from tests.shared import needs_shared, network_path


@generate.seeds(80)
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


def _ring(size):
    """No input has all its neighbouring pairs differ, round a ring of odd size; and one wide gate reads them all."""
    ring = np.eye(size) + np.roll(np.eye(size), 1, axis=1)
    first = {"weights": np.vstack([ring, -ring, np.ones(size)]).tolist(), "bias": [1] * (2 * size) + [0]}
    network = bnnverify.load({"layers": [first, {"weights": [[1] * (2 * size + 1)], "bias": [-2 * size]}]})
    return Task(network, SatQuery()).problem()


def test_a_formula_past_the_memory_limit_is_refused_with_its_size_and_auto_makes_it_fit():
    problem = _ring(1201)
    size = plan(constraints(problem.residual.circuit), "sequential").size
    limits = replace(Limits.start(Options(encoding="sequential")), memory=200 << 20)
    assert size.memory > limits.memory
    with pytest.raises(LimitError, match=f"{size.clauses:,} clauses .* 200 MiB"):
        solve_cnf(problem, limits)
    assert solve_cnf(problem, replace(limits, options=Options())).refuted


@pytest.mark.parametrize("solve", [solve_cnf, solve_cpsat])
def test_limits_leave_a_problem_undecided(solve, monkeypatch):
    hard, stop = Task(random_clauses(600), SatQuery()).problem(), threading.Event()
    assert not solve(hard, Limits.start(Options(timeout=0.5))).decided
    with monkeypatch.context() as patch:
        patch.setattr(pool, "INTERPRETER", 0)
        assert solve(hard, replace(Limits.start(), memory=25 << 20)).reason == "memory"
    threading.Timer(0.3, stop.set).start()
    assert not solve(hard, Limits.start(Options(timeout=3600)).until(stop)).decided
    assert solve(Task(pigeons(3, 2), SatQuery()).problem(), Limits.start()).refuted


def test_every_value_is_spelt_in_its_digits():
    for top in range(1, 40):
        builder = Builder(np.full(top + 1, top))
        builder.add_one([0], [1], 1)
        digits = boolean(builder.finish()).digits
        assert digits.dot(spelt(np.arange(top + 1), digits)).tolist() == list(range(top + 1))


@needs_shared
@pytest.mark.parametrize(("engine", "targets"), [("cnf", [1, 4, 8]), ("cpsat", range(10))])
def test_classes_of_a_real_network_replay_in_onnxruntime(engine, targets):
    path = network_path("sparse-mlp")
    network, session = bnnverify.load(path), onnxruntime.InferenceSession(path)
    for target in targets:
        witness = bnnverify.sat(network, range=(0, 1), levels=2, target=target, engine=engine, threads=1).witness
        image = np.array(witness.input, dtype=np.float32).reshape(1, 1, 28, 28)
        assert session.run(None, {session.get_inputs()[0].name: image})[0].argmax() == target
