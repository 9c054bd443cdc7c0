"""Whole searches over radii and windows on `sakai`, and `sat` for each class, through the public calls on all cores."""

import argparse
import resource
import time
from collections.abc import Callable, Iterator
from functools import partial

import bnnverify
from benchmarks.common import data_set, network_path, print_table
from bnnverify.model.results import Result

_IMAGES = range(10)


def _timed(call: Callable[[], Result]) -> tuple[float, Result]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def _rows() -> Iterator[list[object]]:
    network, images = bnnverify.load(network_path("sakai")), data_set("sakai")[0]
    robustness = partial(bnnverify.robustness, network, range=(0, 255), levels=256)
    free = partial(bnnverify.occlusion, network, range=(0, 255), levels=256, mode="free")
    robustness(images[0], radius=1), free(images[0], size=(4, 4), position=(10, 10))  # Load the kernels.
    for norm in ("linf", "l0"):
        seconds, result = _timed(partial(robustness, images[7], norm=norm, minimum=True))
        assert result.radius
        yield [f"smallest {norm} radius, image 7", seconds, seconds, f"{result.radius.lower} to {result.radius.upper}"]
    for name, options in (
        ("free 4×4 window, all 625 positions", {"size": (4, 4), "report": "positions"}),
        ("free 5×5 window at the centre", {"size": (5, 5), "position": (11, 11)}),
    ):
        times, results = zip(*(_timed(partial(free, images[index], **options)) for index in _IMAGES), strict=True)
        robust = sum(result.verdict == "robust" for result in results)
        outcome = f"{robust} robust, {sum(bool(result.undecided) for result in results)} with undecided positions"
        yield [f"{name}, {len(times)} images", sum(times) / len(times), max(times), outcome]
    for name, high in (("dense-wide", 1), ("dense-large", 1), ("sakai", 255)):
        reach = partial(bnnverify.sat, bnnverify.load(network_path(name)), range=(0, high), levels=256)
        times, results = zip(*(_timed(partial(reach, target=target)) for target in range(10)), strict=True)
        reached = sum(result.verdict == "sat" for result in results)
        yield [f"sat for each class of {name}", sum(times) / len(times), max(times), f"{reached} sat"]


def _endurance(seconds: float) -> list[object]:
    """A query that no engine finishes."""
    options = {"range": (0, 255), "levels": 256, "norm": "l0", "radius": 6, "threads": 1, "timeout": seconds}
    result = bnnverify.robustness(network_path("sakai"), data_set("sakai")[0][0], **options)
    return [result.seconds, result.verdict, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--endurance", type=float, metavar="SECONDS", help="measure one long search's memory instead")
    if seconds := parser.parse_args().endurance:
        print_table(["Seconds", "Verdict", "Peak MB"], [_endurance(seconds)])
    else:
        print_table(["Query", "Mean s", "Longest s", "Outcome"], _rows())


if __name__ == "__main__":
    main()
