"""Limits on sliding windows, whose cost a few bytes of a file can make enormous."""

import math

from bnnverify.model.errors import LimitError
from bnnverify.model.network import MAX_WIDTH
from bnnverify.model.sliding import Sliding

MAX_TAPS = 1 << 26
MAX_VALUES = 1 << 27


def bounded(sliding: Sliding) -> Sliding:
    """The same window, if its padded input and the cells under all its places are within the limits."""
    if sliding.shape[0] * math.prod(sliding.padded) > MAX_WIDTH:
        raise LimitError(f"the padded input has more values than the limit of {MAX_WIDTH}")
    if sliding.shape[0] * sliding.places * math.prod(sliding.size) > MAX_TAPS:
        raise LimitError(f"the windows cover more cells than the limit of {MAX_TAPS}")
    return sliding


def check_values(count: int) -> None:
    """Refuse a network whose layers so far hold this many values."""
    if count > MAX_VALUES:
        raise LimitError(f"the network holds more values than the limit of {MAX_VALUES}")
