"""A tensor that depends on the network's input."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bnnverify.formats.tracing.curves import INPUT_KEYS, Curves, Keys, Ramp
from bnnverify.model.chain import Layer
from bnnverify.model.errors import InputError, LimitError, UnsupportedError
from bnnverify.model.linear import Linear
from bnnverify.model.network import Normalizer
from bnnverify.model.nodes import Steps as Quantizer
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Array

MAX_TENSOR = 1 << 26  # Values in a constant.
MAX_SIGNAL = 1 << 22  # Values in a signal.
MAX_UNROLLED = 1 << 24  # Weights in a layer that has to be written out as a sparse one.
PADDING = -1


class Sums(NamedTuple):
    """The file's sums are `unit × linear(x) + offset`, where x is the signs or features before. Both per neuron."""

    linear: Linear
    unit: Array
    offset: Array


@dataclass(frozen=True, eq=False)
class Source:
    """The values that a signal is a function of: the inputs, or else the `sums` that follow the finished `layers`.

    With a `pool`, each is the largest or smallest sum in a window. `origin` names the node that summed.
    """

    size: int
    front: Quantizer | Normalizer | None = None
    layers: tuple[Layer, ...] = ()
    sums: Sums | None = None
    pool: Pool | None = None
    origin: str = ""


@dataclass(frozen=True, eq=False)
class Signal:
    """Element e is row `kinds[e]` of `curves`, applied to value `index[e]` of the source.

    Where the index is `PADDING`, the element is the constant `fill[e]`. Elements share rows as long as they have
    met the same constants, so the work is per channel where the file's is. A file with a fixed `batch` is
    followed for one sample, and every operator must then keep the samples apart along the first axis.
    """

    source: Source
    index: Array
    kinds: Array
    curves: Curves
    fill: Array | None = None
    batch: int = 1

    @classmethod
    def of(cls, source: Source, keys: Keys, shape: tuple[int, ...], batch: int) -> "Signal":
        """The source itself, in row-major order."""
        check_size(shape, MAX_SIGNAL)
        index = np.arange(source.size).reshape(shape)
        return cls(source, index, np.zeros(shape, dtype=np.int64), Ramp.identity(keys), batch=batch)

    @classmethod
    def input(cls, shape: tuple[int, ...], batch: int = 1) -> "Signal":
        """The network's input."""
        if min(shape) < 1:
            raise InputError(f"the input has no values: its shape is {list(shape)}")
        return cls.of(Source(math.prod(shape)), INPUT_KEYS, shape, batch)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in the file, with its whole batch."""
        return (self.batch, *self.index.shape[1:]) if self.batch > 1 else self.index.shape

    @property
    def ndim(self) -> int:
        return self.index.ndim

    def mirrors(self, other: "Signal") -> bool:
        """Whether both are functions of the same values, element by element."""
        return self.source is other.source and np.array_equal(self.index, other.index)

    def rearranged(self, move: Callable[[Array], Array]) -> "Signal":
        """The result of an operator that only moves, drops or repeats elements."""
        if self.batch > 1:
            move = self._per_sample(move)
        index = np.asarray(move(self.index))
        check_size(index.shape, MAX_SIGNAL)
        fill = None if self.fill is None else move(self.fill)
        return replace(self, index=index, kinds=np.asarray(move(self.kinds)), fill=fill)

    def _per_sample(self, move: Callable[[Array], Array]) -> Callable[[Array], Array]:
        check_size(self.shape, MAX_UNROLLED)
        size = self.index.size
        moved = move(np.arange(self.batch * size).reshape(self.shape))
        if moved.shape[:1] != (self.batch,) or not (moved[:1].T + np.arange(self.batch) * size == moved.T).all():
            raise mixes_samples()
        return lambda values: values.ravel()[moved[:1]]

    def padded(self, widths: list[tuple[int, int]], value: Array) -> "Signal":
        """The signal with a constant before and after it along each axis."""
        if not np.any(widths):
            return self
        if self.batch > 1 and any(widths[0]):
            raise mixes_samples()
        check_size([size + sum(pair) for size, pair in zip(self.index.shape, widths, strict=True)], MAX_SIGNAL)
        fill = np.zeros(self.index.shape, value.dtype) if self.fill is None else self.fill
        return replace(
            self,
            index=np.pad(self.index, widths, constant_values=PADDING),
            kinds=np.pad(self.kinds, widths, mode="edge"),
            fill=np.pad(fill, widths, constant_values=value),
        )

    def refined(self, *marks: Array) -> tuple["Signal", list[Array]]:
        """The same signal with rows split so that each meets one value of each mark; and those values, as columns."""
        marks = tuple(map(self._for_one_sample, marks))
        shape = np.broadcast_shapes(self.index.shape, *(mark.shape for mark in marks))
        if math.prod(shape) != self.index.size or not self.index.size:
            raise UnsupportedError(f"it spreads a tensor of shape {list(self.shape)} over {list(shape)}")
        signal = self if shape == self.index.shape else self.rearranged(lambda values: values.reshape(shape))
        if all(mark.size == 1 or mark is self.kinds for mark in marks):
            rows = np.arange(len(self.curves))[:, None]
            return signal, [rows if mark is self.kinds else np.full(rows.shape, mark.flat[0]) for mark in marks]
        # The marks are usually per channel, so their combinations are numbered before they are spread.
        joint = np.zeros((), dtype=np.int64)
        for mark in (*marks, signal.kinds):
            distinct, which = np.unique(mark, return_inverse=True)
            pairs = joint * len(distinct) + which.reshape(mark.shape)
            _, members, joint = np.unique(pairs, return_index=True, return_inverse=True)
            joint = joint.reshape(pairs.shape)
        columns = [np.broadcast_to(mark, shape).flat[members][:, None] for mark in marks]
        return replace(signal, kinds=joint, curves=self.curves.take(signal.kinds.flat[members])), columns

    def _for_one_sample(self, mark: Array) -> Array:
        """`ones_like` makes a constant as large as the batch."""
        if self.batch == 1 or mark.ndim != self.ndim or len(mark) == 1:
            return mark
        if len(mark) != self.batch or (mark != mark[:1]).any():
            raise mixes_samples()
        return mark[:1]

    def by_source(self) -> Array:
        """The row of each source value. One that the signal has dropped gets some other value's."""
        present = self.index != PADDING
        if not present.any():
            raise UnsupportedError("it takes nothing from the input")
        if np.bincount(self.index[present]).max() > 1:
            raise UnsupportedError("it takes a value more than once")
        rows = np.full(self.source.size, self.kinds[present][0])
        rows[self.index[present]] = self.kinds[present]
        return rows


Value = Signal | Array


def check_size(shape: tuple[int, ...] | list[int], limit: int = MAX_TENSOR) -> None:
    """Refuse a tensor that is too large before it is made."""
    if math.prod(max(1, int(size)) for size in shape) > limit:
        raise LimitError(f"a tensor of shape {[int(size) for size in shape]} is past the limit of {limit} values")


def mixes_samples() -> UnsupportedError:
    return UnsupportedError("it works across the batch; export the network with a batch size of 1")


def rearrange(value: Value, move: Callable[[Array], Array]) -> Value:
    """Move the elements of a constant or a signal."""
    return value.rearranged(move) if isinstance(value, Signal) else np.asarray(move(value))
