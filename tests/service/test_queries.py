"""The service gives what the Python calls give."""

import gzip
import hashlib
import json
import os
import re
import subprocess

import numpy as np
import onnxruntime
import pytest

import bnnverify
from benchmarks.service import npy
from tests.service.cases import EXAMPLES, IMAGE, PAPER, SMALL, file, solve
from tests.shared import ROOT, SHARED, data_set, needs_shared, network_path

PROPERTY = "".join(f"(declare-const X_{i} Real)(assert (>= X_{i} -9))(assert (<= X_{i} 9))" for i in range(6))
PROPERTY += "".join(f"(declare-const Y_{i} Real)" for i in range(4)) + "(assert (>= Y_0 1))"


def timeless(result):
    return {name: value for name, value in result.items() if name != "seconds"}


def direct(result):
    return timeless(result.model_dump(mode="json"))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("sat", {"target": 0}),
        ("occlusion", {"image": IMAGE, "size": [2, 2], "report": "intervals", "color_range": ["-7/3", 0.1]}),
        ("robustness", {"image": IMAGE, "range": [-20, 20], "levels": 41, "minimum": True}),
        ("count", {"range": [-1, 1], "levels": 3}),
        ("count", {"image": IMAGE, "range": [-20, 20], "levels": 41, "norm": "l1", "radius": 3}),
        ("verify", {"property": PROPERTY}),
    ],
)
def test_a_result_is_that_of_the_python_call(client, kind, options):
    job = solve(client, kind, {"network": PAPER, **options})
    assert timeless(job["result"]) == direct(getattr(bnnverify, kind)(EXAMPLES / "paper.json", threads=1, **options))
    assert job["progress"] == {"done": 1, "total": 1} and job["verdicts"] == {job["result"]["verdict"]: 1}
    assert client.get(f"/jobs/{job['id']}").json() == job


def test_verify_takes_a_second_network_where_the_property_declares_one(client):
    other = PAPER | {"layers": [*PAPER["layers"][:-1], PAPER["layers"][-1] | {"bias": [0, 0, 0, 9]}]}
    text = "(vnnlib-version <2.0>)(assert (< Y[3] V[3]))" + "".join(
        f"(declare-network {name} (declare-input {given} real [6]) (declare-output {result} real [4]))"
        for name, given, result in ("fXY", "gUV")
    )
    text += "".join(f"(assert (<= -1 X[{at}] 1))(assert (== X[{at}] U[{at}]))" for at in range(6))
    for second, verdict in ((other, "sat"), (PAPER, "unsat")):
        job = solve(client, "verify", {"network": PAPER, "second": second, "property": text})
        assert job["result"]["verdict"] == verdict
    assert "two networks" in client.post("/verify", json={"network": PAPER, "property": text}).text


def test_compare_takes_a_second_network_which_is_held_like_the_first(client):
    other = PAPER | {"layers": [*PAPER["layers"][:-1], PAPER["layers"][-1] | {"bias": [0, 0, 0, 9]}]}
    second = client.post("/networks", json=other).json()["id"]
    result = solve(client, "compare", {"first": PAPER, "second": second, "range": [-9, 9]})["result"]
    assert timeless(result) == direct(bnnverify.compare(PAPER, other, range=(-9, 9), threads=1))
    assert result["verdict"] == "different"
    client.delete(f"/networks/{second}")
    assert client.post("/compare", json={"network": PAPER, "second": second, "range": [0, 1]}).status_code == 404
    assert client.post("/compare", json={"network": PAPER, "second": {}}).json()["detail"].startswith("second: ")


def test_fractions_in_an_image_stay_exact(client):
    result = solve(client, "occlusion", SMALL | {"image": [["1/3", 3], [13, 14], [15, 16]], "label": 1})["result"]
    assert result["witness"]["input_exact"][0] == "1/3"


def test_dimacs(client):
    assert solve(client, "sat", {"dimacs": "p cnf 2 2\n1 2 0\n-1 0\n"})["result"]["witness"]["assignment"] == [-1, 2]
    assert solve(client, "sat", {"dimacs": "p cnf 1 2\n1 0\n-1 0\n"})["result"]["verdict"] == "unsat"


def runtime_label(path, witness):
    session = onnxruntime.InferenceSession(path)
    (entry,) = session.get_inputs()
    return int(session.run(None, {entry.name: np.float32(witness["input"]).reshape(1, *entry.shape[1:])})[0].argmax())


def test_the_example_request_has_a_witness_even_with_curls_default_content_type(client):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = client.post("/occlusion?wait=240", content=(EXAMPLES / "occlusion.json").read_bytes(), headers=headers)
    result = reply.json()["result"]
    assert (
        runtime_label(EXAMPLES / "dense-small.onnx", result["witness"]) == result["witness"]["label"] != result["label"]
    )


@needs_shared
def test_the_exact_cases(client):
    for line in (SHARED / "cases/occlusion-exact.jsonl").read_text().splitlines():
        case = json.loads(line)
        result = solve(client, "occlusion", case["request"])["result"]
        assert {name: result.get(name) for name in case["result"]} == case["result"], case["name"]


@needs_shared
@pytest.mark.parametrize(("name", "high"), [("dense-wide", 1), ("sakai", 255)])
def test_occlusion_witnesses_replay_in_onnxruntime(client, name, high):
    network = client.post("/networks", content=network_path(name).read_bytes()).json()["id"]
    body = {"network": network, "images": npy(data_set("mnist")[0][:4]), "range": [0, high], "size": [9, 9]}
    results = client.get(f"/jobs/{solve(client, 'occlusion', body)['id']}/results").json()["items"]
    witnesses = [(result["witness"], result["label"]) for result in results if "witness" in result]
    assert witnesses
    for witness, label in witnesses:
        assert runtime_label(network_path(name), witness) == witness["label"] != label


@needs_shared
@pytest.mark.parametrize("engine", ["cnf", "cpsat"])
def test_sat_witnesses_replay_in_onnxruntime(client, engine):
    network = client.post("/networks", content=network_path("sparse-mlp").read_bytes()).json()["id"]
    for target in range(10)[: int(os.environ.get("BNNVERIFY_TEST_SCALE", 1))]:
        body = {"network": network, "range": [0, 1], "levels": 2, "target": target, "engine": engine, "timeout": 200}
        assert runtime_label(network_path("sparse-mlp"), solve(client, "sat", body)["result"]["witness"]) == target


def test_a_data_set_is_split_and_paged_in_order(client):
    images = np.random.default_rng(0).integers(-9, 9, (40, 3, 2)).astype(float)
    labels = [index % 4 for index in range(40)]
    body = {"network": PAPER, "images": images.tolist(), "labels": labels, "select": [3, 99], "size": [1, 1]}
    job = solve(client, "occlusion", body)
    found, offset = [], 0
    while offset is not None:
        page = client.get(f"/jobs/{job['id']}/results", params={"offset": offset, "limit": 10}).json()
        found, offset = found + page["items"], page["next"]
    expected = list(bnnverify.occlusion_each(EXAMPLES / "paper.json", images, labels, size=(1, 1), threads=1))[3:]
    assert list(map(timeless, found)) == list(map(direct, expected))
    assert job["result"] is None and job["progress"] == {"done": 37, "total": 37}
    assert job["verdicts"]["non_robust"] == sum(result.verdict == "non_robust" for result in expected)
    shown = client.get(f"/jobs/{job['id']}/input?offset=20").json()
    assert (shown["shape"], shown["channels_last"], shown["image"]) == ([3, 2, 1], False, images[23].ravel().tolist())
    assert client.get(f"/jobs/{job['id']}/input?offset=37").status_code == 404


def test_the_report_of_certify_is_that_of_the_python_call(client):
    images = np.random.default_rng(0).integers(-9, 9, (20, 3, 2)).astype(float)
    options = {"size": [1, [2, 1]], "range": [-9, 9], "threads": 1}
    job = solve(client, "certify", {"network": PAPER, "images": images.tolist(), **options})
    expected, path = bnnverify.certify(PAPER, images, **options), f"/jobs/{job['id']}/report"
    first, kept = (client.get(path).json() for _ in range(2))
    assert first == kept and timeless(first) == direct(expected) and first["rows"][0]["sticker"]
    assert client.get(path, params={"format": "csv"}).text == expected.csv()
    assert client.get(path, params={"format": "html"}).headers["Content-Type"].startswith("text/html")
    client.delete(f"/jobs/{job['id']}")
    other = f"/jobs/{solve(client, 'occlusion', SMALL)['id']}/report"
    assert [client.get(gone).status_code for gone in (path, other)] == [404, 404]


def test_a_job_serves_its_certificates_and_they_check(client):
    body = {"network": PAPER, "images": [IMAGE] * 2, "range": [-20, 20], "radius": "1/100", "certificate": True}
    job = f"/jobs/{solve(client, 'robustness', body)['id']}"
    first, second = (result["certificates"][0] for result in client.get(f"{job}/results").json()["items"])
    content = client.get(second).content
    checked = client.post("/check", content=content).json()
    assert first != second and checked["valid"] and checked == bnnverify.check(content)._asdict()
    assert client.post("/check", content=content[:50]).status_code == 422
    assert client.post("/count", json=body).json()["detail"].startswith("certificate: ")
    client.delete(job)
    assert client.get(first).status_code == 404


def test_a_network_is_stored_under_its_hash_until_it_is_deleted(client):
    data = gzip.compress(json.dumps(PAPER).encode())
    stored = client.post("/networks", content=data).json()
    path = f"/networks/{stored['id']}"
    assert stored["id"] == hashlib.sha256(data).hexdigest()
    assert client.post("/networks", content=data).json() == client.get(path).json() == stored
    for network in (stored["id"], file(data)):
        result = solve(client, "occlusion", SMALL | {"network": network})["result"]
        assert result["network_hash"] == stored["summary"]["digest"]
    assert [client.delete(path).status_code for _ in range(2)] == [204, 404]
    assert client.post("/occlusion", json=SMALL | {"network": stored["id"]}).status_code == 404  # Though it is cached.


def test_jobs_are_listed_newest_first_and_can_be_deleted(client):
    first, second = (solve(client, "occlusion", SMALL)["id"] for _ in range(2))
    page = client.get("/jobs?limit=1").json()
    assert page["items"][0]["id"] == second
    assert client.get(f"/jobs?limit=1&offset={page['next']}").json()["items"][0]["id"] == first
    assert client.post(f"/jobs/{first}/cancel").json()["state"] == "done"
    assert client.delete(f"/jobs/{first}").status_code == 204
    assert {client.get(f"/jobs/{first}{tail}").status_code for tail in ("", "/results", "/input")} == {404}


def test_an_idempotency_key_makes_one_job(client):
    def post(body):
        return client.post("/occlusion?wait=240", json=body, headers={"Idempotency-Key": "once"})

    job = post(SMALL).json()
    assert post(SMALL).json() == job
    assert post(SMALL | {"size": [1, 1]}).status_code == 409


def test_metrics_and_logs_tell_of_a_job(client, service):
    job = solve(client, "occlusion", SMALL)
    text = client.get("/metrics").text
    assert re.search(r'^bnnverify_results_total\{verdict="non_robust"\} [1-9]', text, re.MULTILINE)
    assert 'bnnverify_jobs{state="queued"}' in text and job["id"] not in text
    assert any(json.loads(line).get("job") == job["id"] for line in service.log.read_text().splitlines())


@pytest.mark.parametrize("page", ["README.md", "docs/http.md"])
def test_the_curl_commands_in_the_manual_run(service, page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    blocks = [block for block in blocks if "curl " in block]
    strict = 'curl() { command curl --fail-with-body --silent --noproxy "*" "$@"; }\n'
    script = strict + "".join(blocks).replace("localhost:8000", service.url)
    done = subprocess.run(["bash", "-e", "-o", "pipefail", "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0 and '"witness"' in done.stdout, done.stdout[-500:] + done.stderr


def test_a_table_with_labels_0_and_1(client):
    network = {"layers": [{"weights": [[0, 1]], "bias": [-1]}]}
    table = file(b"note,income,age,label\nx,0.5,30,0\n")
    options = {"names": ["age", "income"], "range": [[18, 90], [0, 4]], "levels": [73, "real"], "unit": [0, 1]}
    result = solve(client, "robustness", {"network": network, "image": table, "radius": 1} | options)["result"]
    assert (result["label"], result["predicted"], list(result["witness"]["changes"])) == (-1, -1, ["income"])
