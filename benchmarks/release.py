"""The solver suite, real boxes, smallest radii, `sat` and the sweep, on this checkout and an earlier release, in turns.

Both go through the public calls on one thread, from images to replayed results. The first round loads kernels, and
the fastest of the others counts. The release's checkout must have its own `.venv`.
"""

import argparse
import csv
import itertools
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.common import ROOT, SHARED, network_path, print_table

_IMAGES = SHARED / "public/mnist/test.npz"
_UNIT: dict[str, Any] = {"range": (0, 1)}
_BYTES: dict[str, Any] = {"range": (0, 255), "levels": 256}


class Batch(NamedTuple):
    family: str
    kind: str
    network: str
    chosen: list[int]
    options: dict[str, Any]
    images: Path = _IMAGES

    def request(self, **more: Any) -> list[Any]:
        return [self.kind, str(network_path(self.network)), str(self.images), self.chosen, self.options | more]


def batches(first: int) -> Iterator[Batch]:
    """With images counted from `first`."""
    with (SHARED / "cases/solver-suite.csv").open() as file:
        rows = list(csv.DictReader(file))
    for key, same in itertools.groupby(rows, lambda row: (row["family"], row["network"], row["region"], row["size"])):
        family, network, region, size = key
        options = (_BYTES if network == "sakai" else _UNIT) | {"ties": "violate"}
        chosen = [first + int(row["image"]) for row in same]
        if region == "free":
            window = {"mode": "free", "size": (size, size), "position": (10, 10)}
            yield Batch(family, "occlusion", network, chosen, options | window)
        else:
            yield Batch(family, "robustness", network, chosen, options | {"norm": region, "radius": size})
    images, classes = list(range(first, first + 50)), list(range(10))
    for radius in ("1/255", "2/255", "3/255"):
        yield Batch("box-real", "robustness", "dense-small", images, _UNIT | {"radius": radius})
        yield Batch("box-levels", "robustness", "dense-small", images, _UNIT | {"radius": radius, "levels": 256})
    yield Batch("minimum", "robustness", "sakai", images[:10], _BYTES | {"minimum": True})
    for network in ("dense-wide", "dense-large"):
        yield Batch("sat", "sat", network, classes, _UNIT | {"levels": 256})
    yield Batch("sat", "sat", "sakai", classes, _BYTES)
    for engine in ("cnf", "cpsat"):
        yield Batch(engine, "robustness", "sparse-mlp", images[:8], _UNIT | {"radius": "0.1", "engine": engine})
    yield from sweeps(first)


def sweeps(first: int) -> Iterator[Batch]:
    """A uniform 5×5 window at all positions."""
    window = {"size": (5, 5), "channels": "grey", "report": "positions"}
    for network, count in {"dense-small": 1000, "dense-wide": 200, "dense-large": 12, "sparse-conv": 100}.items():
        yield Batch(f"sweep-{network}", "occlusion", network, list(range(first, first + count)), _UNIT | window)
    yield Batch("sweep-sakai", "occlusion", "sakai", list(range(first, first + 80)), _BYTES | window)
    fashion = SHARED / "public/fashion/test.npz"
    yield Batch("sweep-conv-chain", "occlusion", "conv-chain", list(range(first, first + 8)), _UNIT | window, fashion)
    for side, count in ((30, 10), (48, 1)):
        network, signs = f"traffic-signs-{side}", SHARED / f"public/traffic-signs/images_{side}.npz"
        chosen = [at % 100 for at in range(first, first + count)]
        yield Batch(f"sweep-{network}", "occlusion", network, chosen, {"range": (0, 255)} | window, signs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="the checkout of an earlier release")
    parser.add_argument("--families", nargs="+", default=["*"], help="patterns")
    parser.add_argument("--first", type=int, default=0, help="the first image; nothing was tuned from 1000 on")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--arithmetic", choices=["float32", "exact"], help="of this checkout; else its default")
    arguments = parser.parse_args()
    own = {"arithmetic": arguments.arithmetic} if arguments.arithmetic else {}

    def ask(worker: "subprocess.Popen[str]", family: list[Batch], options: dict[str, Any]) -> tuple[float, list[str]]:
        assert worker.stdin and worker.stdout
        seconds, verdicts = 0.0, list[str]()
        for batch in family:
            print(json.dumps(batch.request(threads=1, timeout=10, **options)), file=worker.stdin, flush=True)
            spent, said = json.loads(worker.stdout.readline())
            seconds, verdicts = seconds + spent, verdicts + said
        return seconds, verdicts

    def row(name: str, family: list[Batch], workers: "list[subprocess.Popen[str]]") -> list[object]:
        rounds = [(ask(workers[0], family, own), ask(workers[1], family, {})) for _ in range(1 + arguments.rounds)]
        (ours, said), (theirs, before) = map(min, zip(*rounds[1:], strict=True))
        return [name, len(said), sum(map(str.__ne__, said, before)), ours, theirs, ours / theirs]

    families: dict[str, list[Batch]] = {}
    for batch in batches(arguments.first):
        if any(fnmatch(batch.family, pattern) for pattern in arguments.families):
            families.setdefault(batch.family, []).append(batch)
    with ExitStack() as stack:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        pipes["env"] = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        workers = [
            stack.enter_context(subprocess.Popen([python, "-P", ROOT / "benchmarks/release_worker.py"], **pipes))
            for python in (Path(sys.executable), arguments.release.absolute() / ".venv/bin/python")
        ]
        header = ["Family", "Queries", "Other verdicts", "Seconds", "The release's", "Ratio"]
        print_table(header, (row(name, family, workers) for name, family in families.items()))


if __name__ == "__main__":
    main()
