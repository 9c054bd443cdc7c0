"""The nodes of a saved network, whose numbers come as arrays of float64. Each float stands for its exact value."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .whole import Array, Matrix, exact, need, room, whole

Json = dict[str, Any]
COARSEST = 2.0**40


def grain(floats: Array) -> float:
    """The largest power of two that divides all these."""
    mantissas, exponents = np.frexp(floats[floats != 0])
    bits = np.ldexp(mantissas, 53).astype(np.int64)
    return float(np.ldexp((bits & -bits).astype(float), exponents - 53).min(initial=COARSEST))


def naturals(values: Any, least: int = 0, below: int = 1 << 26) -> Any:
    values = np.asarray(values, dtype=float)
    need(((least <= values) & (values < below) & (values == np.rint(values))).all(), "a size or index is out of range")
    return values.astype(np.int64)


def runs(values: Any, count: int) -> Array:
    """Numbers that each stand for an equal run of so many values."""
    need(count % len(values := np.ravel(values)) == 0 and np.isfinite(values).all(), "a list does not fit its node")
    return np.repeat(values, count // len(values))


class TappedTerm:
    """`scale` times weights [groups, filters, n], over `below`, times the values that `taps` [groups, n, places] picks.

    Taps past the source's end pick -1, 0 and 1. Results are in the order of groups, filters and places.
    """

    def __init__(self, source: int, form: str, weights: Array, below: int, taps: Array, scale: Any = 1.0) -> None:
        room(len(weights), weights.shape[1], taps.shape[2])
        self.source, self.form, self.matrix, self.below, self.taps = source, form, Matrix(weights), below, taps
        self.shape = (*weights.shape[:2], taps.shape[2])
        self.scale = runs(scale, math.prod(self.shape))

    def picked(self, values: Array, one: int) -> Array:
        return np.concatenate([values, whole([-one, 0, one])])[self.taps]

    def rows(self, neurons: Array, columns: Array, width: int) -> Array:
        """These neurons' weights on these different values of a source of this width."""
        room(len(neurons), max(len(columns), self.taps.shape[1]))
        if self.form == "dense":
            return self.matrix.entries[0][np.ix_(neurons, columns)]
        groups, filters, places = np.unravel_index(neurons, self.shape)
        slots = np.full(width + 3, len(columns))
        slots[columns] = np.arange(len(columns))
        rows = np.zeros((len(neurons), len(columns) + 1), self.matrix.entries.dtype)
        np.put_along_axis(rows, slots[self.taps[groups, :, places]], self.matrix.entries[groups, filters], axis=1)
        return rows[:, :-1]

    @cached_property
    def sizes(self) -> tuple[Array, Array, Array, float]:
        """The weights' sizes, each neuron's largest and how many are not 0, and the grain of them all, scaled."""
        sizes = abs(self.matrix.entries).astype(float) / self.below
        most, count = (runs(part, len(self.scale)) for part in (sizes.max(axis=2), (sizes > 0).sum(axis=2)))
        return sizes, most * abs(self.scale), count, grain(self.scale) / self.below


def identity(source: int, width: int, weights: Any = 1.0, scale: Any = 1.0) -> TappedTerm:
    taps = np.arange(width)[:, None, None]
    return TappedTerm(source, "diagonal", *exact(runs(weights, width)[:, None, None]), taps, scale)


class Vertex(NamedTuple):
    """A sum has `terms` and a `bias`. The others have one term, the identity, and value i uses row `table[i]`."""

    kind: str
    size: int
    spec: Json
    terms: list[TappedTerm]
    bias: Any = None
    table: Any = None


def _windows(spec: Json, extent: Any, width: int) -> Array:
    """[channels, cells, places]: the input under each cell of a sliding window, or -1 in the padding."""
    channels, *sides = naturals(spec["input"], 1).tolist()
    need(channels * sides[0] * sides[1] == width, "a window's input is not its source")
    pads, lines = naturals(spec["padding"]), []
    for axis, (cells, stride, gap) in enumerate(naturals([extent, spec["stride"], spec["dilation"]], 1).T):
        starts = np.arange(-pads[axis], sides[axis] + pads[axis + 2] - (cells - 1) * gap, stride)
        room(cells, len(starts))
        line = np.arange(cells)[:, None] * gap + starts
        lines.append(np.where((line >= 0) & (line < sides[axis]), line, -width))
    room(channels, lines[0].size, lines[1].size)
    pixels = (lines[0][:, None, :, None] * sides[1] + lines[1][:, None]).reshape(len(lines[0]) * len(lines[1]), -1)
    channel = np.arange(channels)[:, None, None]
    inputs = pixels * channels + channel if spec.get("channels_last") else channel * (width // channels) + pixels
    return np.where(pixels < 0, -1, inputs)


def _term(spec: Json, source: int, width: int) -> TappedTerm:
    if sparse := spec.get("sparse"):
        lengths, columns = naturals(np.diff(sparse["starts"])), naturals(sparse["columns"], 0, width)
        room(len(lengths), longest := lengths.max(initial=1))
        used = np.arange(longest) < lengths[:, None]
        need(len(np.unique(np.nonzero(used)[0] * width + columns)) == len(columns), "a sparse row repeats a column")
        weights, taps = np.zeros(used.shape), np.full(used.shape, width + 1)
        weights[used], taps[used] = sparse["weights"], columns
        return TappedTerm(source, "sparse", *exact(weights[:, None]), taps[:, :, None], spec["scale"])
    if "weights" not in spec:
        return identity(source, width, spec.get("diagonal", 1.0), spec["scale"])
    weights = spec["weights"]
    if not (conv := spec.get("conv")):
        need(weights.shape[1:] == (width,), "a matrix does not fit its source")
        return TappedTerm(source, "dense", *exact(weights[None]), np.arange(width)[None, :, None], spec["scale"])
    taps = _windows(conv, weights.shape[2:], width)
    pads = width + naturals(runs(conv["pad_values"], len(taps)) + 1, 0, 3)
    taps = np.where(taps < 0, pads[:, None, None], taps).reshape(-1, weights[0].size, taps.shape[2])
    form = "padded" if conv["pad_values"].any() else "conv"
    return TappedTerm(source, form, *exact(weights.reshape(len(taps), -1, weights[0].size)), taps, spec["scale"])


def staircase(source: int, width: int, spec: Json) -> Vertex:
    thresholds, values = spec["thresholds"], spec["values"]
    need(values.shape == (len(thresholds), thresholds.shape[1] + 1), "a staircase does not fit its values")
    need((thresholds[:, 1:] >= thresholds[:, :-1]).all(), "thresholds must ascend")
    spec = spec | {"exact": exact(values), "grain": grain(values), "inexact": (values != np.float32(values)).any()}
    spec["strict"] = np.broadcast_to(spec.get("strict", 0), thresholds.shape) > 0
    return Vertex("steps", width, spec, [identity(source, width)], table=naturals(runs(spec.get("table", 0), width)))


def append(nodes: list[Vertex], network: Json) -> None:
    """Add a network's nodes, on the input that is node 0."""
    places, entries = [0], 0
    for spec in network["nodes"][1:]:
        sources = [places[naturals(part["source"])] for part in spec.get("terms", [spec])]
        source, width = sources[0], nodes[sources[0]].size
        if spec["kind"] == "sum":
            terms = []
            for part, own in zip(spec["terms"], sources, strict=True):
                terms.append(term := _term(part, own, nodes[own].size))
                room((entries := entries + term.taps.size + len(term.scale)) // 2)
            (width,) = {len(term.scale) for term in terms}
            node = Vertex("sum", width, spec, terms, runs(spec["bias"], width))
        elif spec["kind"] == "pool":
            taps = _windows(spec, spec["size"], width)
            taps = np.where(taps < 0, taps.max(axis=1, keepdims=True), taps).transpose(0, 2, 1)
            table = naturals(taps.reshape(-1, taps.shape[2]))
            signs = runs(np.where(spec["minimum"], -1, 1), len(table))
            node = Vertex("pool", len(table), spec | {"signs": signs}, [identity(source, width)], table=table)
        elif spec["kind"] == "ramp":
            need((np.diff(spec["kinks"]) >= 0).all(), "kinks must ascend")
            table = naturals(runs(spec.get("table", 0), width))
            node = Vertex("ramp", width, spec, [identity(source, width)], table=table)
        else:
            need(spec["kind"] == "steps", "a node is of an unknown kind")
            node = staircase(source, width, spec)
        places.append(len(nodes))
        nodes.append(node)
        room((entries := entries + width + np.size(node.table)) // 2)
