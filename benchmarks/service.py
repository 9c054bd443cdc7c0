"""What the service costs on top of solving: latency, throughput, responsiveness, idling and scaling out.

The peer of a round trip is the same query as a Python call. All load goes to services started here, on loopback.
"""

import argparse
import asyncio
import base64
import io
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import onnx
import psutil

import bnnverify
from benchmarks.common import ROOT, data_set, network_path, print_table
from benchmarks.servers import Cluster, Process, postgres, postgres_programs
from bnnverify.solvers.runtime.threads import cores

Row = tuple[str, str, float, str]

CLIENTS = 32


def pigeonhole(holes: int) -> str:
    """One pigeon too many, as DIMACS text. From 13 holes on, clause learning needs minutes."""
    rows = np.arange(1, (holes + 1) * holes + 1).reshape(holes + 1, holes)
    clauses = rows.tolist() + [[-a, -b] for hole in rows.T.tolist() for a in hole for b in hole if a < b]
    return f"p cnf {rows.size} {len(clauses)}\n" + "".join(" ".join(map(str, clause)) + " 0\n" for clause in clauses)


def npy(array: np.ndarray) -> dict[str, str]:
    """An array as a file in a request."""
    file = io.BytesIO()
    np.save(file, array)
    return {"base64": base64.b64encode(file.getvalue()).decode()}


def _upload(client: httpx.Client, path: Path) -> str:
    return client.post("/networks", content=path.read_bytes()).raise_for_status().json()["id"]


def _times(action: Callable[[], Any], count: int) -> list[float]:
    """Milliseconds, after ten calls to warm up."""
    marks = []
    for _ in range(count + 11):
        action()
        marks.append(time.perf_counter())
    return (np.diff(marks[10:]) * 1000).tolist()


def _request(connection: HTTPConnection, path: str, body: bytes | None = None) -> None:
    connection.request("POST" if body else "GET", path, body)
    reply = connection.getresponse()
    assert reply.status == 200, reply.read()
    reply.read()


async def _crowd(url: str, body: bytes, each: int) -> None:
    """Bare sockets, since a full HTTP client would take a good part of the cores that the service needs."""
    request = f"POST /occlusion?wait=60 HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n".encode()

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(url).port)
        for _ in range(each):
            writer.write(request + body)
            head = await reader.readuntil(b"\r\n\r\n")
            reply = await reader.readexactly(int(head.partition(b"content-length: ")[2].split()[0]))
            assert head.startswith(b"HTTP/1.1 200") and b'"state":"done"' in reply, head + reply
        writer.close()

    await asyncio.gather(*(client() for _ in range(CLIENTS)))


def _large_network() -> bytes:
    """50 MB of ONNX: 784-15,800-10."""
    random = np.random.default_rng(0)
    shapes = {"w0": (784, 15_800), "w1": (15_800, 10)}
    weights = [
        onnx.numpy_helper.from_array(random.choice(np.array([-1, 1], np.float32), s), name)
        for name, s in shapes.items()
    ]
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> net (float[1, 784] x) => (float[1, 10] y)'
        "{ z = MatMul(x, w0) s = Sign(z) y = MatMul(s, w1) }"
    )
    model.graph.initializer.extend(weights)
    return model.SerializeToString()


def _slowest_health(connection: HTTPConnection, done: Callable[[], bool], seconds: float = 60) -> float:
    worst, deadline = 0.0, time.monotonic() + seconds
    while not done() and (start := time.monotonic()) < deadline:
        _request(connection, "/health")
        worst = max(worst, time.monotonic() - start)
        time.sleep(0.005)
    return worst * 1000


def _small_jobs(service: Process, store: str, count: int) -> Iterator[Row]:
    examples = ROOT / "examples"
    digit = {"base64": base64.b64encode((examples / "digit.png").read_bytes()).decode()}
    paper = {name: json.loads((examples / file).read_text()) for name, file in _PAPER.items()}
    real = {"network": _upload(service.client(), examples / "dense-small.onnx"), "image": digit, "range": [0, 1]}
    for name, fields, files in (
        ("the paper's example", paper | {"size": [2, 2]}, _PAPER.values()),
        ("dense-small, 5×5", real | {"size": [5, 5]}, ("dense-small.onnx", "digit.png")),
    ):
        body, connection = json.dumps(fields).encode(), HTTPConnection(service.url.removeprefix("http://"))
        asyncio.run(_crowd(service.url, body, 4))
        median = statistics.median(_times(partial(_request, connection, "/occlusion", body), count))
        network, image = (examples / file for file in files)
        options = {key: value for key, value in fields.items() if key not in _PAPER}
        direct = statistics.median(
            _times(partial(bnnverify.occlusion, bnnverify.load(network), image, **options), count)
        )
        yield f"Round trip, {name} (ms, median)", store, median, f"≤ 15; the Python call takes {direct:.2g}"
        each, start, cpu = max(1, count // 8), time.perf_counter(), service.cpu_seconds()
        asyncio.run(_crowd(service.url, body, each))
        rate, cost = CLIENTS * each / (time.perf_counter() - start), (service.cpu_seconds() - cpu) / CLIENTS / each
        yield f"{CLIENTS} clients, {name} (jobs/s)", store, rate, f"≥ 150; CPU per job {cost * 1000:.1f} ms"


_PAPER = {"network": "paper.json", "image": "paper-image.json"}


def _under_load(service: Process, store: str) -> Iterator[Row]:
    client, connection = service.client(), HTTPConnection(service.url.removeprefix("http://"))
    for engine in ("native", "cpsat", "cnf"):
        for _ in range(3):  # Load the engine first, so that the cancel meets it solving.
            client.post("/sat?wait=120", json={"dimacs": pigeonhole(7), "engine": engine})
        hard = {"dimacs": pigeonhole(40 if engine == "cpsat" else 14), "engine": engine}
        jobs = [client.post("/sat?wait=0", json=hard).json()["id"] for _ in range(cores())]
        client.get(f"/jobs/{jobs[0]}?wait=4")
        if engine == "cnf":
            yield (
                "/health, all cores solving (ms, worst)",
                store,
                _slowest_health(connection, lambda: False, 2),
                "≤ 50",
            )
            with ThreadPoolExecutor(1) as thread:
                upload = thread.submit(
                    _request, HTTPConnection(connection.host, connection.port), "/networks", _large_network()
                )
                yield "The same, during a 50 MB upload", store, _slowest_health(connection, upload.done), "≤ 50"
                upload.result()
        busy = service.busy()
        start = time.monotonic()
        states = [client.post(f"/jobs/{job}/cancel").json()["state"] for job in jobs]
        assert busy and "cancelled" in states, states
        while any(_share(member, 0.03) > 0.2 for member in busy) and time.monotonic() < start + 10:
            pass
        yield f"Cancel frees the cores, {engine} (s)", store, time.monotonic() - start, "≤ 0.5"


def _share(process: psutil.Process, seconds: float) -> float:
    """How much of a core a process uses over the next seconds."""
    try:
        return process.cpu_percent(seconds) / 100
    except psutil.Error:
        return 0


def _one_service(directory: Path, store: str, url: str | None, count: int) -> Iterator[Row]:
    with Process("serve", directory, database_url=url) as service:
        yield from _small_jobs(service, store, count)
        time.sleep(3)
        cpu = service.cpu_seconds()
        time.sleep(5)
        yield "Idle (% of a core)", store, (service.cpu_seconds() - cpu) / 5 * 100, "< 3"
        yield from _under_load(service, store)


def _scaling(directory: Path, cluster: Cluster, images: int) -> Iterator[Row]:
    url, seconds = cluster.new_database(), []
    with ExitStack() as stack:
        client = stack.enter_context(Process("serve", directory, database_url=url, worker=False)).client()
        body = {"network": _upload(client, network_path("dense-large")), "range": [0, 1], "size": [5, 5]}
        for _ in range(2):
            stack.enter_context(Process("worker", directory, database_url=url, threads=1))
            for count in (100, images):  # The first run warms the new worker.
                fields, start = (
                    body | {"images": npy(data_set("mnist")[0][:count]), "report": "positions"},
                    time.monotonic(),
                )
                assert client.post("/occlusion?wait=280", json=fields).json()["state"] == "done"
            seconds.append(time.monotonic() - start)
    note = f"≥ 1.7; {seconds[0]:.1f} s and {seconds[1]:.1f} s"
    yield (
        f"Two one-thread workers against one, {images} images on dense-large",
        "PostgreSQL",
        seconds[0] / seconds[1],
        note,
    )


def _certify(directory: Path, count: int) -> Iterator[Row]:
    """From the images in memory to the whole report. A first, small run loads the kernels on both sides."""
    path = network_path("dense-wide")
    options: dict[str, Any] = {"range": [0, 1], "size": list(range(1, 9))}
    with Process("serve", directory) as service, service.client() as client:
        network, stored = bnnverify.load(path), _upload(client, path)
        for images, labels in ([part[:size] for part in data_set("mnist")] for size in (30, count)):
            start, cpu = time.perf_counter(), time.process_time()
            direct = bnnverify.certify(network, images, labels, **options)
            python, cpu = time.perf_counter() - start, time.process_time() - cpu
            start, used = time.perf_counter(), service.cpu_seconds()
            body = {"network": stored, "images": npy(images), "labels": labels.tolist(), **options}
            job = client.post("/certify?wait=3600", json=body, timeout=None).json()["id"]
            rows = client.get(f"/jobs/{job}/report").json()["rows"]
            http, used = time.perf_counter() - start, service.cpu_seconds() - used
            assert [row["certified"] for row in rows] == [row.certified for row in direct.rows]
    note = f"≤ 1.2; {http:.1f} s and {python:.1f} s; of CPU {used:.1f} s and {cpu:.1f} s"
    yield f"certify against the Python call, {count} images, windows 1 to 8", "SQLite", http / python, note


def _rows(directory: Path, stores: list[str], count: int, images: int) -> Iterator[Row]:
    if "sqlite" in stores:
        yield from _one_service(directory, "SQLite", None, count)
    if "postgresql" in stores:
        with postgres() as cluster:
            yield from _one_service(directory, "PostgreSQL", cluster.new_database(), count)
            yield from _scaling(directory, cluster, images)


def main() -> None:
    stores = ["sqlite", "postgresql"] if postgres_programs() else ["sqlite"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stores", nargs="+", choices=stores, default=stores)
    parser.add_argument("--count", type=int, default=200, help="round trips; the crowd sends four times as many")
    parser.add_argument("--images", type=int, default=400, help="size of the data set that the workers share")
    parser.add_argument("--certify", type=int, metavar="IMAGES", help="time only certify, on so many")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        rows = _rows(Path(directory), options.stores, options.count, options.images)
        rows = _certify(Path(directory), options.certify) if options.certify else rows
        print_table(["Measure", "Store", "Ours", "Target and comparison"], rows)


if __name__ == "__main__":
    main()
