"""Integers of any size as the compiled sweep holds them: as a float, and modulo 2⁶⁴."""

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.sweep.window import NUMBER

MODULUS = 1 << 64
LARGEST = 1 << 480  # So that no product of two sums overflows a float.


def residues(integers: Array) -> Array:
    return (integers % MODULUS if integers.dtype == object else integers).astype(np.uint64)


def numbers(integers: Array) -> Array:
    """Integers below LARGEST as NUMBER records."""
    records = np.empty(integers.shape, dtype=NUMBER)
    records["near"], records["residue"] = integers, residues(integers)
    return records
