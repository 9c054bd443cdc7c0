"""Uniform 5×5 occlusion on one convolutional design at growing image sizes: does a position's cost stay the same?

The network has random weights and a class that holds nearly everywhere, so that positions are walked to their end.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.common import print_table
from benchmarks.limits import convolutions
from bnnverify.api.task import Task
from bnnverify.model.images import Images
from bnnverify.model.queries import OcclusionQuery


def measure(side: int, arithmetic: str, seconds: float) -> list[object]:
    """Runs in a process of its own, for the sake of the memory figure. Positions are timed from the first slice on."""
    options = {"size": (5, 5), "range": (0, 255), "channels": "grey", "report": "positions", "threads": 1}
    query, rng = (
        OcclusionQuery.parse(options | {"arithmetic": arithmetic, "timeout": seconds}),
        np.random.default_rng(0),
    )
    marks: list[tuple[float, int]] = []
    for size in (32, side):  # The first loads the kernels.
        network, image = convolutions(rng, size), rng.integers(0, 256, (3, size, size), dtype=np.uint8)
        asked, start = query if size == side else query.model_copy(update={"position": (0, 0)}), time.process_time()
        list(Task(network, asked, Images(image)).results(lambda now: marks.append((time.process_time(), now.done))))
    marks = marks or [(np.nan, 0)]
    (first, before), (last, done) = marks[0], marks[-1]
    each = (last - first) / (done - before) if done > before else np.nan
    return [
        side,
        arithmetic,
        first - start,
        done,
        1000 * each,
        each * (side - 4) ** 2,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sides", nargs="*", type=int, default=[160, 224])
    parser.add_argument("--seconds", type=float, default=10, help="the time-out of each query")
    given = parser.parse_args()

    def row(side: int, arithmetic: str) -> list[object]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            return pool.submit(measure, side, arithmetic, given.seconds).result()

    header = ["Side", "Arithmetic", "Set-up, s", "Positions done", "ms a position", "s for all", "Peak MB"]
    print_table(header, (row(side, arithmetic) for side in given.sides for arithmetic in ("exact", "float32")))


if __name__ == "__main__":
    main()
