"""The parts that both forms of a JSON network are made of: linear maps, pools and staircases."""

import math
from typing import Any, NamedTuple

import numpy as np

from bnnverify.formats.files import located
from bnnverify.formats.geometry import bounded
from bnnverify.formats.json_schema import ConvJson, LinearJson, PoolJson, QuantizerJson, SparseJson
from bnnverify.model.errors import InputError
from bnnverify.model.linear import Conv, Dense, Linear, Sparse
from bnnverify.model.network import MAX_WIDTH
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows
from bnnverify.model.sliding import Sliding


class Incoming(NamedTuple):
    """What reaches a part. The shape is empty before the first layer of a file without `input_shape`."""

    shape: tuple[int, ...]
    channels_last: bool = False

    @classmethod
    def after(cls, part: Linear | Pool) -> "Incoming":
        return cls(part.output_shape if isinstance(part, Conv | Pool) else (part.outputs,))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def cube(self) -> tuple[int, int, int]:
        if len(self.shape) < 2:
            raise InputError("input: give [channels, height, width], since what comes before is flat")
        first, second, third = self.shape if len(self.shape) == 3 else (1, *self.shape)
        return (third, first, second) if self.channels_last else (first, second, third)


def read_linear(spec: LinearJson, incoming: Incoming) -> Linear:
    if (spec.weights is None) == (spec.sparse is None):
        raise InputError("give either weights or sparse")
    if np.ndim(spec.weights) == 4:
        with located("conv"):
            return _conv(spec.weights, spec.conv or ConvJson.model_validate({}), incoming)
    if spec.conv:
        raise InputError("weights: a convolution needs [filters][channels][rows][columns]")
    if spec.sparse:
        with located("sparse"):
            return _sparse(spec.sparse, incoming)
    return Dense(spec.weights)


def _sparse(spec: SparseJson, incoming: Incoming) -> Sparse:
    rows = Rows(spec.starts, spec.columns, spec.weights)
    if len(rows.columns) != len(rows.weights):
        raise InputError(f"there are {len(rows.columns)} columns for {len(rows.weights)} weights")
    if rows.height < 1 or rows.starts[0] or rows.starts[-1] != len(rows.columns) or (rows.lengths < 0).any():
        raise InputError(f"starts must rise from 0 to the number of entries, {len(rows.columns)}")
    if not (spec.inputs or incoming.shape):
        raise InputError("give inputs, or the network's input_shape")
    sparse = Sparse(rows, spec.inputs or incoming.size)
    keys = np.sort(rows.owners * min(sparse.inputs, MAX_WIDTH) + rows.columns)
    if len(repeats := keys[1:][keys[1:] == keys[:-1]]):
        row, column = divmod(int(repeats[0]), sparse.inputs)
        raise InputError(f"row {row} names column {column} twice")
    return sparse.with_filters(rows.weights)


def _conv(weights: Array, spec: ConvJson, incoming: Incoming) -> Conv:
    shape = spec.input or incoming.cube()
    sliding = bounded(Sliding(shape, weights.shape[2:], spec.stride, spec.padding, spec.dilation))
    channels_last = incoming.channels_last if spec.channels_last is None else spec.channels_last
    fill = one_or_each(0 if spec.pad_values is None else spec.pad_values, shape[0], "pad_values")
    return Conv(weights, sliding, channels_last, fill)


def read_pool(spec: PoolJson, incoming: Incoming) -> Pool:
    shape = spec.input or incoming.cube()
    sliding = bounded(Sliding(shape, spec.size, spec.stride or spec.size, spec.padding, spec.dilation))
    return Pool(sliding, np.array([False] * shape[0] if spec.minimum is None else spec.minimum, dtype=bool))


def one_or_each(values: Any, count: int, name: str) -> Array:
    if np.ndim(values) and len(values) != count:
        raise InputError(f"{name}: give one number or {count}, not {len(values)}")
    return np.full(count, values)


def read_domain(spec: QuantizerJson) -> tuple[float, float]:
    low, high = spec.domain
    domain = (-math.inf if low is None else low, math.inf if high is None else high)
    if domain[0] > domain[1]:
        raise InputError("domain: low is above high")
    return domain
