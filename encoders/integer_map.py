"""Exact products of a layer's integer weights with integer vectors, through BLAS where that is exact."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bnnverify.model.linear import Conv, Linear, Sparse, cast, fold_filters, is_even, largest_sizes, with_weights
from bnnverify.model.rationals import (
    FLOAT32_EXACT,
    FLOAT_EXACT,
    INT64_ROOM,
    Array,
    Rationals,
    compact,
    magnitude,
    multiply,
)
from bnnverify.model.rows import Rows


def whole_filters(linear: Linear) -> tuple[Linear, Array]:
    """Split float filters into coprime integer weights, and the positive float that is each filter's unit."""
    units = largest_sizes(linear)
    if is_even(linear, units).all():
        signs = (linear.weights > 0).view(np.int8) - (linear.weights < 0).view(np.int8)
        return with_weights(linear, signs.astype(np.int64)), units
    filters = linear.filters
    exact = Rationals.from_floats(filters.weights)
    reduced, divisors = filters._replace(weights=exact.numerators).reduced()
    weights = compact(reduced.weights)
    if magnitude(weights) * int(filters.lengths.max()) >= INT64_ROOM >> 1:
        weights = weights.astype(object)
    return linear.with_filters(weights), Rationals(divisors, exact.denominator).floats


@dataclass(frozen=True, eq=False)
class IntegerMap:
    """A linear map with integer weights: int64 where every row's sum of sizes fits, else Python ints."""

    linear: Linear

    @cached_property
    def size(self) -> int:
        """The largest sum of the sizes of one neuron's weights."""
        sizes = self.absolute.linear
        return magnitude(fold_filters(sizes, np.add, sizes.weights))

    @cached_property
    def largest(self) -> int:
        """The largest size of a weight."""
        return magnitude(self.linear.weights)

    @cached_property
    def nonzeros(self) -> int:
        """Over all filters."""
        return int(np.count_nonzero(self.linear.weights))

    @cached_property
    def terms(self) -> int:
        """The most products that one neuron adds up."""
        linear = self.linear
        return int(linear.filters.lengths.max()) if isinstance(linear, Sparse) else linear.weights[0].size

    @cached_property
    def absolute(self) -> "IntegerMap":
        """The map with the size of each weight."""
        return IntegerMap(with_weights(self.linear, np.abs(self.linear.weights)))

    @cached_property
    def float32(self) -> Linear:
        return cast(self.linear, np.float32)

    @cached_property
    def float64(self) -> Linear:
        """The nearest floats, which are infinite beyond them all."""
        return with_weights(self.linear, Rationals(self.linear.weights).floats)

    def rows(self, neurons: Array) -> Rows:
        """These neurons' rows, without the padding of a convolution."""
        rows = self.linear.rows(neurons)
        padded = isinstance(self.linear, Conv) and any(self.linear.sliding.padding)
        return rows.keep(rows.columns < self.linear.inputs) if padded else rows

    def apply(self, values: Array) -> Array:
        """[N, inputs] → [N, outputs], exactly. Floats add integers exactly while no partial sum is too large."""
        reach = max(self.size, 1) * max(magnitude(values), 1)
        if reach < FLOAT32_EXACT:
            return self.float32.apply(values.astype(np.float32)).astype(np.int64)
        if reach < FLOAT_EXACT:
            return self.float64.apply(values.astype(np.float64)).astype(np.int64)
        bits = 52 - self.size.bit_length()
        if bits < 16:
            return compact(self.linear.apply(values.astype(object)))
        limbs = []
        while magnitude(values) >> bits:
            limbs.append(values & ((1 << bits) - 1))
            values = values >> bits
        total = self.apply(values)
        for limb in reversed(limbs):
            total = multiply(total, 1 << bits) + self.apply(limb)
        return compact(total)
