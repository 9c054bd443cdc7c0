"""The float32 bands of a binary chain under a window, at all its positions and in all its colours."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from bnnverify.encoders.binary_chain import first_step
from bnnverify.model.bands import Bands, Sizes, exact_grain
from bnnverify.model.network import Network, per_network
from bnnverify.model.patch import Patch
from bnnverify.model.rationals import Array, Rationals, magnitude, to_float
from bnnverify.solvers.kernel.bits import aligned
from bnnverify.solvers.sweep.layout import later_bands, place_of
from bnnverify.solvers.sweep.shapes import SignGrid
from bnnverify.solvers.sweep.window import LANES

_UP = 1 + 2.0**-40
_MOST_TERMS = 1 << 10  # A sum of this many ±c errs by less than c / 8.


@dataclass(frozen=True, eq=False)
class WindowBands:
    """`first` has the first layer's bands in its staircase's units, as [images or 1, neurons].

    In a convolution it has two such arrays: for neurons that see the window, and for the others.

    With `black`, the axis is real from 0 on, and the first layer is the sign of a bare sum with weights 0 and ±1.
    A neuron that sees only zeros and the window then adds up ±c, and its error shrinks with c. Unless they cancel,
    every run gives its exact sign, or flushes c to 0 for all neurons alike. So it needs no band at black.
    """

    network: Network
    first: list[Array]
    later: Bands
    finite: bool  # Whether no run overflows.
    black: bool

    @classmethod
    def of(cls, network: Network, images: Rationals, patch: Patch) -> "WindowBands":
        sizes, step = covered_sizes(network, images, patch), first_step(network)
        first, place = [Bands(network, sizes)], place_of(network, step)
        if SignGrid.of(step).places > 1:
            first.append(Bands(network, Sizes.of_points(images)))
        later = later_bands(network, max(sizes.reach, float(sizes.values.max())))
        finite = first[0].finite and later.margins.max() < math.inf
        axis = patch.axes[0]
        black = axis.low == 0 != axis.high and axis.step is None and _is_bare(network)
        return cls(network, [np.atleast_2d(bands.band(place)) for bands in first], later, finite, black)

    def scaled(self, denominator: int) -> Array:
        """As `Upstream.bands`, for sums over features times this denominator."""
        step = first_step(self.network)
        (channels, places), count = SignGrid.of(step), max(map(len, self.first))
        rows = aligned(np.zeros((count, len(self.first), places, channels + -channels % LANES)))
        with np.errstate(all="ignore"):
            factors = (to_float(Fraction(denominator)) * _UP / step.units)[step.which]
            for kind, band in enumerate(self.first):
                copies = np.tile(band, step.size // band.shape[1])  # A staircase in unary has several of each neuron.
                scaled = np.where(copies > 0, np.fmax(copies * factors, 2.0**-1000), 0)
                rows[:, kind, :, :channels] = scaled.reshape(-1, channels, places).swapaxes(1, 2)
        return rows.reshape(count * len(self.first), -1)


def covered_sizes(network: Network, images: Rationals, patch: Patch) -> Sizes:
    """Bounds on the inputs of one image or a batch, with the window anywhere."""
    clean, ends = Sizes.of_points(images), [end for axis in patch.axes for end in (axis.low, axis.high)]
    reach = max(math.inf if end is None else to_float(abs(end)) for end in ends)
    moved = math.prod(patch.size) * network.grid.shape[2]
    return Sizes(clean.values, np.minimum(clean.grain, _grain(patch)), moved, reach * _UP)


@per_network
def _is_bare(network: Network) -> bool:
    """No constant bears on the first layer's error, and nothing scales its terms."""
    step = first_step(network)
    weights, place = step.weights.linear.weights, place_of(network, step)
    if network.front or (step.units != 1).any() or magnitude(weights) > 1 or step.weights.size > _MOST_TERMS:
        return False
    whole, tiny = (Bands(network, sizes).band(place) for sizes in (Sizes(np.ones(1), 1.0), Sizes(np.full(1, 2.0**-80))))
    return not whole.any() and tiny.max() < 2.0**-82


def _grain(patch: Patch) -> float:
    """A power of two that divides all the colours, or 0."""
    values = []
    for axis in patch.axes:
        if axis.low is None or (axis.step is None and axis.low != axis.high):
            return 0.0
        values += [axis.low, axis.step or axis.low]
    return float(np.min(exact_grain(Rationals.from_fractions(values))))
