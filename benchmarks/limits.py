"""How far past its time-out and its memory limit a query goes, on large networks, through each interface.

Each query in Python and on the command line has a new process. Its seconds leave out starting Python and reading the
network, which for the command line are timed apart and taken off. Over HTTP they run from the POST to the answer,
once the network has been read.
Memory is the sum of what the process and all its descendants hold, sampled every 10 ms, less what they share. Over
HTTP it is what the service holds beyond its size at rest. Kernels are compiled first.
"""

import argparse
import base64
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

import bnnverify
from benchmarks.common import print_table
from benchmarks.servers import Process
from bnnverify.model.chain import Layer, chain
from bnnverify.model.linear import Conv, Dense, Sparse
from bnnverify.model.network import Network
from bnnverify.model.pool import Pool
from bnnverify.model.rows import Rows
from bnnverify.model.sliding import Sliding

MIB = 1 << 20
MEMORY = {"conv": 1024 * MIB, "sparse": 128 * MIB}
COMMAND = [sys.executable, "-c", "from bnnverify.app.cli.main import main; main()"]
LOAD = "import json, sys, time, numpy, bnnverify; network = bnnverify.load(sys.argv[1]); bnnverify.robustness\n"
CALL = """
image, kind, options = numpy.load(sys.argv[2]), sys.argv[3], json.loads(sys.argv[4])
start = time.perf_counter()
try:
    result = getattr(bnnverify, kind)(network, image, **options)
    outcome = result.reason or result.verdict
except bnnverify.LimitError:
    outcome = "refused"
print(outcome, time.perf_counter() - start)
"""

GRID = {"radius": 1, "levels": 256}
CASES: list[tuple[str, str, dict[str, Any]]] = [
    *(("conv", "robustness", GRID | {"engine": engine}) for engine in ("auto", "native", "cnf", "cpsat")),
    ("conv", "robustness", {"radius": 1, "arithmetic": "float32"}),
    ("conv", "robustness", {"radius": 1, "levels": 256, "norm": "l0"}),
    ("conv", "robustness", {"radius": 1, "norm": "l0"}),
    ("conv", "robustness", {"minimum": True}),
    ("conv", "occlusion", {"size": [5, 5], "channels": "grey", "report": "positions"}),
    ("conv", "occlusion", {"size": [2, 2], "mode": "free", "report": "positions"}),
    *(
        ("sparse", "robustness", {"radius": 1, "levels": 2, "norm": "l0", "engine": engine})
        for engine in ("auto", "cnf", "cpsat")
    ),
]


class Run(NamedTuple):
    outcome: str
    seconds: float
    peak: int


def convolutions(rng: np.random.Generator, side: int = 224) -> Network:
    """Five layers on a colour image, each halved by a pool."""
    layers, shape = list[Layer](), (3, side, side)
    for filters in (32, 64, 64, 128, 128):
        conv = Conv(rng.choice([-1.0, 1.0], (filters, shape[0], 3, 3)), Sliding(shape, (3, 3), padding=(1, 1, 1, 1)))
        pool = Pool(Sliding(conv.output_shape, (2, 2), (2, 2)), np.zeros(filters, dtype=bool))
        middle = conv.weights.sum(axis=(1, 2, 3)) * (0.5 if layers else 127.5)
        spread = np.sqrt(conv.weights[0].size) * (0.8 if layers else 60)
        layers.append(Layer(conv, np.ones(1), np.round(-middle - spread) + 0.5, pool=pool))
        shape = pool.output_shape
    head = Dense(rng.choice([-1.0, 1.0], (10, layers[-1].outputs)))
    return chain((3, side, side), [*layers, Layer(head, np.ones(1), np.eye(10)[0] * (head.inputs // 6))])


def sparse(rng: np.random.Generator, width: int = 4096, reads: int = 16) -> Network:
    """Two wide layers in which each neuron reads a few values."""

    def layer(shift: float) -> Layer:
        columns = np.sort([rng.choice(width, reads, replace=False) for _ in range(width)])
        rows = Rows.from_table(columns, rng.choice([-1.0, 1.0], columns.shape))
        return Layer(Sparse(rows, width), np.ones(1), np.array([shift]))

    head = Layer(Dense(rng.choice([-1.0, 1.0], (2, width))), np.ones(1), np.array([400.0, 0]))
    return chain((width,), [layer(0.5), layer(0.5), head])


def held(root: psutil.Process) -> int:
    """Shared pages, which are mostly libraries, count once."""
    sizes = []
    with suppress(psutil.Error):
        for member in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                sizes.append(member.memory_info())
    return sum(size.rss - size.shared for size in sizes) + max((size.shared for size in sizes), default=0)


def sampled(root: psutil.Process, work: Callable[[], Any]) -> tuple[Any, float, int]:
    """What `work` returns, its seconds, and the most that the processes hold meanwhile."""
    done, peaks = threading.Event(), [0]

    def sample() -> None:
        while not done.wait(0.01):
            peaks.append(held(root))

    threading.Thread(target=sample, daemon=True).start()
    start = time.perf_counter()
    try:
        return work(), time.perf_counter() - start, max(peaks)
    finally:
        done.set()


def program(*arguments: Any) -> tuple[tuple[str, str], float, int]:
    process = psutil.Popen(list(map(str, arguments)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    return sampled(process, process.communicate)


def in_python(network: Path, kind: str, options: dict[str, Any]) -> Run:
    options = options | {"memory": MEMORY[network.stem]}
    image = network.with_suffix(".npy")
    (out, error), _, peak = program(sys.executable, "-c", LOAD + CALL, network, image, kind, json.dumps(options))
    assert out, error
    return Run(out.split()[0], float(out.split()[1]), peak)


def on_command_line(network: Path, kind: str, options: dict[str, Any]) -> Run:
    flags = ["--json", "--memory", str(MEMORY[network.stem] / 2**30)]
    for name, value in options.items():
        flags += [f"--{name}"] if value is True else [f"--{name}", ",".join(map(str, np.ravel(value)))]
    start_up = program(sys.executable, "-c", "import bnnverify.app.cli.attack;" + LOAD, network)[1]
    (out, error), seconds, peak = program(*COMMAND, kind, network, network.with_suffix(".npy"), *flags)
    assert out or "limit" in error, error
    result = json.loads(out) if out else {"verdict": "refused"}
    return Run(result.get("reason", result["verdict"]), seconds - start_up, peak)


def over_http(service: Process, network: Path, kind: str, options: dict[str, Any]) -> Run:
    image = {"base64": base64.b64encode(network.with_suffix(".npy").read_bytes()).decode()}
    with service.client() as client:
        body = {"network": client.post("/networks", content=network.read_bytes()).json()["id"], "image": image}
        client.post(f"/{kind}?wait=60", json=body | options | {"timeout": 0.01})  # Has the network read.
        while service.busy():  # A solver that was killed is being replaced.
            pass
        rest = held(service.process)
        reply, seconds, peak = sampled(service.process, lambda: client.post(f"/{kind}?wait=60", json=body | options))
    result = reply.json().get("result") or {"verdict": "refused"}
    assert "query" in result or "limit" in reply.text, reply.text
    return Run(result.get("reason", result["verdict"]), seconds, peak - rest)


def runs(interface: str, network: Path, queries: list[tuple[str, dict[str, Any]]]) -> Iterator[Run]:
    if interface != "http":
        yield from ((in_python if interface == "python" else on_command_line)(network, *query) for query in queries)
        return
    with Process("serve", network.parent, memory=MEMORY[network.stem], warm=True) as service:
        yield from (over_http(service, network, *query) for query in queries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timeout", type=float, default=1)
    parser.add_argument("--interfaces", nargs="+", choices=["python", "command", "http"], default=["python"])
    parser.add_argument("--cases", nargs="+", type=int, default=range(len(CASES)), help="their places, from 0")
    parser.add_argument("--cold", action="store_true", help="do not compile the kernels first")
    arguments = parser.parse_args()
    if not arguments.cold:
        subprocess.run([*COMMAND, "warm"], check=True, capture_output=True)
    rng, worst = np.random.default_rng(0), dict[str, list[tuple[float, float]]]()

    def rows(folder: Path) -> Iterator[list[object]]:
        for name, network in (("conv", convolutions(rng)), ("sparse", sparse(rng))):
            path, top = folder / f"{name}.json", 255 if name == "conv" else 1
            bnnverify.save(network, path)
            np.save(path.with_suffix(".npy"), rng.integers(0, top + 1, network.input_shape).astype(np.float32))
            chosen = [CASES[place][1:] for place in arguments.cases if CASES[place][0] == name]
            queries = [(kind, options | {"range": [0, top], "timeout": arguments.timeout}) for kind, options in chosen]
            for interface in arguments.interfaces if chosen else ():
                for (kind, options), run in zip(chosen, runs(interface, path, queries), strict=True):
                    over = run.seconds - arguments.timeout, (run.peak - MEMORY[name]) / MIB
                    worst.setdefault(interface, []).append(over)
                    yield [interface, name, f"{kind} {json.dumps(options)}", run.outcome, *over]

    beyond = ["Seconds past the time-out", "MiB past the limit"]
    with tempfile.TemporaryDirectory() as folder:
        print_table(["Interface", "Network", "Query", "Outcome", *beyond], rows(Path(folder)))
    print()
    print_table(["Worst of", *beyond], ([name, *map(max, zip(*overs, strict=True))] for name, overs in worst.items()))


if __name__ == "__main__":
    main()
