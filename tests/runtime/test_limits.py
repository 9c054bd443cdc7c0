"""The options `memory` and `proof`, and what keeps a query within its limits."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bnnverify
from benchmarks.limits import convolutions
from bnnverify.api import footprint
from bnnverify.api.sat import SatQuestion
from bnnverify.model.queries import QUERIES, LocalOptions
from bnnverify.solvers.runtime.memory import Shares
from tests.shared import ROOT

PIGEONS = ROOT / "examples/pigeons.cnf"


@pytest.mark.parametrize("memory", [-1, 0, 4, True, "much", float("nan"), float("inf"), [1 << 30], 10**30])
def test_a_memory_that_is_no_size_is_refused(memory):
    with pytest.raises(bnnverify.InputError, match=r"^memory: give at least 1 MiB"):
        bnnverify.sat(PIGEONS, memory=memory)


@pytest.mark.parametrize(("memory", "count"), [("4GB", 4 * 10**9), ("1GiB", 1 << 30), (4e9, 4 * 10**9)])
def test_memory_is_in_bytes_or_names_its_unit(memory, count):
    assert LocalOptions.parse({"memory": memory}).memory == count
    assert LocalOptions.parse({"memory": np.int64(count)}).memory == count


@pytest.mark.parametrize("proof", [5, True, "", "a\0b", ["proofs"]])
def test_a_proof_that_is_no_path_is_refused(proof):
    with pytest.raises(bnnverify.InputError, match=r"^proof: give the path"):
        bnnverify.sat(PIGEONS, proof=proof)


def test_no_query_that_http_takes_has_a_local_option():
    assert not any(LocalOptions.model_fields.keys() & query.model_fields.keys() for query in QUERIES.values())


@pytest.mark.parametrize("engine", ["cnf", "cpsat"])
def test_an_outside_solver_is_refused_a_circuit_of_gigabytes(engine):
    rng = np.random.default_rng(0)
    network, image = convolutions(rng, side=64), rng.integers(0, 256, (3, 64, 64)).astype(np.float32)
    with pytest.raises(bnnverify.LimitError, match="would take at least"):
        bnnverify.robustness(network, image, range=(0, 255), levels=256, radius=99, engine=engine, memory="1GiB")


def test_a_pass_over_a_large_network_is_left_behind_at_the_time_out(monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(footprint, "_LONG", 0)
    monkeypatch.setattr(SatQuestion, "answer", lambda *_: release.wait(60))
    result = bnnverify.sat(PIGEONS, timeout=0.01)
    release.set()
    assert (result.verdict, result.reason, result.engine) == ("unknown", "timeout", "auto")


def test_threads_are_cut_to_the_passes_that_fit():
    large = footprint.Footprint(768 << 20, 1.0)
    assert large.divide(2560 << 20, 64) == (1 << 30, 5)
    assert footprint.Footprint(1 << 20, 0.0).divide(1 << 30, 64) == (1 << 30, 64)
    with pytest.raises(bnnverify.LimitError, match="needs about 512 MiB"):
        large.divide(500 << 20, 1)


def test_problems_on_many_threads_never_hold_more_than_the_limit():
    shares, held, peaks = Shares(800, 8), [], []

    def work(wanted):
        with shares.take(1, wanted, lambda: False) as memory:
            held.append(memory)
            peaks.append(sum(held))
            time.sleep(0.002)
            held.remove(memory)
        return memory

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, [0, 250, 5000, 100] * 8)) == [100, 300, 800, 100] * 8
    assert max(peaks) == 800
    with shares.take(1, 800, lambda: False), shares.take(1, 0, lambda: True) as memory:
        assert memory == 0
