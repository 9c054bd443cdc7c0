"""FINN's stages of `TFC_1W1A` against the network as it was exported, and copies of it with one small change each.

A change is one weight flipped, or one threshold moved by one step, in a layer drawn at random. One thread.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import bnnverify
from benchmarks.common import SHARED, print_table
from bnnverify.model.linear import Dense, per_neuron
from bnnverify.model.network import Network
from bnnverify.model.nodes import Sum

FOLDER = SHARED / "public/finn"
_STEP = 2 + 2.0**-30  # Sums of ±1 go in steps of 2, and rounding must not leave a shift just short of one.
OPTIONS: dict[str, Any] = {"range": (0, 1), "threads": 1, "timeout": 10}


def changed(network: Network, rng: np.random.Generator) -> tuple[Network, int]:
    """A copy with one change, and the layer that has it."""
    places = [place for place, node in enumerate(network.nodes) if isinstance(node, Sum)]
    layer = int(rng.integers(len(places)))
    node = network.nodes[places[layer]]
    assert isinstance(node, Sum)
    (term,), neuron = node.terms, rng.integers(node.size)
    weights, shift = term.linear.weights.copy(), per_neuron(term.linear, node.shift).copy()
    if rng.random() < 0.5:
        weights[neuron, rng.integers(weights.shape[1])] *= -1
    else:
        shift[neuron] += rng.choice([-_STEP, _STEP]) * per_neuron(term.linear, term.scale)[neuron]
    nodes = list(network.nodes)
    nodes[places[layer]] = replace(node, terms=(replace(term, linear=Dense(weights)),), shift=shift)
    return replace(network, nodes=tuple(nodes)), layer


def stages(network: Network) -> Iterator[list[object]]:
    for stage in ("converted", "streamlined", "lowered"):
        for arithmetic in ("exact", "float32"):
            result = bnnverify.compare(network, FOLDER / f"TFC_1W1A.{stage}.onnx", arithmetic=arithmetic, **OPTIONS)
            yield [stage, arithmetic, result.reason or result.verdict, result.engine, result.seconds]


def changes(network: Network, count: int, seed: int) -> Iterator[list[object]]:
    rng, results = np.random.default_rng(seed), dict[int, list[bnnverify.Result]]()
    for _ in range(count):
        copy, layer = changed(network, rng)
        results.setdefault(layer, []).append(bnnverify.compare(network, copy, arithmetic="exact", **OPTIONS))
    for layer, found in sorted(results.items()):
        verdicts, seconds = Counter(result.verdict for result in found), [result.seconds for result in found]
        located = sum(result.first_difference == layer for result in found)
        counts = [verdicts[bnnverify.Verdict(name)] for name in ("different", "equivalent", "unknown")]
        yield [layer, len(found), *counts, located, float(np.median(seconds)), max(seconds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    network = bnnverify.load(FOLDER / "TFC_1W1A.onnx")
    print_table(["Stage", "Arithmetic", "Ends", "Engine", "Seconds"], stages(network))
    print()
    header = ["Layer", "Copies", "different", "equivalent", "unknown", "Layer named", "Median seconds", "Most"]
    print_table(header, changes(network, arguments.copies, arguments.seed))


if __name__ == "__main__":
    main()
