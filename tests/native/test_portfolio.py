"""The portfolio: right on all kinds of problem, reproducible, and within its limits."""

import itertools
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from threading import Event

import numpy as np
import pytest

from bnnverify.encoders.problem import Problem
from bnnverify.encoders.reduction import network_from_cnf
from bnnverify.model.chain import Layer, chain
from bnnverify.model.cnf import Cnf
from bnnverify.model.errors import EngineError, LimitError
from bnnverify.model.evaluate import evaluate
from bnnverify.model.goals import ClassGoal, meets
from bnnverify.model.linear import Dense
from bnnverify.model.queries import Options
from bnnverify.model.rationals import Rationals
from bnnverify.model.region import Budget, Region
from bnnverify.solvers import portfolio
from bnnverify.solvers.enumeration import enumerate_points, table
from bnnverify.solvers.outside.cnf import solve_cnf
from bnnverify.solvers.outside.cpsat import solve_cpsat
from bnnverify.solvers.portfolio import schedule
from bnnverify.solvers.portfolio import table as rows
from bnnverify.solvers.portfolio.engine import Turn
from bnnverify.solvers.portfolio.schedule import decide
from bnnverify.solvers.portfolio.table import ENGINES
from bnnverify.solvers.runtime import clock
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.runtime.search import bounded, finish, interleaved, race
from tests import certified, generate, real_reference, reference


def limits(**options):
    return Limits.start(Options(**options))


def mid_size(seed, inputs=30, width=14, density=0.3):
    """Bits, a few levels or an L0 budget, on a ternary network whose label can only just be overtaken."""
    rng = np.random.default_rng(seed)
    sizes = [inputs, width, 2 * width, 3]
    layers = []
    for given, count in itertools.pairwise(sizes):
        weights = rng.choice([-1.0, 1.0], (count, given)) * (rng.random((count, given)) < density)
        layers.append(Layer(Dense(weights), np.ones(1), rng.integers(-2, 3, count) + 0.5))
    scores = layers[-1].linear.weights
    layers[-1].shift[:] = [np.abs(scores[0] - scores[1:]).sum(axis=1).max() - rng.integers(1, 12), 0, 0]
    high = Rationals(np.ones(inputs, dtype=np.int64))
    region = Region.box(-high, high, Rationals(np.full(inputs, 2), generate.pick(rng, [1, 1, 3])))
    if rng.random() < 0.3:
        region = replace(region, budget=Budget(3, np.arange(inputs)))
    return Problem(chain((inputs,), tuple(layers)), region, ClassGoal(0, False))


@generate.seeds(200)
def test_agrees_with_brute_force(seed):
    problem = generate.problem(seed) if seed % 4 == 0 else generate.open_problem(seed)
    reference.check_answer(problem, decide(problem, limits(engine="native")))


@generate.seeds(150)
def test_agrees_with_brute_force_without_the_truth_table(seed):
    problem = generate.unread_problem(seed) if seed % 20 == 0 else generate.open_problem(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "_MOST", 0)
        reference.check_answer(problem, decide(problem, limits(threads=1 + seed % 3)))


@generate.seeds(60)
def test_agrees_with_exact_elimination_over_the_reals(seed):
    problem = generate.open_problem(seed, real=True)
    real_reference.check_answer(problem, decide(problem, limits(threads=1 + seed % 2)))


@generate.seeds(20)
def test_a_fine_grid_in_three_variables_agrees_with_enumeration(seed):
    problem = mid_size(seed, inputs=3, density=0.7)
    problem.region = Region.box(problem.region.low, problem.region.high, Rationals(np.ones(3, dtype=np.int64), 16))
    if not problem.settled:
        first, second = decide(problem, limits()), enumerate_points(problem, limits())
        assert first.decided and second.decided
        assert certified.answer(problem, first).refuted == second.refuted


def test_engines_agree_on_mid_size_problems():
    verdicts = []
    for problem in map(mid_size, range(40)):
        if not problem.settled:
            answers = [solve(problem, limits()) for solve in (ENGINES["cdcl"].solve, solve_cnf, solve_cpsat, decide)]
            assert all(answer.decided for answer in answers)
            assert len({answer.refuted for answer in answers}) == 1
            for point in (answer.point for answer in answers if not answer.refuted):
                assert problem.region.contains(point)
                assert meets(problem.goal, evaluate(problem.network, point))
            verdicts.append(certified.answer(problem, answers[0]).refuted)
    assert 5 < sum(verdicts) < len(verdicts) - 5


@pytest.mark.parametrize("threads", [2, 5])
def test_threads_and_child_processes_give_the_same_verdicts(threads, monkeypatch):
    problems = [mid_size(seed, inputs=60) for seed in range(8)]
    expected = [certified.answer(problem, decide(problem, limits())) for problem in problems]
    for name in ("_ONE_THREAD", "_NO_CHILD"):
        monkeypatch.setattr(schedule, name, 0)
    for name in ("_THIN_LEAD", "_ENUMERABLE"):
        monkeypatch.setattr(rows, name, 0)
    answers = [decide(problem, limits(threads=threads)) for problem in problems]
    assert all(answer.decided for answer in answers + expected)
    assert [answer.refuted for answer in answers] == [answer.refuted for answer in expected]


@generate.seeds(30)
def test_one_thread_and_one_seed_give_one_answer(seed):
    first, second = (decide(mid_size(seed), limits(seed=7)) for _ in range(2))
    certified.answer(mid_size(seed), second)
    assert (first.engine, first.refuted) == (second.engine, second.refuted)
    assert first.refuted or first.point.fractions() == second.point.fractions()


def hard():
    """Far too wide to refute, and with too large a head start to break."""
    rng = np.random.default_rng(0)
    hidden = Layer(Dense(rng.choice([-1.0, 1.0], (300, 100))), np.ones(1), np.zeros(1))
    score = Layer(Dense(np.ones((1, 300))), np.ones(1), np.array([-280.0]))
    ones = Rationals(np.ones(100, dtype=np.int64))
    return Problem(chain((100,), (hidden, score)), Region.box(-ones, ones, ones + ones), ClassGoal(1, True))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("memory", [1 << 10, 1 << 30])
def test_a_time_out_leaves_it_undecided(threads, memory):
    problem = hard()
    answer = decide(problem, replace(limits(timeout=0.15, threads=threads), memory=memory))
    assert answer == Answer("auto", reason="timeout" if memory > 1 << 10 else "memory")
    assert memory > 1 << 10 or "residual" not in vars(problem)


def test_without_an_engine_that_proves_the_reason_is_incomplete(monkeypatch):
    monkeypatch.setattr(schedule, "ENGINES", {"falsifier": ENGINES["falsifier"]})
    problem = hard()
    assert problem.settled == 0 and schedule.Shape(problem).weights
    assert decide(problem, limits(timeout=0.3)) == Answer("auto", reason="incomplete")


@pytest.mark.parametrize("engine", ["cnf", "cpsat"])
def test_a_named_engine_that_cannot_fit_is_refused_before_the_circuit_is_built(engine):
    problem = hard()
    with pytest.raises(LimitError, match=f"{engine} would take at least"):
        decide(problem, replace(limits(engine=engine), memory=1 << 20))
    assert "residual" not in vars(problem)


def test_many_threads_leave_an_outside_solver_its_memory(monkeypatch):
    idle = replace(ENGINES["falsifier"], search="portfolio.idle")
    monkeypatch.setattr(portfolio, "idle", lambda *_: (time.sleep(0.05) or 0.05 for _ in itertools.count()), False)
    outside = replace(ENGINES["cpsat"], turn=lambda shape: Turn(1))
    monkeypatch.setattr(schedule, "ENGINES", {"idle": idle, "outside": outside})
    monkeypatch.setattr(schedule, "_NO_CHILD", 0)
    answer = decide(formula_problem(), limits(threads=64))
    assert answer.engine == "cpsat" and answer.decided


def test_the_winner_of_a_race_ends_the_limits_of_a_search_that_blocks(monkeypatch):
    ended = []

    def blocking(problem, limits):
        yield 1.0
        while not limits.expired():
            time.sleep(0.001)
        ended.append(limits.deadline > clock.now())
        return Answer("blocking")

    def winning(problem, limits):
        yield 1.0
        time.sleep(0.05)
        return Answer("winning", refuted=True)

    monkeypatch.setattr(schedule, "ENGINES", {})
    monkeypatch.setattr(schedule, "_ONE_THREAD", 2)
    for search in (blocking, winning):
        monkeypatch.setattr(portfolio, search.__name__, search, False)
        row = replace(ENGINES["cdcl"], search=f"portfolio.{search.__name__}", turn=lambda shape: Turn(1))
        schedule.ENGINES[search.__name__] = row
    assert decide(hard(), limits(threads=2, timeout=20)).engine == "winning"
    assert ended == [True]


def formula_problem():
    rng = np.random.default_rng(1)
    network = network_from_cnf(Cnf.of((rng.integers(1, 41, (120, 3)) * rng.choice([-1, 1], (120, 3))).tolist()))
    ones = Rationals(np.ones(network.inputs, dtype=np.int64))
    return Problem(network, Region.box(-ones, ones, ones + ones), ClassGoal(1, True))


def formula(engine):
    return decide(formula_problem(), limits(engine=engine))


def test_only_auto_sends_a_formula_to_the_cnf_engine():
    assert formula("auto").engine == "cnf"
    assert formula("native").engine in ("cdcl", "falsifier")


def test_formulas_and_tiny_problems_need_no_numba():
    script = (
        f"import runpy, sys; names = runpy.run_path({__file__!r}); assert names['formula']('auto').decided;"
        "assert names['decide'](names['mid_size'](3, 4, 4, 1), names['limits']()).engine == 'enumeration';"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize("engine", ["cnf", "cpsat"])
def test_formula_engines_never_get_real_inputs(engine):
    with pytest.raises(AssertionError, match="real inputs"):
        decide(generate.open_problem(0, real=True), limits(engine=engine))


def ticking(log, name, count, answer):
    for _ in range(count):
        log.append(name)
        yield 1.0
    return answer


def test_searches_take_turns_by_their_shares_and_can_be_resumed():
    log = []
    both = interleaved([(ticking(log, "a", 9, Answer("a", refuted=True)), 3), (ticking(log, "b", 2, Answer("b")), 1)])
    assert not finish(bounded(both, 4), limits(), "none").decided
    assert "".join(log) == "abaa"
    assert finish(both, limits(), "none") == Answer("a", refuted=True)


def test_a_failing_engine_stops_the_race():
    def failing():
        yield 0.0
        raise EngineError("broken")

    stop = Event()
    with pytest.raises(EngineError):
        race([(0.0 for _ in itertools.count()), failing()], limits(), stop)
    assert stop.is_set()
