"""The hard queries of `cases/frontier-suite.csv`, by family: how many stay open, and how long the others take.

With `--release`, each query is also put to the checkout of an earlier release, which must have its own `.venv`.
"""

import argparse
import csv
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

_OPTIONS = ("label", "levels", "norm", "radius", "mode", "size", "channels")
_LATER = 50  # How far on in the data set the unseen images are.
# For each of the suite's networks, one on which the engines were not tuned: its file, its images and their range.
_OTHERS = {
    "dense-": (network_path("dense-large"), SHARED / "public/mnist/test.npz", [0, 1]),
    "3_48_48": (network_path("traffic-signs-30"), SHARED / "public/traffic-signs/images_30.npz", [0, 255]),
}


class Query(NamedTuple):
    family: str
    kind: str
    network: str
    images: str
    image: int
    options: dict[str, Any]
    expected: str = ""


class Timing(NamedTuple):
    verdict: str
    seconds: float
    cpu_seconds: float


def suite() -> Iterator[Query]:
    """The suite's rows, and a free 3×3 window on the images and the network of `few/window-2`."""
    with (SHARED / "cases/frontier-suite.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        options: dict[str, Any] = {name: row[name] for name in _OPTIONS if row[name]}
        options["range"] = [int(end) for end in row["range"].split()]
        if "size" in options:
            options["size"] = [int(side) for side in row["size"].split("x")]
        if "levels" in options:
            options["levels"] = int(row["levels"])
        network, images = (str((SHARED / "cases" / row[column]).resolve()) for column in ("network", "images"))
        query = Query(row["note_family"], row["kind"], network, images, int(row["select"]), options, row["expected"])
        yield query
        if query.family == "few/window-2":
            yield query._replace(family="wide/window-3", options=options | {"size": [3, 3]}, expected="")


def unseen(query: Query, what: str) -> Query | None:
    """The same question about a later image, or on another network if there is one."""
    query = query._replace(image=query.image + _LATER, expected="")
    if what == "images":
        return query
    for prefix, (network, images, span) in _OTHERS.items():
        if Path(query.network).name.startswith(prefix) and not query.family.startswith("box"):
            return query._replace(network=str(network), images=str(images), options=query.options | {"range": span})
    return None


class Checkout:
    """A process of one checkout. Only one works at a time."""

    def __init__(self, python: Path | str, folder: Path, stack: ExitStack, options: dict[str, Any]) -> None:
        command = [str(python), "-P", str(ROOT / "benchmarks/frontier_worker.py")]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": str(options["threads"])}
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = stack.enter_context(subprocess.Popen(command, cwd=folder, env=environment, **pipes))
        self.options = options

    def ask(self, query: Query) -> Timing:
        assert self.process.stdin and self.process.stdout
        print(json.dumps([*query[:5], query.options | self.options]), file=self.process.stdin, flush=True)
        return Timing(*json.loads(self.process.stdout.readline()))


def _row(queries: list[Query], workers: list[Checkout], each: bool) -> list[object]:
    table = []
    for query in queries:
        table.append(outcomes := [worker.ask(query) for worker in workers])
        if each:
            texts = (f"{verdict} in {seconds:.3f} s ({cpu:.3f} s of CPU)" for verdict, seconds, cpu in outcomes)
            print(f"{query.family}, image {query.image}:", ", ".join(texts), file=sys.stderr)
    known = ({query.expected, *(o.verdict for o in outcomes)} for query, outcomes in zip(queries, table, strict=True))
    row: list[object] = [queries[0].family, len(queries), sum({"robust", "non_robust"} <= said for said in known)]
    totals = []
    for outcomes in map(list, zip(*table, strict=True)):
        totals.append(sum(outcome.seconds for outcome in outcomes))
        row += [sum(outcome.verdict == "unknown" for outcome in outcomes), totals[-1], max(o.seconds for o in outcomes)]
    return row + [total / totals[0] for total in totals[1:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=["few/*"], help="patterns, such as box/* or wide/window-3")
    parser.add_argument("--release", type=Path, metavar="FOLDER", help="the checkout of an earlier release")
    parser.add_argument("--queries", type=int, default=2, help="of each family; the full run takes 10")
    parser.add_argument("--timeout", type=float, default=2, help="seconds a query; the full run takes 10")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--arithmetic", choices=["float32", "exact"], help="of this checkout; else its default")
    parser.add_argument("--unseen", choices=["images", "networks"], help="ask the same questions of other data")
    parser.add_argument("--each", action="store_true", help="also print each query's verdicts and times")
    arguments = parser.parse_args()
    families: dict[str, list[Query]] = {}
    for listed in suite():
        query = unseen(listed, arguments.unseen) if arguments.unseen else listed
        if query and any(fnmatch(query.family, pattern) for pattern in arguments.families):
            families.setdefault(query.family, []).append(query)
    options = {"threads": arguments.threads, "timeout": arguments.timeout}
    header = ["Family", "Queries", "Contradictions", "Open", "Total s", "Longest s"]
    with ExitStack() as stack:
        own = {"arithmetic": arguments.arithmetic} if arguments.arithmetic else {}
        workers = [Checkout(sys.executable, ROOT, stack, options | own)]
        if release := arguments.release:
            workers.append(Checkout(release.absolute() / ".venv/bin/python", release, stack, options))
            header += ["Release: open", "Total s", "Longest s", "Ratio of totals"]
        print_table(header, (_row(part[: arguments.queries], workers, arguments.each) for part in families.values()))


if __name__ == "__main__":
    main()
