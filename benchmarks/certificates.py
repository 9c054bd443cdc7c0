"""Certificates: how many proved answers get one that checks, and what writing and checking them costs.

Each query runs without and then with `certificate`, on one thread. Seconds are those of the process's CPU.
"""

import argparse
import csv
import gzip
import statistics
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import bnnverify
from benchmarks.common import SHARED, data_set, network_path, print_table
from bnnverify.api.blas import one_thread
from bnnverify.api.sources import load_images

Run = Callable[..., bnnverify.Result]
Queries = Iterator[tuple[str, Run]]

HEADER = ["Queries", "Proved", "Checked", "Plain s", "With certificate s", "Allowed s", "Median check s"]
HEADER += ["Longest check s", "Median kB beyond the network"]
_PROVED = ("robust", "unsat", "equivalent")
_load = cache(bnnverify.load)


def _rows(name: str) -> list[dict[str, str]]:
    with (SHARED / f"cases/{name}-suite.csv").open() as file:
        return list(csv.DictReader(file))


def _about(function: Any, name: str, image: int, **options: Any) -> Run:
    scale = {"range": (0, 255), "levels": 256} if name == "sakai" else {"range": (0, 1)}
    return partial(function, _load(network_path(name)), data_set(name)[0][image], **scale, **options)


def solver() -> Queries:
    for row in (row for row in _rows("solver") if row["verdict"] == "robust"):
        about = partial(_about, name=row["network"], image=int(row["image"]), ties="violate")
        if row["region"] == "free":
            yield row["family"], about(bnnverify.occlusion, mode="free", size=(row["size"],) * 2, position=(10, 10))
        else:
            yield row["family"], about(bnnverify.robustness, norm=row["region"], radius=row["size"])


def occlusion() -> Queries:
    for row in (row for row in _rows("occlusion") if row["failing_positions"] == "0"):
        yield row["network"], _about(bnnverify.occlusion, row["network"], int(row["image"]), size=(row["side"],) * 2)


def real() -> Queries:
    for radius in (Fraction(steps, 255) for steps in (1, 2, 3)):
        for image in range(50):
            yield str(radius), _about(bnnverify.robustness, "dense-small", image, radius=radius, ties="violate")


def frontier() -> Queries:
    for row in (row for row in _rows("frontier") if row["expected"] != "non_robust"):
        options: Any = {key: row[key] for key in ("levels", "norm", "radius", "mode", "channels") if row[key]}
        options |= {"range": row["range"].split()} | ({"size": row["size"].split("x")} if row["size"] else {})
        network, images = (SHARED / "cases" / row[key] for key in ("network", "images"))
        image = cache(load_images)(images).pixels[int(row["select"])]
        yield row["note_family"], partial(getattr(bnnverify, row["kind"]), _load(network), image, **options)


def compare() -> Queries:
    small, wide = (_load(network_path(name)) for name in ("dense-small", "dense-wide"))
    for image in data_set("dense-small")[0][:10]:
        yield "small and wide, 1/255", partial(bnnverify.compare, small, wide, image, range=(0, 1), radius="1/255")
    yield "small and itself, exact", partial(bnnverify.compare, small, small, range=(0, 1), arithmetic="exact")


def shortcut() -> Queries:
    for name in ("relu-head", "shortcut", "shortcut-prelu"):
        for image in range(4):
            yield f"{name}, 2x2 at one place", _about(bnnverify.occlusion, name, image, size=(2, 2), position=(10, 10))


def signs() -> Queries:
    (path,) = (SHARED / "public/traffic-signs").rglob("model_30_idx_8258_eps_1.0*")
    yield "model_30_idx_8258_eps_1", partial(bnnverify.verify, _load(network_path("traffic-signs-30")), path)


SUITES = {suite.__name__: suite for suite in (solver, occlusion, real, frontier, compare, shortcut, signs)}


class Measure(NamedTuple):
    """`check` is None without a certificate that checks."""

    plain: float
    certified: float
    check: float | None = None
    size: int = 0


def _timed(run: Callable[[], Any]) -> tuple[float, Any]:
    start, result = time.process_time(), run()
    return time.process_time() - start, result


def measure(run: Run, directory: str, timeout: float, patience: float) -> Measure | None:
    plain, result = _timed(partial(run, threads=1, timeout=timeout))
    if result.verdict not in _PROVED:
        return None
    try:
        certified, result = _timed(partial(run, threads=1, timeout=timeout, certificate=directory))
        if not result.certificates:
            return Measure(plain, certified)
        data = Path(result.certificates[0]).read_bytes()
        with one_thread():
            seconds, checked = _timed(partial(bnnverify.check, data, patience))
    except bnnverify.InputError:
        return Measure(plain, plain)
    size = len(gzip.compress(gzip.decompress(data).split(b"\n")[0], 1))
    return Measure(plain, certified, seconds if checked.valid else None, size)


def summary(name: str, measures: list[Measure]) -> list[object]:
    checks, plain = [one.check for one in measures if one.check is not None], sum(one.plain for one in measures)
    row = [name, len(measures), len(checks), plain, sum(one.certified for one in measures)]
    row.append(2 * plain + 0.02 * len(measures))
    if not checks:
        return [*row, "-", "-", "-"]
    return [*row, statistics.median(checks), max(checks), statistics.median(one.size for one in measures) / 1000]


def rows(arguments: argparse.Namespace, directory: str) -> Iterator[list[object]]:
    everything: list[Measure] = []
    for suite in arguments.suites:
        families: dict[str, list[Run]] = {}
        for family, run in SUITES[suite]():
            families.setdefault(family, []).append(run)
        for family, runs in families.items():
            if arguments.family not in family:
                continue
            runs = runs[:: -(-len(runs) // arguments.sample)] if arguments.sample else runs
            runs[0](threads=1, timeout=min(arguments.timeout, 1))  # Loads the kernels.
            found = list(filter(None, (measure(run, directory, arguments.timeout, arguments.patience) for run in runs)))
            everything += found
            yield summary(f"{suite}: {family}", found)
    yield summary("All", everything)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=["solver", "occlusion", "real"])
    parser.add_argument("--family", default="", help="only the families whose name has this in it")
    parser.add_argument("--sample", type=int, default=1, help="evenly spaced queries of each family; 0 takes all")
    parser.add_argument("--timeout", type=float, default=10, help="seconds for a query")
    parser.add_argument("--patience", type=float, default=120, help="seconds for a check")
    with TemporaryDirectory() as directory:
        print_table(HEADER, rows(parser.parse_args(), directory))


if __name__ == "__main__":
    main()
