"""A tensor that depends on the network's input."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bnnverify.formats.tracing.curves import Curve, Curves
from bnnverify.formats.tracing.keys import FLOAT32, Keys
from bnnverify.formats.tracing.trace import Source, Trace
from bnnverify.model.errors import InputError, LimitError, UnsupportedError
from bnnverify.model.rationals import FLOAT32_EXACT, Array

MAX_TENSOR = 1 << 26  # Values in a constant.
MAX_SIGNAL = 1 << 22  # Values in a signal.
MAX_UNROLLED = 1 << 24  # Weights in a layer that has to be written out as a sparse one.
PADDING = -1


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
    def of(cls, source: Source, curve: Curve, shape: tuple[int, ...], batch: int) -> "Signal":
        """One function of the source, in row-major order."""
        index = np.arange(source.size).reshape(shape)
        return cls(source, index, np.zeros(shape, dtype=np.int64), curve, batch=batch)

    @classmethod
    def input(
        cls,
        shape: tuple[int, ...],
        batch: int = 1,
        dtype: type | np.dtype = np.float32,
        integers: tuple[int, int] | None = None,
    ) -> "Signal":
        """The network's input. With an integer type, or with `integers`, it has only whole values up to 2²⁴."""
        if min(shape) < 1:
            raise InputError(f"the input has no values: its shape is {list(shape)}")
        check_size(shape, MAX_SIGNAL)
        keys, integers = FLOAT32, limits_of(np.dtype(dtype)) or integers
        if integers:
            integers = max(integers[0], -FLOAT32_EXACT), min(integers[1], FLOAT32_EXACT)
            keys = Keys.up_to(max(-integers[0], integers[1]))
        if not limits_of(np.dtype(dtype)) and dtype not in (np.float32, np.float64):
            raise UnsupportedError(f"the input is {np.dtype(dtype)}; export the network in float32")
        return cls.of(Source(Trace(math.prod(shape), integers), 0), Curve.identity(keys, dtype), shape, batch)

    @property
    def dtype(self) -> np.dtype:
        return self.curves.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in the file, with its whole batch."""
        return (self.batch, *self.index.shape[1:]) if self.batch > 1 else self.index.shape

    @property
    def ndim(self) -> int:
        return self.index.ndim

    def mirrors(self, other: "Signal") -> bool:
        """Whether both are functions of the same values, element by element."""
        return self.source == other.source and np.array_equal(self.index, other.index)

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
        marks = tuple(map(self.for_one_sample, marks))
        shape = np.broadcast_shapes(self.index.shape, *(mark.shape for mark in marks))
        signal = self.spread(shape)
        if all(mark.size == 1 or mark is self.kinds for mark in marks):
            rows = np.arange(len(self.curves))[:, None]
            return signal, [rows if mark is self.kinds else np.full(rows.shape, mark.flat[0]) for mark in marks]
        # The marks are usually per channel, so their combinations are numbered before they are spread.
        joint = np.zeros((), dtype=np.int64)
        for mark in sorted((*marks, signal.kinds), key=np.size):
            which = mark if mark is signal.kinds else np.unique(mark, return_inverse=True)[1]
            joint, members = numbered(joint * (int(which.max()) + 1) + which)
        columns = [np.broadcast_to(mark, shape).flat[members][:, None] for mark in marks]
        return replace(signal, kinds=joint, curves=self.curves.take(signal.kinds.flat[members])), columns

    def spread(self, shape: tuple[int, ...]) -> "Signal":
        """The signal broadcast to a shape for one sample."""
        if not math.prod(shape):
            raise UnsupportedError("it takes nothing from the input")
        if shape == self.index.shape:
            return self
        if self.batch > 1 and (len(shape) > self.ndim or shape[0] > 1):
            raise mixes_samples()
        spread = replace(self, batch=1).rearranged(lambda values: np.broadcast_to(values, shape))
        return replace(spread, batch=self.batch)

    def for_one_sample(self, mark: Array) -> Array:
        """`ones_like` makes a constant as large as the batch."""
        if self.batch == 1 or mark.ndim != self.ndim or len(mark) == 1:
            return mark
        if len(mark) != self.batch or (mark != mark[:1]).any():
            raise mixes_samples()
        return mark[:1]


Value = Signal | Array


def numbered(values: Array) -> tuple[Array, Array]:
    """Natural numbers replaced by their ranks among the distinct ones, and a flat place of each distinct one."""
    if values.max() > 4 * values.size:
        _, members, ranks = np.unique(values, return_index=True, return_inverse=True)
        return ranks, members
    members = np.full(values.max() + 1, -1)
    members[values.ravel()] = np.arange(values.size)
    return np.asarray((np.cumsum(members >= 0) - 1)[values]), members[members >= 0]


def limits_of(dtype: np.dtype) -> tuple[int, int] | None:
    """The least and the largest value of an integer type, be it of four or two bits."""
    signed, integer, bits = dtype.name.partition("int")
    if not integer:
        return (0, 1) if dtype == np.bool_ else None
    return (0, 2 ** int(bits) - 1) if signed == "u" else (-(2 ** (int(bits) - 1)), 2 ** (int(bits) - 1) - 1)


def check_size(shape: tuple[int, ...] | list[int], limit: int = MAX_TENSOR) -> None:
    """Refuse a tensor that is too large before it is made."""
    if math.prod(max(1, int(size)) for size in shape) > limit:
        raise LimitError(f"a tensor of shape {[int(size) for size in shape]} is past the limit of {limit} values")


def mixes_samples() -> UnsupportedError:
    return UnsupportedError("it works across the batch; export the network with a batch size of 1")


def rearrange(value: Value, move: Callable[[Array], Array]) -> Value:
    """Move the elements of a constant or a signal."""
    return value.rearranged(move) if isinstance(value, Signal) else np.asarray(move(value))
