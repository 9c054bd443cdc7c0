"""The same queries through Python, the command line and HTTP, each on one thread, from tiny to ten times usual.

Python and the command line read the files each time. HTTP has its network stored, sends the images, and reads all
results. An interface's *start-up* is its time for the tiny query of the same kind, and each ratio is its time over
that start-up plus Python's time. The interfaces take turns, and each time is the best of five rounds.
"""

import base64
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np

import bnnverify
from benchmarks.common import ROOT, SHARED, data_set, fastest, network_path, print_table
from benchmarks.servers import Process
from bnnverify.formats.files import read_text
from bnnverify.model.chain import Layer, chain
from bnnverify.model.linear import Dense

_COMMAND = str(Path(sys.executable).with_name("bnnverify"))
_TINY_PROPERTY = "".join(
    [
        *(f"(declare-const X_{i} Real)(assert (<= X_{i} 1))(assert (>= X_{i} -1))" for i in range(6)),
        *(f"(declare-const Y_{i} Real)" for i in range(4)),
        "(assert (> Y_0 Y_2))",
    ]
)


class Case(NamedTuple):
    """`given` is the file of images, or of the property."""

    name: str
    kind: str
    network: Path
    given: Path | None
    options: dict[str, Any]


def _cases(folder: Path) -> Iterator[Case]:
    """The tiny case of each kind comes first."""
    paper, wide, large = ROOT / "examples/paper.json", network_path("dense-wide"), network_path("dense-large")
    random, shapes = np.random.default_rng(0), ((256, 8100), (256, 256), (10, 256))
    layers = [Layer(Dense(random.choice([-1.0, 1.0], shape)), np.ones(1), np.full(1, 0.5)) for shape in shapes]
    bnnverify.save(chain((90, 90), tuple(layers)), big := folder / "big.json")
    digits = data_set("dense-wide")[0][5000:]
    arrays = {"one": digits[0], "100": digits[:100], "1000": digits[:1000], "big": np.resize(digits, (90, 90))}
    for name, array in arrays.items():
        np.save(folder / name, array)
    queries: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
        "occlusion": ({"size": [2, 2]}, {"size": [5, 5], "report": "positions"}),
        "robustness": ({"radius": 5}, {"radius": 0.2}),
    }
    for kind, (tiny, usual) in queries.items():
        yield Case("tiny", kind, paper, ROOT / "examples/paper-image.json", tiny)
        for name, network, images in (
            ("usual", wide, "one"),
            ("10× network", large, "one"),
            ("10× image", big, "big"),
            ("100 images", wide, "100"),
            ("1,000 images", wide, "1000"),
        ):
            yield Case(name, kind, network, folder / f"{images}.npy", usual | {"range": [0, 1]})
    yield Case("tiny", "sat", paper, None, {"target": 0})
    for name, network in (("usual", wide), ("10× network", large), ("10× image", big)):
        yield Case(name, "sat", network, None, {"range": [0, 1], "levels": 2, "target": 4})
    (folder / "tiny.vnnlib").write_text(_TINY_PROPERTY)
    yield Case("tiny", "verify", paper, folder / "tiny.vnnlib", {})
    for name, side in (("usual", 30), ("10× network", 64)):
        stated = SHARED / f"public/traffic-signs/vnnlib/model_{side}_idx_7040_eps_5.00000.vnnlib.gz"
        yield Case(name, "verify", network_path(f"traffic-signs-{side}"), stated, {})


def _python(case: Case) -> None:
    each = case.kind in ("occlusion", "robustness")
    call = getattr(bnnverify, case.kind + "_each" * each)
    results = call(case.network, *filter(None, [case.given]), threads=1, **case.options)
    assert all(result.reason in (None, "rounding") for result in (results if each else [results]))


def _command(case: Case, environment: dict[str, str] | None = None) -> None:
    files = [case.given, "--network", case.network] if case.kind == "verify" else [case.network, case.given]
    options = [f"--{name}={','.join(map(str, np.ravel(value)))}" for name, value in case.options.items()]
    words = [_COMMAND, case.kind, *map(str, filter(None, files)), *options, "--threads=1", "--json"]
    assert subprocess.run(words, capture_output=True, env=environment).returncode in (0, 1, 3, 10, 20)


def _http(client: httpx.Client, network: str, case: Case) -> None:
    body = case.options | {"network": network, "threads": 1}
    if case.given and case.kind == "verify":
        body["property"] = read_text(case.given)
    elif case.given:
        body["images"] = {"base64": base64.b64encode(case.given.read_bytes()).decode()}
    job = client.post(f"/{case.kind}", json=body, params={"wait": 0 if "images" in case.name else 60})
    job.raise_for_status()
    offset = None if job.json()["result"] else 0
    while offset is not None:
        page = client.get(f"{job.headers['location']}/results", params={"offset": offset}).json()
        offset = page["next"]
        time.sleep(0 if page["items"] else 0.01)


def _rows(cases: list[Case], client: httpx.Client) -> Iterator[list[object]]:
    for case in cases:
        network = client.post("/networks", content=case.network.read_bytes()).json()["id"]
        calls = partial(_python, case), partial(_command, case), partial(_http, client, network, case)
        python, *others = (seconds for seconds, _ in fastest(*calls))
        if case.name == "tiny":
            start_ups = others
        ratios = [seconds / (start_up + python) for seconds, start_up in zip(others, start_ups, strict=True)]
        yield [case.kind, case.name, python * 1e3, others[0] * 1e3, ratios[0], others[1] * 1e3, ratios[1]]


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Process("serve", Path(name), slots=1) as service:
        cases = list(_cases(Path(name)))
        header = ["Query", "Input", "Python ms", "Command ms", "Ratio", "HTTP ms", "Ratio"]
        print_table(header, _rows(cases, service.client()))
        print()
        cold = [
            (case, os.environ | {"NUMBA_CACHE_DIR": f"{name}/{case.kind}"}) for case in cases if case.name == "usual"
        ]
        firsts = ([case.kind, fastest(partial(_command, case, env), rounds=1)[0][0]] for case, env in cold)
        print_table(["Query", "First command, compiling, s"], firsts)


if __name__ == "__main__":
    main()
