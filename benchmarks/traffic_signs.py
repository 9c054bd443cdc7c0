"""The traffic-sign instances of VNN-COMP 2023, each as a whole `bnnverify verify` process.

A witness counts only if, as float32, it lies in the property's box and meets its condition in onnxruntime, with no
tolerance. The property is read here by a few patterns that share nothing with the product's parser.
"""

import argparse
import csv
import gzip
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from benchmarks.common import ROOT, SHARED, print_table

FOLDER = SHARED / "public/traffic-signs"
PUBLISHED = "The best tool of 2023 was credited with 39, at a median of 8 s on a GPU, and all together claimed 43."


def verify(network: Path, property: Path, arguments: argparse.Namespace) -> tuple[dict[str, Any], float]:
    command = [str(Path(sys.executable).with_name("bnnverify")), "verify", str(property), "--network", str(network)]
    command += ["--json", "--timeout", str(arguments.timeout), "--threads", str(arguments.threads)]
    start = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    if not process.stdout:
        raise SystemExit(f"{property.name}: {process.stderr}")
    return json.loads(process.stdout), seconds


def typed(text: str, network: Path) -> str:
    """A property as VNN-LIB 2.0, in float32."""
    session = onnxruntime.InferenceSession(gzip.decompress(network.read_bytes()))
    shapes = {"X": [1, *session.get_inputs()[0].shape[1:]], "Y": [1, *session.get_outputs()[0].shape[1:]]}

    def indexed(match: re.Match[str]) -> str:
        return f"{match[1]}{list(map(int, np.unravel_index(int(match[2]), shapes[match[1]])))}"

    head = "(vnnlib-version <2.0>)\n(declare-network N (declare-input X float32 {X}) (declare-output Y float32 {Y}))\n"
    return head.format(**shapes) + re.sub(r"([XY])_(\d+)", indexed, re.sub(r"\(declare-const .*\n", "", text))


def compete(network: Path, property: Path, arguments: argparse.Namespace) -> tuple[dict[str, Any], float]:
    """The typed property, through the competition's script."""
    with tempfile.TemporaryDirectory() as folder:
        rewritten, results = Path(folder, "property.vnnlib"), Path(folder, "results")
        rewritten.write_text(typed(gzip.decompress(property.read_bytes()).decode(), network))
        command = [ROOT / "vnncomp/run_instance.sh", "v1", "signs", network, rewritten, results, arguments.timeout]
        start = time.perf_counter()
        subprocess.run(list(map(str, command)), check=True)
        seconds = time.perf_counter() - start
        verdict, _, assignment = results.read_text().partition("\n")
    inputs = [float(line) for line in assignment.partition("\nY ")[0].splitlines()[1:]]
    verdict = "unknown" if verdict == "timeout" else verdict
    return {"verdict": verdict, "witness": {"input": inputs}, "engine": "-", "seconds": "-"}, seconds


def replays(network: Path, property: Path, witness: list[float]) -> bool:
    text, point = gzip.decompress(property.read_bytes()).decode(), np.array(witness, dtype=np.float32)
    values = [Fraction(value) for value in point.tolist()]
    bounds = re.findall(r"\(assert \(([<>])= X_(\d+) (\S+)\)\)", text)
    inside = len(bounds) == 2 * len(values) and all(
        values[int(index)] <= Fraction(bound) if side == "<" else values[int(index)] >= Fraction(bound)
        for side, index, bound in bounds
    )
    session = onnxruntime.InferenceSession(gzip.decompress(network.read_bytes()))
    (given,) = session.get_inputs()
    outputs = session.run(None, {given.name: point.reshape(1, *given.shape[1:])})[0][0]
    return inside and any(outputs[int(a)] >= outputs[int(b)] for a, b in re.findall(r"\(>= Y_(\d+) Y_(\d+)\)", text))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timeout", type=float, default=30, help="seconds an instance")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", default="", help="take the properties whose name contains this")
    parser.add_argument("--float32", action="store_true", help="as VNN-LIB 2.0 in float32, by the VNN-COMP script")
    arguments = parser.parse_args()
    run = compete if arguments.float32 else verify
    with (FOLDER / "instances.csv").open() as file:
        instances = [(FOLDER / f"{a}.gz", FOLDER / f"{b}.gz") for a, b, _ in csv.reader(file) if arguments.only in b]
    run(*instances[0], arguments)  # Fills the system's file cache.
    verdicts, times = [], []

    def rows() -> Iterator[list[object]]:
        for network, property in instances:
            result, seconds = run(network, property, arguments)
            replayed = result["verdict"] == "sat" and replays(network, property, result["witness"]["input"])
            verdicts.append("replayed" if replayed else result["verdict"])
            times.append(seconds)
            name = property.name.split(".")[0]
            yield [name, result["verdict"], "yes" if replayed else "-", result["engine"], result["seconds"], seconds]

    print_table(["Instance", "Verdict", "Replays", "Engine", "Solving s", "Whole process s"], rows())
    slowest = max(
        (seconds for seconds, verdict in zip(times, verdicts, strict=True) if verdict == "replayed"), default=0
    )
    counts = [verdicts.count(verdict) for verdict in ("replayed", "sat", "unsat", "unknown")]
    print()
    print_table(
        ["Sat and replayed", "Sat but not replayed", "Unsat", "Unknown", "Median s", "Slowest sat s"],
        [[*counts, statistics.median(times), slowest]],
    )
    print(f"\n{PUBLISHED}")


if __name__ == "__main__":
    main()
