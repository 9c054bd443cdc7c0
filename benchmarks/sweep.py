"""Uniform occlusion on the dense MNIST networks: the sweep against NumPy, on two threads, and its memory."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import bnnverify
from benchmarks.common import SHARED, data_set, fastest, network_path, print_table
from bnnverify.api.occlusion import OcclusionQuestion
from bnnverify.api.task import Task
from bnnverify.model.chain import layers_of
from bnnverify.model.evaluate import evaluate_batch
from bnnverify.model.goals import ClassGoal
from bnnverify.model.images import Images
from bnnverify.model.network import Network
from bnnverify.model.queries import OcclusionQuery
from bnnverify.model.rationals import Array
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.sweep import sweep_each

IMAGES = {"dense-small": 500, "dense-wide": 100, "dense-large": 10}  # For the comparison with NumPy.
DATA_SET = {"dense-small": 5000, "dense-wide": 2000, "dense-large": 100}  # For threads and the command line.


class Baseline:
    """Summed-area tables, then one float32 BLAS batch per image with a colour from each gap between breakpoints.

    It leaves out the breakpoints themselves, and so half of the cells, and it is not exact.
    """

    def __init__(self, network: Network, side: int) -> None:
        self.side = side
        folded = [(layer.linear.weights.T * layer.scale, layer.shift) for layer in layers_of(network) or ()]
        (weights, self.shift), *rest = [(w.astype(np.float32), shift.astype(np.float32)) for w, shift in folded]
        self.weights = np.ascontiguousarray(weights).reshape(*network.grid.shape[:2], -1)
        self.slopes = self._windows(self.weights)[0]
        # Signs are held as 0 and 1, which saves a pass over each layer.
        self.rest = [(np.ascontiguousarray(2 * w), w.sum(axis=0) - shift) for w, shift in rest]

    def _windows(self, terms: Array) -> tuple[Array, Array]:
        """The sums over each window, and over the whole image."""
        table, side = np.zeros((len(terms) + 1, terms.shape[1] + 1, terms.shape[2]), dtype=np.float32), self.side
        table[1:, 1:] = terms
        for row in range(1, len(table)):  # Far faster than cumsum, which does not vectorise across neurons.
            table[row] += table[row - 1]
        for column in range(1, table.shape[1]):
            table[:, column] += table[:, column - 1]
        sums = table[side:, side:] - table[:-side, side:] - table[side:, :-side] + table[:-side, :-side]
        return sums.reshape(-1, terms.shape[2]), table[-1, -1]

    def _classes(self, values: Array) -> Array:
        bounds = np.zeros(1, dtype=np.float32)
        for weights, following in self.rest:
            values, bounds = np.greater_equal(values, bounds, out=values, casting="unsafe") @ weights, following
        return np.argmax(values - bounds, axis=1)

    def failing(self, image: Array) -> int:
        """How many positions fail."""
        covered, total = self._windows(self.weights * (image.astype(np.float32) / 255)[:, :, None])
        clean = total + self.shift
        offsets = clean - covered
        with np.errstate(all="ignore"):
            breakpoints = -offsets / self.slopes
        ends = np.ones((len(offsets), offsets.shape[1] + 2), dtype=np.float32)
        ends[:, 0], ends[:, 1:-1] = 0, np.where((breakpoints > 0) & (breakpoints < 1), breakpoints, 1)
        ends.sort()
        positions, gaps = np.nonzero(ends[:, :-1] < 1)
        values = self.slopes[positions]
        values *= (ends[positions, gaps] + ends[positions, gaps + 1])[:, None] / 2
        values += offsets[positions]
        return len(np.unique(positions[self._classes(values) != self._classes(clean[None])]))


def sweep_all(network: Network, images: Array, side: int, threads: int = 1) -> list[int]:
    """How many positions fail on each image."""
    each = bnnverify.occlusion_each(
        network, images, size=(side, side), range=(0, 1), report="positions", threads=threads
    )
    return [len(result.violations or ()) for result in each]


def sweep_alone(network: Network, images: Array, side: int) -> list[int]:
    """The same from the engine, which does what the baseline does: bytes in, failing positions out, and no result."""
    query = OcclusionQuery.parse({"size": (side, side), "range": (0, 1), "timeout": 3600, "threads": 1})
    question = Task(network, query, Images(images)).question
    assert isinstance(question, OcclusionQuestion)
    length, limits, counts = question.batch_length(), Limits.start(question.query), []
    for start in range(0, len(images), length):
        points = question.points(slice(start, start + length))
        goals = [ClassGoal(outcome.label, False) for outcome in evaluate_batch(network, points)]
        counts += [len(one.failing) for one in sweep_each(network, points, question.patch, goals, "positions", limits)]
    return counts


def best(*runs: Callable[[], list[int]]) -> list[tuple[float, list[int]]]:
    """For each run, the milliseconds per image of its fastest round, and its counts."""
    return [(1000 * seconds / len(counts), counts) for seconds, counts in fastest(*runs)]


def against_numpy(name: str, side: int, scale: float) -> list[object]:
    network, images = bnnverify.load(network_path(name)), data_set(name)[0][: max(int(IMAGES[name] * scale), 1)]
    baseline = Baseline(network, side)
    forms = images, (images / 255).astype(np.float32), images / 255
    with threadpool_limits(1):
        (theirs, their_counts), (alone, _), (whole, counts), *floats = best(
            lambda: [baseline.failing(image) for image in images],
            partial(sweep_alone, network, images, side),
            *(partial(sweep_all, network, form, side) for form in forms),
        )
    times = alone, theirs / alone, whole, theirs / whole, *(milliseconds for milliseconds, _ in floats)
    return [name, len(images), theirs, *times, f"{sum(counts)} / {sum(their_counts)}"]


def command(name: str, side: int, count: int) -> tuple[float, int]:
    """The seconds and the peak megabytes of the command line on one thread."""
    options = f"--range 0 1 --size {side}x{side} --select 0:{count} --label predicted --report positions --threads 1"
    return timed_command("occlusion", name, options)[:2]


def timed_command(command: str, name: str, options: str) -> tuple[float, int, bytes]:
    """The seconds and the peak megabytes of a command on MNIST, and the last line of its JSON."""
    script = "from bnnverify.app.cli.main import main; main()"
    files = [str(network_path(name)), str(SHARED / "public/mnist/test.npz")]
    arguments = [sys.executable, "-c", script, command, *files, *options.split(), "--json"]
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        with subprocess.Popen(arguments, stdout=output, stderr=subprocess.DEVNULL) as child:
            _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if os.waitstatus_to_exitcode(status) not in (0, 1, 3):
            raise RuntimeError(f"{' '.join(arguments)} failed")
        output.seek(0)
        return seconds, usage.ru_maxrss >> 10, deque(output, maxlen=1)[0]


def on_a_data_set(name: str, side: int, scale: float) -> list[object]:
    network, images = bnnverify.load(network_path(name)), data_set(name)[0][: max(int(DATA_SET[name] * scale), 1)]
    (one, _), (two, _) = best(*(partial(sweep_all, network, images, side, threads) for threads in (1, 2)))
    return [name, len(images), one, two, one / two]


def as_a_command(name: str, side: int, scale: float) -> list[object]:
    count = max(int((200 if name == "dense-large" else 10000) * scale), 1)
    seconds, megabytes = command(name, side, count)
    return [name, count, seconds, 1000 * seconds / count, megabytes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(IMAGES))
    parser.add_argument("--side", type=int, default=5, help="the window's side")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the numbers of images")
    options = parser.parse_args()

    def table(row: Callable[[str, int, float], list[object]], *header: str) -> None:
        print_table(
            ["Network", "Images", *header], (row(name, options.side, options.scale) for name in options.networks)
        )
        print()

    # A child's peak memory starts from its parent's, so the commands run while this process is still small.
    command(options.networks[0], options.side, 1)  # Compiles the kernels if need be.
    table(as_a_command, "Whole command, s", "ms an image", "Peak MB")
    table(
        against_numpy,
        "NumPy, ms",
        "Sweep, ms",
        "Ratio",
        "Whole call, ms",
        "Ratio",
        "float32 images, ms",
        "float64 images, ms",
        "Failing, ours / NumPy",
    )
    table(on_a_data_set, "1 thread, ms", "2 threads, ms", "Ratio")


if __name__ == "__main__":
    main()
