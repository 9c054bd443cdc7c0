"""Exact counts on Hamming balls against BNNQuanalyst, and exported formulas against Ganak. All on one thread.

Seconds are processor time. BNNQuanalyst's are those of its whole process, which reads a network and builds its
diagrams. Ours are the first call on a newly loaded network, with the kernels loaded, and then a repeated call.
"""

import argparse
import csv
import importlib.util
import io
import json
import re
import resource
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

import bnnverify
from benchmarks.common import SHARED, print_table
from bnnverify.app.cli.main import run

FOLDER = SHARED / "public/bnnquanalyst"
BITS: dict[str, Any] = {"norm": "l0", "levels": 2, "range": (0, 1), "threads": 1}
EXPORTED = [
    ("25-25-25-20-10", 0, "--norm l0 --radius 1"),
    ("25-25-25-20-10", 0, "--size 1x5 --position 0,10 --mode free"),
    ("100-100-10", 2, "--size 1x7 --position 0,33 --mode free --ties violate"),
    ("100-50-20-10", 7, "--size 1x6 --position 0,42 --mode free"),
]


def bits(network: str, index: int) -> np.ndarray:
    return np.load(FOLDER / f"inputs-{network.split('-')[0]}.npy")[index].astype(float)


def bnnquanalyst(program: Path, row: dict[str, str]) -> tuple[list[str], float]:
    """With CUDD, input propagation and divide and conquer. It reads queries from a folder beside itself."""
    widths = row["network"].split("-")
    model, query = f"mnist_bnn_{len(widths) - 2}_blk_{'_'.join(widths)}", program.parent / "benchmarks/queries/count"
    instance = f"instance_{row['input']}_{widths[0]}"
    query.write_text(f"target_robustness: <{model},{instance},hamming,{row['radius']},target_10_class>;\n")
    command = [str(program), "-v", "-q", query.name, "-IP", "1", "-DC", "1", "-e", "cudd"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    report = subprocess.run(command, cwd=program.parent, capture_output=True, text=True, check=True).stdout
    return re.findall(r"minterms: (\d+)", report), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def ours(network: bnnverify.Network, row: dict[str, str]) -> float:
    image, start = bits(row["network"], int(row["input"])), time.process_time()
    result = bnnverify.count(network, image, radius=row["radius"], **BITS)
    seconds = time.process_time() - start
    if result.counts != row["counts"].split():
        raise SystemExit(f"our counts differ on {row}")
    return seconds


def suite(program: Path | None, quick: bool) -> Iterator[list[object]]:
    with (SHARED / "cases/count-suite.csv").open() as file:
        rows = list(csv.DictReader(file))
    ours(bnnverify.load(FOLDER / f"{rows[0]['network']}.onnx"), rows[0])
    totals = np.zeros(3)
    for row in rows:
        noted, points = row["bnnquanalyst_seconds"], sum(map(int, row["counts"].split()))
        finishes = noted[:1].isdigit() and not (quick and float(noted) > 5)
        if quick and not finishes:
            continue
        network = bnnverify.load(FOLDER / f"{row['network']}.onnx")
        first = ours(network, row)
        again = ours(network, row) if finishes else "-"
        theirs: float | str = "-"
        if program and finishes:
            counts, theirs = bnnquanalyst(program, row)
            if counts != row["counts"].split():
                raise SystemExit(f"BNNQuanalyst's counts differ on {row}")
        if finishes:
            totals += np.array([first, again, theirs if program else 0], dtype=float)
        yield [row["network"], row["radius"], f"{points:,}", first, again, theirs]
    yield ["Rows that it finishes", "", "", *totals.tolist()]
    yield ["Times as fast", "", "", *(totals[2] / totals[:2]).tolist(), ""]


def ganak() -> Iterator[list[object]]:
    from pyganak import Counter

    for name, index, region in EXPORTED:
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()) as printed:
            image, formula = Path(folder, "bits.npy"), Path(folder, "count.cnf")
            np.save(image, bits(name, index))
            query = [
                "count",
                str(FOLDER / f"{name}.onnx"),
                str(image),
                "--levels",
                "2",
                "--range",
                "0",
                "1",
                *region.split(),
            ]
            run([*query, "--json"])
            run(["encode", *query, "-o", str(formula)])
            header, shown, _, *clauses = formula.read_text().splitlines()
        counter, start = Counter(), time.process_time()
        counter.new_vars(int(header.split()[2]))
        counter.add_clauses([list(map(int, clause.split()[:-1])) for clause in clauses])
        counter.set_sampling_set(list(map(int, shown.split()[3:-1])))
        models, seconds = counter.count(), time.process_time() - start
        violating = json.loads(printed.getvalue().splitlines()[0])["violating"]
        if str(models) != violating:
            raise SystemExit(f"Ganak counts {models}, and we {violating}")
        yield [name, region, violating, models, seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bnnquanalyst", type=Path, help="its program, in its source folder; else it is skipped")
    parser.add_argument("--quick", action="store_true", help="only the rows that it finishes within 5 s")
    arguments = parser.parse_args()
    rows = suite(arguments.bnnquanalyst and arguments.bnnquanalyst.resolve(), arguments.quick)
    print_table(["Network", "Radius", "Points", "First call", "Again", "BNNQuanalyst"], rows)
    if importlib.util.find_spec("pyganak"):
        print_table(["Network", "Region", "Violating", "Ganak's count", "Its seconds"], list(ganak()))


if __name__ == "__main__":
    main()
