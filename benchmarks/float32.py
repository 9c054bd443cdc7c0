"""What `arithmetic: float32` costs beside `exact`: verdicts that become unknown, witnesses that replay, and time.

A witness counts if it is marked `replays_in_float32` and onnxruntime, with and without its optimiser, confirms it.
"""

import argparse
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import onnxruntime

import bnnverify
from benchmarks.common import data_set, fastest, network_path, print_table
from bnnverify.model.results import Result

HEADER = [
    *("Network", "Query", "Images", "Robust if exact", "Then unknown", "For rounding"),
    *("Witnesses", "Marked and replayed", "Contradicted", "Exact s", "Float32 s", "Ratio"),
]
# Per network: the top of its range, and L∞ radii in 255ths of that at which most images are robust, and most are not.
NETWORKS: dict[str, tuple[int, int | str, int]] = {
    "dense-small": (1, 1, 16),
    "dense-wide": (1, "1/4", 16),
    "sakai": (255, "1/100", 4),
    "sparse-conv": (1, 13, 128),
    "conv-chain": (1, "1/16", 16),
    "dense-large": (1, "1/32", 16),
}
Options = dict[str, Any]


def queries(name: str, count: int) -> Iterator[tuple[str, int, Options]]:
    """Each query's title, how many images it takes, and its options."""
    top, small, large = NETWORKS[name]
    share = count // 4 if name in ("conv-chain", "dense-large") else count
    for side in (2, 5):
        yield f"occlusion {side}×{side}", share, {"size": (side, side)}
    for radius, part in ((small, 4), (large, 8)):
        yield f"L∞ {radius}", share // part, {"radius": Fraction(radius) * top / 255, "timeout": 0.5}
    yield "L∞ minimum", max(share // 40, 1), {"minimum": True, "timeout": 0.5}


def sessions(name: str) -> list[onnxruntime.InferenceSession]:
    made = []
    for level in ("ORT_DISABLE_ALL", "ORT_ENABLE_ALL"):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        options.intra_op_num_threads = 1
        made.append(onnxruntime.InferenceSession(network_path(name), options))
    return made


def confirms(session: onnxruntime.InferenceSession, result: Result) -> bool:
    assert result.witness
    (given,) = session.get_inputs()
    point = np.array(result.witness.input, dtype=np.float32).reshape(1, *given.shape[1:])
    return bool(session.run(None, {given.name: point})[0].argmax() != result.label)


def _listed(run: Callable[..., Iterator[Result]], arithmetic: str) -> list[Result]:
    return list(run(arithmetic=arithmetic))


def rows(name: str, arguments: argparse.Namespace) -> Iterator[list[object]]:
    network, runtimes = bnnverify.load(network_path(name)), sessions(name)
    common: Options = {"range": (0, NETWORKS[name][0]), "label": "predicted", "threads": 1}
    for title, count, options in queries(name, arguments.images):
        if arguments.query not in title:
            continue
        each = bnnverify.occlusion_each if "size" in options else bnnverify.robustness_each
        run = partial(each, network, data_set(name)[0][arguments.start :][:count], **common, **options)
        both = (partial(_listed, run, arithmetic) for arithmetic in ("exact", "float32"))
        seconds, results = zip(*fastest(*both, rounds=arguments.rounds), strict=True)
        robust = [after for before, after in zip(*results, strict=True) if before.verdict == "robust"]
        found = [(result, result.witness.replays_in_float32) for result in results[1] if result.witness]
        replayed = [all(confirms(runtime, result) for runtime in runtimes) for result, marked in found if marked]
        unknown = [result.reason for result in robust if result.verdict == "unknown"]
        counts = len(robust), len(unknown), unknown.count("rounding"), len(found), sum(replayed), replayed.count(False)
        yield [name, title, count, *counts, *seconds, seconds[1] / seconds[0]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(NETWORKS), help="default: all")
    parser.add_argument("--images", type=int, default=80, help="for occlusion; the slower queries take a share")
    parser.add_argument("--start", type=int, default=0, help="the first image")
    parser.add_argument("--rounds", type=int, default=2, help="the fastest counts; the first loads the kernels")
    parser.add_argument("--query", default="", help="take the queries whose title contains this")
    arguments = parser.parse_args()
    print_table(HEADER, (row for name in arguments.networks for row in rows(name, arguments)))


if __name__ == "__main__":
    main()
