"""How many points a subtree of the enumeration has. Sizes are floats, which only steer the work."""

import numpy as np

from bnnverify.model.rationals import Array

_MOST = 1e100


def subtree_sizes(starts: Array, pixel_starts: Array, cost: Array, limit: int) -> Array:
    """[dials + 1, limit + 1]: entry (d, r) counts the ways to set the dials from d on. Costs are at least 1.

    The rest of the pixel of dial d - 1 is free, and later pixels may cost r. See `Dials` for the arguments.
    """
    moves, pixels = np.diff(starts), len(pixel_starts) - 1
    later = np.append(np.cumsum(np.log(moves + 1.0)[::-1])[::-1], 0)  # The logarithm of a product from d on.
    if (dearest := int(cost.max(initial=1))) == 1:
        ways = np.expm1(np.minimum(later[pixel_starts[:-1]] - later[pixel_starts[1:]], np.log(_MOST)))[:, None]
    else:
        kinds = np.repeat(np.arange(pixels), moves) * dearest + cost - 1
        ways = np.bincount(kinds, minlength=pixels * dearest).reshape(pixels, dearest)
    from_pixel = np.ones((pixels + 1, limit + 1))
    for left in range(1, limit + 1):
        first_moves = (ways[:, :left] * from_pixel[1:, left - 1 :: -1][:, :dearest]).sum(axis=1)
        from_pixel[:-1, left] = np.minimum(1 + np.cumsum(first_moves[::-1])[::-1], _MOST)
    following = np.searchsorted(pixel_starts, np.arange(len(starts)))
    own_pixel = np.exp(np.minimum(later - later[pixel_starts[following]], np.log(_MOST)))
    return own_pixel[:, None] * from_pixel[following]
