"""A circuit with only Boolean inputs, no budget and no bands, for the engines that know none of those."""

from typing import NamedTuple

import numpy as np

from bnnverify.encoders.circuit import Builder, Circuit
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows, offsets, spans


class Boolean(NamedTuple):
    """Row i of `digits` gives the original input i as a weighted sum of the new circuit's inputs."""

    circuit: Circuit
    digits: Rows


def boolean(circuit: Circuit) -> Boolean:
    """Write each input in digits worth 1, 2, 4, … and a last one that makes up its top.

    Every value has a spelling and every spelling is a value, so the digits need no constraint.
    """
    inputs, circuit = np.arange(circuit.inputs), without_bands(without_budget(circuit))
    counts = np.frexp(circuit.top)[1].astype(np.int64)
    starts = offsets(counts)
    worth = 1 << spans(np.zeros_like(counts), counts)
    worth[starts[1:] - 1] = circuit.top - (1 << (counts - 1)) + 1
    digits = Rows(starts, np.arange(len(worth)), worth)
    own = digits if len(inputs) == circuit.inputs else digits.take(inputs)
    if len(worth) == circuit.inputs:
        return Boolean(circuit, own)
    ones = np.ones(circuit.gates, dtype=np.int64)
    gates = Rows(offsets(ones), len(worth) + np.arange(circuit.gates), ones)
    rows = circuit.rows.substituted(Rows.stack([digits, gates]))
    return Boolean(Circuit(np.ones_like(worth), rows, circuit.thresholds, circuit.blocks), own)


def without_bands(circuit: Circuit) -> Circuit:
    """The same question with the runtime's choices as further inputs, which come last and which no budget counts.

    A gate with a band needs the sum from which it is sure, and its choice is worth the width of the band.
    """
    if circuit.bands is None:
        return circuit
    rows, (possible, sure) = circuit.rows, circuit.bands
    free = possible < sure
    count = int(free.sum())
    choices = Rows(offsets(free.astype(np.int64)), circuit.inputs + np.arange(count), (sure - possible)[free])
    rows = rows._replace(columns=rows.columns + count * (rows.columns >= circuit.inputs)).beside(choices)
    return Circuit(np.append(circuit.top, np.ones(count, dtype=np.int64)), rows, sure, circuit.blocks, circuit.budget)


def without_budget(circuit: Circuit) -> Circuit:
    """The same question with the budget as further gates."""
    budget = circuit.budget
    if budget is None:
        return circuit
    builder = Builder(circuit.top)
    for start, end in zip(circuit.blocks[:-1], circuit.blocks[1:], strict=True):
        builder.add(circuit.rows.take(np.arange(start, end)), circuit.cuts[:, start:end], split=False)
    within = budget.add_gates(builder)
    builder.add_one([circuit.inputs + circuit.gates - 1, within], [1, 1], 2)
    return builder.finish()


def spelt(values: Array, digits: Rows) -> Array:
    """Digits that add up to these values of the original inputs."""
    lasts = digits.starts[1:] - 1
    high = values >= 1 << (digits.lengths - 1)
    bits = (values - high * digits.weights[lasts])[digits.owners] >> spans(0 * lasts, digits.lengths) & 1
    bits[lasts] = high
    return bits
