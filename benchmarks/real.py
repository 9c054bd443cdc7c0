"""L∞ robustness of `dense-small`: over the reals against Marabou, and on 256 levels against a plain CP-SAT model.

Marabou is the PyPI package `maraboupy`. All run on one thread. Our times are whole calls, with the replay.
"""

import argparse
from collections.abc import Iterator
from contextlib import chdir
from fractions import Fraction
from tempfile import TemporaryDirectory

import numpy as np

import bnnverify
from benchmarks.common import data_set, network_path, print_table
from benchmarks.real_peers import Verdict
from bnnverify.model.errors import EngineError
from bnnverify.model.network import Network
from bnnverify.model.rationals import Array
from bnnverify.solvers.runtime import child, pool
from bnnverify.solvers.runtime.limits import Limits

PEERS = {"marabou": "real", "plain_cpsat": 256}
HEADER = ["Peer", "Levels", "Radius", "Queries", "We decide", "Our s", "Peer decides", "Peer contradicts us"]
HEADER += ["Peer's s on those it decides", "Our s on those", "Ratio"]


def ours(network: Network, image: Array, radius: int, levels: object, timeout: float) -> bnnverify.Result:
    options = {"range": (0, 1), "ties": "violate", "threads": 1, "timeout": timeout}
    return bnnverify.robustness(network, image, radius=Fraction(radius, 255), levels=levels, **options)


def theirs(peer: str, network: Network, image: Array, radius: int, label: int, timeout: float) -> Verdict:
    """The child gets a second more than the limit, for starting and for building the model."""
    low, high = (np.clip(image.ravel().astype(int) + change, 0, 255) for change in (-radius, radius))
    limits = Limits.start().within(timeout + 1)
    try:
        verdict, seconds = pool.call(f"benchmarks.real_peers:{peer}", (network, low, high, label), limits.expired)
    except (child.Stopped, EngineError):
        return "unknown", timeout
    return (verdict, seconds) if seconds <= timeout else ("unknown", timeout)


def rows(arguments: argparse.Namespace) -> Iterator[list[object]]:
    network, images = bnnverify.load(network_path("dense-small")), data_set("dense-small")[0][: arguments.images]
    labels = [prediction.label for prediction in bnnverify.predict(network, images, range=(0, 1))]
    for peer in arguments.peers:
        for image in images:  # Loads the kernels.
            ours(network, image, max(arguments.radii), PEERS[peer], arguments.timeout)
        for radius in arguments.radii:
            results = [ours(network, image, radius, PEERS[peer], arguments.timeout) for image in images]
            answers = [
                theirs(peer, network, image, radius, label, arguments.timeout)
                for image, label in zip(images, labels, strict=True)
            ]
            decided = [(r, *answer) for r, answer in zip(results, answers, strict=True) if answer[0] != "unknown"]
            their_seconds, our_seconds = sum(row[2] for row in decided), sum(row[0].seconds for row in decided)
            yield [
                *(peer, PEERS[peer], f"{radius}/255", len(images)),
                sum(result.verdict != "unknown" for result in results),
                sum(result.seconds for result in results),
                len(decided),
                sum(result.verdict not in (verdict, "unknown") for result, verdict, _ in decided),
                *((their_seconds, our_seconds, their_seconds / our_seconds) if decided else "---"),
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=8, help="how many test images; the full run takes 50")
    parser.add_argument("--timeout", type=float, default=4, help="seconds a query; the full run takes 10")
    parser.add_argument("--radii", type=int, nargs="+", default=[1, 2, 3], help="in steps of 1/255")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    with TemporaryDirectory() as scratch, chdir(scratch):  # Marabou leaves a file wherever it fails.
        print_table(HEADER, rows(parser.parse_args()))


if __name__ == "__main__":
    main()
