"""Time-outs, cancelling, fairness and crashes, with real solvers stuck in native code."""

from contextlib import suppress
from fractions import Fraction

import psutil
import pytest

from benchmarks.service import pigeonhole
from bnnverify.app.service.work.attempt import CRASHES
from tests.service.cases import ENDLESS, EXAMPLES, SMALL, file, gone, solve, solver_of, started, until

HARD = {
    "cnf": ENDLESS,
    "native": ENDLESS | {"engine": "native"},
    "cpsat": {"dimacs": pigeonhole(40), "engine": "cpsat"},
}


@pytest.mark.parametrize("engine", HARD)
def test_cancelling_frees_the_core(client, service, engine):
    solve(client, "sat", {"dimacs": pigeonhole(5), "engine": engine})
    path = started(client, HARD[engine])
    until(service.busy)
    assert client.post(f"{path}/cancel").json()["state"] == "cancelled"
    until(lambda: not service.busy(), 20)
    assert client.get(path).json()["result"] is None


def test_a_time_out_is_unknown(client, service):
    assert solve(client, "sat", ENDLESS | {"timeout": 0.5})["result"]["verdict"] == "unknown"
    until(lambda: not service.busy(), 20)


def test_a_solver_that_never_returns_is_killed_and_its_answer_is_unknown(client, service):
    path = started(client, ENDLESS | {"timeout": 3})
    solver = solver_of(service)
    family = [solver, *solver.children()]
    solver.suspend()
    result = client.get(f"{path}?wait=240").json()["result"]
    assert result["verdict"] == "unknown" and result["query"]["timeout"] == 3
    until(lambda: all(map(gone, family)))


def test_a_killed_minimum_keeps_its_bracket_and_witness(client, service):
    network, image = (file((EXAMPLES / name).read_bytes()) for name in ("dense-small.onnx", "digit.png"))
    body = {"network": network, "image": image, "range": [0, 1], "minimum": True, "tolerance": "1e-30", "timeout": 4}
    path = client.post("/robustness?wait=0", json=body).headers["Location"]
    bracket = until(lambda: (found := client.get(path).json()["progress"].get("radius", {})).get("upper") and found)
    for child in (children := service.process.children()):
        child.suspend()
    result = client.get(f"{path}?wait=240").json()["result"]
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.resume()
    assert result["verdict"] == "non_robust" and result["witness"]["label"] != result["label"]
    ends = bracket["lower"], result["radius"]["lower"], result["radius"]["upper"], bracket["upper"]
    assert list(map(Fraction, ends)) == sorted(map(Fraction, ends)) and result["seconds"] > 4


def test_a_short_job_passes_long_ones(client):
    paths = [started(client), client.post("/sat?wait=0", json=ENDLESS).headers["Location"]]
    assert solve(client, "occlusion", SMALL)["result"]["verdict"] == "non_robust"
    until(lambda: sorted(client.get(path).json()["state"] for path in paths) == ["queued", "running"])
    assert client.delete(paths[0]).status_code == 204
    until(lambda: client.get(paths[1]).json()["state"] == "running")


def test_results_can_be_read_while_a_data_set_runs_and_stay_after_a_cancel(client):
    network = client.post("/networks", content=(EXAMPLES / "dense-small.onnx").read_bytes()).json()["id"]
    image = file((EXAMPLES / "digit.png").read_bytes())
    body = {"network": network, "images": [image] * 500, "range": [0, 1], "size": [5, 5], "mode": "free"}
    path = client.post("/occlusion?wait=0", json=body | {"report": "positions", "timeout": 0.3}).headers["Location"]
    page = until(lambda: (page := client.get(f"{path}/results").json())["items"] and page)
    assert page["next"] == len(page["items"]) and page["items"][0]["index"] == 0
    assert client.delete(f"/networks/{network}").status_code == 409
    done = client.post(f"{path}/cancel").json()["progress"]["done"]
    page = client.get(f"{path}/results?limit=1000").json()
    assert len(page["items"]) == done < 500 and page["next"] is None


def test_a_job_that_keeps_crashing_its_solver_fails_with_the_cause(client, service):
    path = started(client)
    for _ in range(CRASHES):
        solver_of(service).kill()
    job = client.get(f"{path}?wait=240").json()
    assert job["state"] == "failed" and "signal 9" in job["error"]
    solve(client, "occlusion", SMALL)
