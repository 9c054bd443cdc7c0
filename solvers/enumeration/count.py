"""How many points a subtree of the enumeration has. Counts are floats, which only steer the work."""

import numpy as np

from bnnverify.model.rationals import Array

_MOST = 1e100


def subtree_sizes(top: Array, pixel_of: Array, pixels: int) -> Array:
    """[variables + 1, pixels + 1]: entry (v, r) counts the ways to set the variables from v on.

    The rest of the pixel of variable v - 1 is free, and r more pixels may change. A pixel's variables are adjacent.
    """
    later = np.append(np.cumsum(np.log(top + 1.0)[::-1])[::-1], 0)  # The logarithm of a product from v on.
    starts = np.append(np.flatnonzero(np.diff(pixel_of, prepend=-1)), len(top))
    following = np.searchsorted(starts, np.arange(len(top) + 1))
    others = np.expm1(np.minimum(later[starts[:-1]] - later[starts[1:]], np.log(_MOST)))
    from_pixel = np.ones((len(starts), pixels + 1))
    for allowed in range(1, pixels + 1):
        first_changes = others * from_pixel[1:, allowed - 1]
        from_pixel[:-1, allowed] = np.minimum(1 + np.cumsum(first_changes[::-1])[::-1], _MOST)
    return np.exp(np.minimum(later - later[starts[following]], np.log(_MOST)))[:, None] * from_pixel[following]
