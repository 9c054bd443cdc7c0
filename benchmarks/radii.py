"""The traffic-sign networks over the reals: the L∞ radii that intervals prove, that we prove, and that we falsify.

Radii are in steps of 0..255, for the first test images that each network classifies correctly.
"""

import argparse
import itertools
import math
import multiprocessing
import statistics
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from functools import cache, partial
from typing import Any

import bnnverify
from benchmarks.common import data_set, network_path, print_table
from bnnverify.encoders.problem import Problem
from bnnverify.model.ball import Ball
from bnnverify.model.goals import ClassGoal
from bnnverify.model.network import Network
from bnnverify.model.scale import Scale

RANGE = (Fraction(0), Fraction(255))
TOLERANCE = Fraction(1, 10_000)
HEADER = ["Network", "Image", "Intervals prove", "We prove", "Ratio", "Falsified at", "Seconds"]


@cache
def load(name: str) -> Network:
    return bnnverify.load(network_path(name))


def correct(name: str, count: int) -> list[int]:
    images, labels = data_set(name)
    predictions = bnnverify.predict(load(name), images, range=RANGE)
    return list(itertools.islice((i for i, found in enumerate(predictions) if found.label == labels[i]), count))


def interval_radius(name: str, index: int) -> Fraction:
    """The largest multiple of the tolerance at which interval bounds alone prove robustness."""
    network, (images, labels) = load(name), data_set(name)
    scale, goal = Scale.of(network, RANGE), ClassGoal(int(labels[index]), False)
    ball = Ball(network, scale.from_bytes(images[index].ravel()), scale, "linf")
    low, high = 0, int(RANGE[1] / TOLERANCE)
    while high - low > 1:
        middle = (low + high) // 2
        proved = Problem(network, ball.region(middle * TOLERANCE), goal).settled < 0
        low, high = (middle, high) if proved else (low, middle)
    return low * TOLERANCE


def row(timeout: float, case: tuple[str, int]) -> list[object]:
    name, index = case
    options = {"range": RANGE, "tolerance": TOLERANCE, "threads": 1, "timeout": timeout}
    result = bnnverify.robustness(load(name), data_set(name)[0][index], norm="linf", minimum=True, **options)
    assert result.radius
    intervals, lower, upper = interval_radius(name, index), result.radius.lower, result.radius.upper
    ratio = float(lower / intervals) if intervals else math.inf if lower else 1.0
    return [name, index, float(intervals), float(lower), ratio, float(upper or math.inf), result.seconds]


def medians(rows: Iterable[list[Any]]) -> list[float]:
    return [statistics.median(column) for column in list(zip(*rows, strict=True))[2:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2, help="images a network; the full run takes 10")
    parser.add_argument("--timeout", type=float, default=30, help="seconds an image")
    parser.add_argument("--sides", type=int, nargs="+", choices=[30, 48, 64], default=[30, 48, 64])
    parser.add_argument("--jobs", type=int, default=1, help="images at a time, each on one thread")
    arguments = parser.parse_args()
    names = [f"traffic-signs-{side}" for side in arguments.sides]
    cases = [(name, index) for name in names for index in correct(name, arguments.images)]
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        shown, kept = itertools.tee(pool.map(partial(row, arguments.timeout), cases))
        print_table(HEADER, shown)
    print("\nMedians:\n")
    groups = itertools.groupby(kept, lambda cells: cells[0])
    print_table(["Network", *HEADER[2:]], ([name, *medians(rows)] for name, rows in groups))


if __name__ == "__main__":
    main()
