"""No accepted job is lost, or gets a wrong verdict, while processes are killed at random."""

import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import product

import httpx
import numpy as np
import psutil
import pytest

import bnnverify
from benchmarks.servers import Process, pgbouncer
from benchmarks.service import pigeonhole
from tests.service.cases import ENDLESS, EXAMPLES, PAPER, SMALL, gone, solve, solver_of, started, until

JOBS = 40 * int(os.environ.get("BNNVERIFY_TEST_SCALE", 1))
ASSIGNMENTS = np.array(list(product([-1, 1], repeat=8)))


def case(dice):
    """A route, a body, and the verdicts that it must get: short jobs, long ones and data sets."""
    if (roll := dice.random()) < 0.05:
        return "sat", {"dimacs": pigeonhole(7), "engine": "cnf", "backend": "minisat22"}, ["unsat"]
    if roll < 0.15:
        images = np.random.default_rng(dice.getrandbits(32)).integers(-9, 9, (9, 3, 2)).astype(float)
        results = bnnverify.occlusion_each(EXAMPLES / "paper.json", images, size=(1, 1), range=(-9, 9))
        body = {"network": PAPER, "images": images.tolist(), "size": [1, 1], "range": [-9, 9]}
        return "occlusion", body, [result.verdict for result in results]
    clauses = np.array([[dice.choice([-v, v]) for v in dice.sample(range(1, 9), 3)] for _ in range(40)])
    satisfiable = (ASSIGNMENTS[:, abs(clauses) - 1] == np.sign(clauses)).any(axis=2).all(axis=1).any()
    text = "p cnf 8 40\n" + "".join("{} {} {} 0\n".format(*clause) for clause in clauses)
    return "sat", {"dimacs": text, "engine": "cnf"}, ["sat" if satisfiable else "unsat"]


@pytest.mark.parametrize("store", ["sqlite", "postgresql"])
def test_every_accepted_job_ends_with_the_right_verdict(store, request, tmp_path):
    dice = random.Random(store)
    cluster = request.getfixturevalue("cluster") if store == "postgresql" else None
    settings = {"database_url": cluster and cluster.new_database(), "threads": 1, "lease": 2}
    faults = ["api", "child", "child", *(["frozen worker", "database"] if cluster else ["worker"])]
    plan = dict(zip(dice.sample(range(2, JOBS, JOBS // 10), len(faults)), faults, strict=True))
    expected, victims = {}, []
    with ExitStack() as stack:
        api = stack.enter_context(Process("serve", tmp_path, **settings))
        workers = [stack.enter_context(Process("worker", tmp_path, **settings))]
        client = api.client()

        def strike(fault):
            if fault == "api":  # In the middle of a request.
                victims.extend(api.family())
                threading.Timer(dice.random() / 100, os.kill, [api.process.pid, signal.SIGKILL]).start()
            elif fault == "child":  # A solver, its own child, or a reader.
                with suppress(psutil.Error):
                    dice.choice(api.family()[1:] + workers[-1].family()[1:]).kill()
            elif fault == "database":
                cluster.control("restart")
            else:
                victims.extend(workers[-1].family())
                stack.callback(workers[-1].kill)
                # A process that is frozen while it writes would keep SQLite's one lock, so that has a dead one.
                workers[-1].process.suspend() if fault == "frozen worker" else workers[-1].kill()
                workers.append(stack.enter_context(Process("worker", tmp_path, **settings)))

        def attempt(method, path, **options):
            with suppress(httpx.TransportError):
                if (reply := client.request(method, path, **options)).status_code != 503:
                    return reply.raise_for_status().json()
            if api.process.poll() is not None:
                api.start()
            return None

        def send(method, path, **options):
            return until(lambda: attempt(method, path, **options))

        for number in range(JOBS):
            kind, body, verdicts = case(dice)
            if number in plan:
                strike(plan[number])
            job = send(
                "POST", f"/{kind}?wait={dice.choice([0, 0.03])}", json=body, headers={"Idempotency-Key": str(number)}
            )
            expected[job["id"]] = verdicts

        for job, verdicts in expected.items():
            ended = send("GET", f"/jobs/{job}?wait=200")
            assert ended["state"] == "done", ended
            assert [result["verdict"] for result in send("GET", f"/jobs/{job}/results")["items"]] == verdicts
        assert len(send("GET", "/jobs?limit=1000")["items"]) == JOBS
    until(lambda: all(map(gone, victims)))
    assert "not-for-logs" not in api.log.read_text() + workers[0].log.read_text()


def test_a_trial_that_ends_while_the_database_is_away_is_queued_later(cluster, tmp_path):
    """A trial lasts two seconds. A stalled machine may miss those, so the test does not insist on seeing them."""
    with Process("serve", tmp_path, database_url=cluster.new_database(), threads=1) as api:
        started(client := api.client())
        job = client.post("/sat?wait=0", json=ENDLESS).json()["id"]

        def state():
            return client.get(f"/jobs/{job}").json().get("state")

        with suppress(AssertionError):
            until(lambda: state() == "running", 10)
        cluster.control("stop")
        with suppress(AssertionError):
            until(lambda: f"Job {job}: the database is unavailable" in api.log.read_text(), 10)
        cluster.control("start")
        assert until(lambda: {state()} - {"running", None}) == {"queued"}
        api.kill()  # DBOS would first wait out its pauses between tries.


def test_another_worker_takes_over_from_one_that_never_returns(cluster, tmp_path):
    settings = {"database_url": cluster.new_database(), "threads": 1, "lease": 2}
    with Process("serve", tmp_path, worker=False, **settings) as api, Process("worker", tmp_path, **settings) as first:
        path = started(client := api.client())
        solver_of(first)
        first.process.suspend()
        try:
            with Process("worker", tmp_path, **settings) as second:
                solver_of(second)
                first.process.resume()
                client.post(f"{path}/cancel")
                until(lambda: not first.busy() and not second.busy())
        finally:
            first.process.resume()
        assert first.stop() == 0


@pytest.mark.skipif(not pgbouncer(), reason="PgBouncer is not installed")
def test_a_pooler_in_transaction_mode(cluster, tmp_path):
    with cluster.pooler(cluster.new_database()) as url, Process("serve", tmp_path, database_url=url, threads=1) as api:
        with ThreadPoolExecutor(4) as threads, api.client() as client:
            jobs = list(threads.map(lambda _: solve(client, "occlusion", SMALL), range(16)))
        assert [job["verdicts"] for job in jobs] == [{"non_robust": 1}] * 16
        assert "prepared statement" not in api.log.read_text()
