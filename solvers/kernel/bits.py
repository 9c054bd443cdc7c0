"""Signs as bits: sign i is bit `i % 64` of word `i // 64`, set for +1. Rows are padded to whole words."""

import numpy as np
from numpy.typing import DTypeLike

from bnnverify.model.rationals import Array

WORD = 64
ONE = np.uint64(1)
NONE = np.uint64(0)
_CACHE_LINE = 64


def whole_words(count: int) -> int:
    """How many words hold this many bits."""
    return -(-count // WORD)


def aligned(values: Array, dtype: DTypeLike | None = None) -> Array:
    """A contiguous copy on cache lines of its own.

    A vector that straddles two lines loads at half the rate, and a line that one thread writes stalls all others.
    """
    kind = np.dtype(dtype or values.dtype)
    raw = np.empty(values.size * kind.itemsize + 2 * _CACHE_LINE, dtype=np.uint8)
    copy = np.ndarray(values.shape, kind, raw, -raw.ctypes.data % _CACHE_LINE)
    copy[...] = values
    return copy


def padded(values: Array, multiple: int = WORD, fill: float = 0) -> Array:
    """The last axis filled up to a multiple."""
    count = values.shape[-1]
    wider = np.full((*values.shape[:-1], count + -count % multiple), fill, dtype=values.dtype)
    wider[..., :count] = values
    return wider


def pack(flags: Array) -> Array:
    """[..., n] booleans → [..., words] uint64."""
    return np.packbits(padded(flags), axis=-1, bitorder="little").view(np.uint64)


def unpack(words: Array, count: int) -> Array:
    """[..., words] uint64 → [..., count] booleans."""
    return np.unpackbits(words.view(np.uint8), axis=-1, count=count, bitorder="little").view(bool)
