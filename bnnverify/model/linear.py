"""The forms of a linear map: dense, sparse, convolutional and diagonal.

All act on flat vectors and work in the weights' own type, be it a float or Python ints. They share:

- `filters`: the distinct rows, listed entry by entry. Neuron j uses filter `j // (outputs // filters.height)`.
- `rows(neurons)`: those neurons' rows. A column from `inputs` on stands for an entry of `constants`.
- `with_filters(weights)`: the same form with other weights in place of `filters.weights`.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bnnverify.model.errors import InputError
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows
from bnnverify.model.sliding import Sliding

NO_CONSTANTS = np.zeros(0, dtype=np.int64)


# Some OpenBLAS kernels compute on stale memory in lanes that they then drop, and NumPy would warn of that.
_product = np.errstate(invalid="ignore")(np.matmul)


def _refill(pattern: Array, weights: Array) -> Array:
    filled = np.zeros(pattern.shape, dtype=weights.dtype)
    filled[pattern != 0] = weights
    return filled


@dataclass(frozen=True, eq=False)
class Dense:
    """A matrix with one row per neuron."""

    weights: Array
    constants = NO_CONSTANTS

    def __post_init__(self) -> None:
        if self.weights.ndim != 2 or not self.weights.size:
            raise InputError("weights must be a matrix with at least one row and one column")

    @property
    def inputs(self) -> int:
        return self.weights.shape[1]

    @property
    def outputs(self) -> int:
        return self.weights.shape[0]

    @cached_property
    def filters(self) -> Rows:
        return Rows.from_dense(self.weights)

    def rows(self, neurons: Array) -> Rows:
        return self.filters.take(neurons)

    def with_filters(self, weights: Array) -> "Dense":
        return Dense(_refill(self.weights, weights))

    @cached_property
    def _mostly_zero(self) -> bool:
        return self.weights.size >= 1 << 15 and 12 * int(np.count_nonzero(self.weights)) <= self.weights.size

    def apply(self, values: Array) -> Array:
        """[N, inputs] → [N, outputs]. For one vector, reading many zeros takes longer than skipping them."""
        return self.filters.dot(values) if len(values) == 1 and self._mostly_zero else _product(values, self.weights.T)


@dataclass(frozen=True, eq=False)
class Sparse:
    """A matrix that is almost all zero. No row names a column twice."""

    filters: Rows
    inputs: int
    constants = NO_CONSTANTS

    def __post_init__(self) -> None:
        columns = self.filters.columns
        if self.outputs < 1:
            raise InputError("a layer needs at least one neuron")
        if columns.size and not 0 <= columns.min() <= columns.max() < self.inputs:
            raise InputError(f"columns must lie in 0..{self.inputs - 1}")

    @property
    def weights(self) -> Array:
        return self.filters.weights

    @property
    def outputs(self) -> int:
        return self.filters.height

    def rows(self, neurons: Array) -> Rows:
        return self.filters.take(neurons)

    def with_filters(self, weights: Array) -> "Sparse":
        return Sparse(self.filters._replace(weights=weights).keep(weights != 0), self.inputs)

    def apply(self, values: Array) -> Array:
        """[N, inputs] → [N, outputs]."""
        return self.filters.dot(values)


@dataclass(frozen=True, eq=False)
class Conv:
    """A convolution with weights [filters, channels / groups, rows, columns].

    The output is flat in (filter, row, column) order. So is the input, unless `channels_last`.
    `constants` holds what pads each input channel: -1, 0 or 1. Left empty, it means zeros.
    """

    weights: Array
    sliding: Sliding
    channels_last: bool = False
    constants: Array = field(default_factory=lambda: NO_CONSTANTS)

    def __post_init__(self) -> None:
        channels = self.sliding.shape[0]
        if self.weights.ndim != 4 or not self.weights.size or self.weights.shape[2:] != self.sliding.size:
            raise InputError("a convolution's weights must be [filters, channels, rows, columns]")
        if channels % self.weights.shape[1] or len(self.weights) % self.groups:
            raise InputError(f"weights of shape {self.weights.shape} do not fit {channels} channels")
        if len(self.constants) not in (0, channels) or not np.isin(self.constants, (-1, 0, 1)).all():
            raise InputError("a convolution is padded with -1, 0 or 1, one value per channel")
        fill = self.constants if len(self.constants) else np.zeros(channels)
        object.__setattr__(self, "constants", fill.astype(np.int64))

    @property
    def groups(self) -> int:
        return self.sliding.shape[0] // self.weights.shape[1]

    @property
    def inputs(self) -> int:
        return math.prod(self.sliding.shape)

    @property
    def output_shape(self) -> tuple[int, int, int]:
        return (len(self.weights), *self.sliding.output)

    @property
    def outputs(self) -> int:
        return math.prod(self.output_shape)

    @cached_property
    def filters(self) -> Rows:
        return Rows.from_dense(self.weights.reshape(len(self.weights), -1))

    def rows(self, neurons: Array) -> Rows:
        """Padding may make a row name a constant's column more than once."""
        channels, height, width = self.sliding.shape
        depth = self.weights.shape[1]
        filters, places = np.divmod(neurons, self.sliding.places)
        group = filters // (len(self.weights) // self.groups)
        channel = (group[:, None] * depth + np.arange(depth))[:, :, None]
        pixel = self.sliding.taps[places][:, None, :]
        columns = pixel * channels + channel if self.channels_last else channel * (height * width) + pixel
        if any(self.sliding.padding):
            columns = np.where(pixel < 0, self.inputs + channel, columns)
        shape = (len(neurons), self.weights[0].size)
        return Rows.from_table(columns.reshape(shape), self.weights[filters].reshape(shape))

    def with_filters(self, weights: Array) -> "Conv":
        return replace(self, weights=_refill(self.weights, weights))

    def apply(self, values: Array) -> Array:
        """[N, inputs] → [N, outputs], with `constants` in the padding."""
        channels, height, width = self.sliding.shape
        if self.channels_last:
            images = values.reshape(-1, height, width, channels).transpose(0, 3, 1, 2)
        else:
            images = values.reshape(-1, channels, height, width)
        patches = self.sliding.patches(images, self.constants).transpose(0, 1, 4, 5, 2, 3)
        columns = patches.reshape(len(values), self.groups, -1, self.sliding.places)
        kernels = self.weights.reshape(self.groups, -1, self.weights[0].size)
        return _product(kernels, columns).reshape(len(values), -1)


@dataclass(frozen=True, eq=False)
class Diagonal:
    """Each value times one weight. `weights` is a column with a row for each of some equal runs of the values."""

    weights: Array
    inputs: int
    constants = NO_CONSTANTS

    @property
    def outputs(self) -> int:
        return self.inputs

    @cached_property
    def filters(self) -> Rows:
        return Rows.from_dense(self.weights)

    def rows(self, neurons: Array) -> Rows:
        return Rows.from_table(neurons[:, None], self.weights[neurons // (self.inputs // len(self.weights))])

    def with_filters(self, weights: Array) -> "Diagonal":
        return replace(self, weights=_refill(self.weights, weights))

    def apply(self, values: Array) -> Array:
        """[N, inputs] → [N, outputs]."""
        return (values.reshape(len(values), len(self.weights), -1) * self.weights).reshape(len(values), -1)


Linear = Dense | Sparse | Conv | Diagonal


def identity(size: int) -> Diagonal:
    return Diagonal(np.ones((1, 1)), size)


def with_weights(linear: Linear, weights: Array) -> Linear:
    """The same form with another array in place of `weights`. Unlike `with_filters`, this lists no entries."""
    return linear.with_filters(weights) if isinstance(linear, Sparse) else replace(linear, weights=weights)


def cast(linear: Linear, dtype: type) -> Linear:
    """The same weights in another type."""
    return with_weights(linear, linear.weights.astype(dtype))


def filter_count(linear: Linear) -> int:
    """Outside a convolution, this is the number of neurons."""
    return linear.outputs if isinstance(linear, Sparse) else len(linear.weights)


def fold_filters(linear: Linear, operation: np.ufunc, values: Array) -> Array:
    """Reduce an array that is shaped like `weights` to one value per filter."""
    if isinstance(linear, Sparse):
        return linear.filters.fold(operation, values)
    return operation.reduce(values.reshape(len(values), -1), axis=1)


def per_weight(linear: Linear, values: Array) -> Array:
    """One value per filter, in a shape that broadcasts with `weights`."""
    if isinstance(linear, Sparse):
        return np.repeat(values, linear.filters.lengths)
    return values.reshape(-1, *[1] * (linear.weights.ndim - 1))


def largest_sizes(linear: Linear) -> Array:
    """Per filter, the largest size of a weight, or 1 if all are zero."""
    high, low = (fold_filters(linear, operation, linear.weights) for operation in (np.maximum, np.minimum))
    sizes = np.maximum(high, -low)
    return np.where(sizes > 0, sizes, 1.0)


def is_even(linear: Linear, sizes: Array) -> Array:
    """Per filter, whether all its weights but zeros have its size."""
    weights, spread = linear.weights, per_weight(linear, sizes)
    return ~fold_filters(linear, np.logical_or, (weights != spread) & (weights != -spread) & (weights != 0))


def per_neuron(linear: Linear, values: Array) -> Array:
    """Spread one value per filter, or one for all, over the neurons."""
    return values if len(values) == linear.outputs else np.repeat(values, linear.outputs // len(values))
