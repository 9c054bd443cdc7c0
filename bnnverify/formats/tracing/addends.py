"""Sums in which all but a staircase cancels, as in the straight-through estimator `x + (sign(x) - x)`."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from bnnverify.formats.tracing import elementwise as ops
from bnnverify.formats.tracing.signal import Signal

_MAX_ADDENDS = 16


class Addends:
    """Each sum so far, written in terms of the names of `values`. A value that could not be followed is any object."""

    def __init__(self, values: Mapping[Any, Any]) -> None:
        self._values = values
        self._addends: dict[Hashable, dict[Hashable, int]] = {}

    def cancelled(self, output: Hashable, names: Sequence[Hashable], signs: Sequence[int]) -> Signal | None:
        """Note that `output` adds these values up with these signs. If one staircase is left, that is the result."""
        if isinstance(result := self._values.get(output), np.ndarray) or _is_staircase(result):
            return None
        counts: Counter[Hashable] = Counter()
        for name, sign in zip(names, signs, strict=True):
            counts.update({part: sign * count for part, count in self._addends.get(name, {name: 1}).items()})
        addends = {name: count for name, count in counts.items() if count}
        if list(addends.values()) == [1] and _is_staircase(step := self._values.get(left := next(iter(addends)))):
            assert isinstance(step, Signal)
            other = next((name for name in names if left not in self._addends.get(name, [name])), names[0])
            if self._addends.get(other) == {}:
                return step
            surrogate = self._values.get(other)
            if not (isinstance(result, Signal) and isinstance(surrogate, Signal)) or surrogate.mirrors(step):
                return ops.straight_through(step, surrogate, signs[names.index(other)])
        if len(addends) <= _MAX_ADDENDS:
            self._addends[output] = addends
        return None


def _is_staircase(value: object) -> bool:
    return isinstance(value, Signal) and not ops.is_curve(value)
