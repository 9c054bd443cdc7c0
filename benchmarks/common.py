"""Where the benchmarks' data lies, and how they print."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from operator import itemgetter
from pathlib import Path
from typing import TypeVar

import numpy as np

from bnnverify.model.rationals import Array

T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("BNNVERIFY_DATA", ROOT.parent / "shared"))


def network_path(name: str) -> Path:
    """The file of a network, by the name that the suites use."""
    if name.startswith("traffic-signs-"):
        side = name.rsplit("-", 1)[1]
        return next((SHARED / "public/traffic-signs/onnx").glob(f"3_{side}_{side}_*"))
    if name.startswith(("CNV_", "TFC_1W2A")):
        return SHARED / f"public/low-bit/{name}.onnx"
    return SHARED / ("public/sakai/mnist.onnx" if name == "sakai" else f"networks/{name}.onnx")


@cache
def data_set(name: str) -> tuple[Array, Array]:
    """The test images that go with a network, as uint8, and their labels."""
    side = name.removeprefix("traffic-signs-")
    path = SHARED / ("public/mnist/test.npz" if side == name else f"public/traffic-signs/images_{side}.npz")
    if name in ("conv-chain", "relu-head", "shortcut", "shortcut-prelu"):
        path = SHARED / "public/fashion/test.npz"
    with np.load(path) as data:
        return data["images"], data["labels"]


def fastest(*runs: Callable[[], T], rounds: int = 5) -> list[tuple[float, T]]:
    """For each run, the seconds and the result of its fastest round. The runs take turns."""

    def timed(run: Callable[[], T]) -> tuple[float, T]:
        start, result = time.perf_counter(), run()
        return time.perf_counter() - start, result

    table = [list(map(timed, runs)) for _ in range(rounds)]
    return [min(column, key=itemgetter(0)) for column in zip(*table, strict=True)]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is ready. Floats keep three digits."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        cells = (f"{float(f'{cell:.3g}'):g}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
