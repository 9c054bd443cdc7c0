"""Bad input and unwelcome callers get a 4xx that names the cause, and no job."""

import gzip
import json

import onnx
import pytest

import bnnverify
from benchmarks.servers import Process
from tests.service.cases import ENDLESS, EXAMPLES, IMAGE, SMALL, file, solve

NETWORK = (EXAMPLES / "dense-small.onnx").read_bytes()


def refusal(client, status, method, path, **request):
    newest = client.get("/jobs?limit=1").json()["items"]
    reply = client.request(method, path, **request)
    assert reply.status_code == status, reply.text
    assert [job["id"] for job in client.get("/jobs?limit=1").json()["items"]] == [job["id"] for job in newest]
    return reply.json()["detail"]


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"size": [4, 4]}, 422, "size: a 4×4 window is larger"),
        ({"colour": 1}, 422, "colour: unknown field"),
        ({"proof": "/tmp"}, 422, "proof: unknown field"),
        ({"timeout": 601}, 422, "timeout: this service allows at most 600"),
        ({"image": [[1, 2], [3]]}, 422, "image: entry [1] has 1 values"),
        ({"image": [[1, 2], [3, 4], [5, float("nan")]]}, 422, "image: entry [2][1] is NaN"),
        ({"image": [1, 2]}, 422, "image: shape [2] does not fit"),
        ({"image": {"base64": "?"}}, 422, "image: base64"),
        ({"image": "digit.png"}, 422, "image: give a nested array"),
        ({"image": [IMAGE, IMAGE]}, 422, "image: this is a data set of 2"),
        ({"image": None}, 422, "image: give either image or images"),
        ({"image": None, "images": [IMAGE] * 501}, 413, "images: 501 are more than the limit"),
        ({"select": [1, 2]}, 422, "select: [1, 2] holds none"),
        ({"labels": [1, 2]}, 422, "labels: there are 2 for 1"),
        ({"network": {"layers": [{"weights": [[1], [1, 1]], "bias": [0, 0]}]}}, 422, "network: layers[0]"),
        ({"network": file(NETWORK[:9999])}, 422, "network: the ONNX"),
        ({"network": 7}, 422, "network: give the id"),
        ({"network": str(EXAMPLES / "paper.json")}, 404, "network: "),
        ({"network": "0" * 64}, 404, "network: none is stored"),
        ({"\ud800": 1}, 422, ""),
    ],
)
def test_a_bad_field(client, change, status, message):
    assert refusal(client, status, "POST", "/occlusion", content=json.dumps(SMALL | change)).startswith(message)


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/sat", b"", 422, "body: the JSON is malformed"),
        ("/sat", b"[]", 422, "body: give a JSON object"),
        ("/sat", b"[" * 100_000, 413, "body: the JSON is nested too deeply"),
        ("/sat", b"{}", 422, "network: give the id"),
        ("/sat", b'{"dimacs": "p cnf 1 1\\nx 0"}', 422, "dimacs: line 2"),
        ("/sat?wait=-1", b"{}", 422, "wait: "),
        ("/networks", b"", 422, "network: the file is empty"),
        ("/networks", bytes(5 << 20), 413, "body: larger than the limit"),
    ],
    ids=range(8),
)
def test_a_bad_body(client, path, body, status, message):
    assert refusal(client, status, "POST", path, content=body).startswith(message)


def test_a_body_without_a_length_is_limited_too(client):
    assert "limit" in refusal(client, 413, "POST", "/networks", content=iter([bytes(1 << 20)] * 5))


def test_a_large_body_arrives_whole_and_a_bom_is_ignored(client):
    reply = client.post(
        "/occlusion?wait=240", content=b"\xef\xbb\xbf" + b"\r\n" * (1 << 20) + json.dumps(SMALL).encode()
    )
    assert reply.json()["result"]["verdict"] == "non_robust"


def test_a_file_that_unpacks_past_the_limit(client):
    assert "unpacks to more" in refusal(client, 413, "POST", "/networks", content=gzip.compress(bytes(16 << 20)) * 33)


def test_a_reader_is_held_to_the_memory_limit(tmp_path):
    with Process("serve", tmp_path, worker=False, memory="1MiB") as service, service.client() as client:
        assert "memory limit" in refusal(
            client, 413, "POST", "/networks", content=gzip.compress(b"[" * (16 << 20)) * 31
        )
        assert client.post("/networks", content=NETWORK).status_code == 200


def test_external_data_comes_with_its_model_and_never_from_a_local_file(client, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(onnx.load_from_string(NETWORK), path, save_as_external_data=True, location="wé.data")
    assert "external" in refusal(client, 422, "POST", "/networks", content=path.read_bytes())
    files = [("file", (name, (tmp_path / name).read_bytes())) for name in ("wé.data", "model.onnx")]
    assert "one model" in refusal(client, 422, "POST", "/networks", files=files * 2)
    assert "external" in refusal(client, 422, "POST", "/networks", files=files[1:])
    stored, again = (client.post("/networks", files=order).json() for order in (files, files[::-1]))
    body = {"network": stored["id"], "image": file((EXAMPLES / "digit.png").read_bytes()), "range": [0, 1]}
    result = solve(client, "robustness", body | {"radius": 0})["result"]
    assert stored == again and result["network_hash"] == bnnverify.load(NETWORK).digest


def test_a_full_queue(client):
    jobs = [client.post("/sat?wait=0", json=ENDLESS) for _ in range(8)]
    assert {job.status_code for job in jobs} == {202}
    assert "queue is full" in refusal(client, 429, "POST", "/occlusion", json=SMALL)
    for job in jobs:
        client.delete(job.headers["Location"])
    solve(client, "occlusion", SMALL)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.example:8000"},
        {"Host": "["},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_other_sites_are_refused(client, headers):
    refusal(client, 403, "POST", "/occlusion", json=SMALL, headers=headers)
    refusal(client, 403, "GET", "/jobs", headers=headers)


def test_the_services_own_page_and_links_to_it_are_let_in(client):
    for host in ("localhost:9000", "[::1]:8000", "127.0.0.1"):
        assert client.get("/jobs", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200
    assert client.get("/", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 200
