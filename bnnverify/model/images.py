"""Images as they were read, and how they become exact points of a network's input."""

import hashlib
import math
from dataclasses import dataclass, replace
from numbers import Rational

import numpy as np

from bnnverify.model.errors import InputError
from bnnverify.model.network import Network
from bnnverify.model.queries import Pixels
from bnnverify.model.rationals import FLOAT_EXACT, Array, Rationals, ceil_div
from bnnverify.model.scale import Scale


@dataclass(frozen=True, eq=False)
class Images:
    """One image or a stack of them. uint8 pixels are mapped onto the range; all others are taken as they are.

    Only the network can tell one image from a stack, so `fitted` does that. `labels`, `names` and `indices`
    (the places in the whole data set, after a selection) have one entry per image, and so have the `lines` of a table,
    whose `columns` name the inputs.

    Unlike a picture, a `bare` array of uint8 may also hold small numbers that are meant as they are. `extent` has
    each input's least and greatest value in the whole of it, so that a selection is judged as the whole is.
    """

    pixels: Array
    labels: Array | None = None
    names: list[str] | None = None
    indices: Array | None = None
    columns: list[str] | None = None
    lines: Array | None = None
    bare: bool = False
    extent: Array | None = None

    def __len__(self) -> int:
        return len(self.pixels)

    def fitted(self, network: Network) -> "Images":
        """The same images as [N, *input_shape]. Fitting twice changes nothing."""
        exact = self.pixels.dtype == object and all(isinstance(value, Rational) for value in self.pixels.flat)
        if not exact and (self.pixels.dtype.kind not in "biuf" or self.pixels.dtype.itemsize > 8):
            raise InputError(f"image: pixels must be numbers, not {self.pixels.dtype}")
        if self.columns and len(self.columns) != network.inputs:
            raise InputError(
                f"image: the table has {len(self.columns)} columns of inputs, {self.columns[0]!r:.40} to "
                f'{self.columns[-1]!r:.40}, but the network takes {network.inputs}. Labels go under the heading "label"'
            )
        attempts = (fit(stack, network) for fit in (_arrange, _recolor) for stack in (self.pixels[None], self.pixels))
        if (pixels := next((stack for stack in attempts if stack is not None), None)) is None:
            raise InputError(
                f"image: shape {list(self.pixels.shape)} does not fit the network's input, {list(network.input_shape)}"
            )
        if not len(pixels):
            raise InputError("image: the data set is empty")
        if self.labels is not None and len(self.labels) != len(pixels):
            raise InputError(f"labels: there are {len(self.labels)} for {len(pixels)} images")
        labels, extent = self.labels, self.extent
        if labels is not None and network.scores == 1 and not (labels == -1).any():
            labels = np.where(labels == 0, -1, labels.astype(np.int64))
        if self.bare and extent is None and pixels.dtype == np.uint8:
            extent = np.stack([pixels.min(axis=0), pixels.max(axis=0)]).reshape(2, -1)
        lines = self.lines if self.lines is not None and len(self.lines) == len(pixels) else None
        return replace(self, pixels=pixels, labels=labels, lines=lines, extent=extent)

    def read_as(self, pixels: Pixels | None) -> "Images":
        """The images with the option `pixels` applied."""
        if pixels is None:
            return self
        values = self.pixels
        if pixels == "values" and values.dtype == np.uint8:
            values = values.astype(np.int16)
        elif pixels == "bytes" and values.dtype != np.uint8:
            if values.dtype.kind not in "biuf" or not np.isin(values, np.arange(256)).all():
                raise InputError("pixels: bytes are whole numbers from 0 to 255, but the images hold others")
            values = values.astype(np.uint8)
        return replace(self, pixels=values, bare=False, extent=None)

    def select(self, which: slice | Array) -> "Images":
        """Some of the fitted images, which remember their places."""
        chosen = np.arange(len(self))[which]
        return replace(
            self,
            pixels=self.pixels[which],
            labels=None if self.labels is None else self.labels[which],
            names=None if self.names is None else [self.names[index] for index in chosen],
            lines=None if self.lines is None else self.lines[which],
            indices=chosen if self.indices is None else self.indices[which],
        )

    def points(self, which: slice | Array, scale: Scale) -> Rationals:
        """A slice of fitted and checked images, as exact [N, inputs] points."""
        pixels = self.pixels[which]
        pixels = pixels.reshape(len(pixels), -1)
        if pixels.dtype == np.uint8:
            return scale.from_bytes(pixels)
        if pixels.dtype.kind == "f":
            return Rationals.from_floats(pixels)
        if pixels.dtype == object or (pixels.dtype.itemsize == 8 and np.abs(pixels, dtype=float).max() > FLOAT_EXACT):
            exact = Rationals.from_fractions(pixels.ravel().tolist())
            return Rationals(exact.numerators.reshape(pixels.shape), exact.denominator)
        return Rationals(pixels.astype(np.int64))

    def check(self, scale: Scale) -> None:
        """Refuse fitted images with a pixel that the inputs cannot take."""
        self._check_range(scale)
        for index in range(len(self) if scale.whole else 0):
            point = self.points(slice(index, index + 1), scale)[0]
            if len(broken := np.flatnonzero(point.numerators % point.denominator)):
                at = int(broken[0])
                raise InputError(
                    f"{self.place(index, at)} is {point.floats[at]:g}, but the network's input is an integer"
                )

    def _check_range(self, scale: Scale) -> None:
        if self.pixels.dtype == np.uint8:
            if scale.low is None:
                raise InputError("range: an 8-bit image needs the [low, high] that 0..255 maps onto")
            if self.extent is not None and _reads_both_ways(self.extent, scale):
                raise InputError(
                    f"pixels: the array is uint8, and its values, {self.extent.min()} to {self.extent.max()}, also lie "
                    "in the range as they are. Set pixels to values to take them so, or to bytes to map 0..255 onto it"
                )
            return
        low, high = scale.accepted
        for index, image in enumerate(self.pixels):
            values = image.ravel().astype(np.float64)
            if not (inside := (values >= low) & (values <= high)).all():
                at = int(np.argmin(inside))
                cause = f"outside the range {scale.describe(at)}" if np.isfinite(values[at]) else "not finite"
                raise InputError(f"{self.place(index, at)} is {image.flat[at]}, which is {cause}")

    def number(self, index: int) -> int | None:
        """A fitted image's place in the whole data set; None for a lone image."""
        return int(self.indices[index]) if self.indices is not None else index if len(self) > 1 else None

    def title(self, index: int) -> str:
        """Name a fitted image."""
        number = self.number(index)
        return self.names[index] if self.names else "image" if number is None else f"image {number}"

    def place(self, index: int, at: int) -> str:
        """Name a pixel of a fitted image, for messages."""
        if self.lines is not None:
            return f"line {self.lines[index]}, column {self.columns[at] if self.columns else at + 1!r:.60}"
        return f"{self.title(index)}: pixel {[int(i) for i in np.unravel_index(at, self.pixels.shape[1:])]}"


def _reads_both_ways(extent: Array, scale: Scale) -> bool:
    """Whether bytes between these ends lie in the range as they are, and mapping them onto it would change one."""
    low, high = scale.accepted
    if not ((extent >= low) & (extent <= high)).all():
        return False
    return bool((scale.from_bytes(extent) - Rationals(extent.astype(np.int64))).numerators.any())


def _arrange(stack: Array, network: Network) -> Array | None:
    """A stack in the network's own layout, or None if its images have another shape."""

    def squeezed(shape: tuple[int, ...]) -> list[int]:
        return [size for size in shape if size != 1]

    shape, wanted = squeezed(stack.shape[1:]), squeezed(network.input_shape)
    if stack.ndim < 2 or math.prod(shape) != network.inputs:
        return None
    if shape == wanted or len(shape) == 1 or len(network.input_shape) == 1:
        return stack.reshape(len(stack), *network.input_shape)
    height, width, channels = network.grid.shape
    if len(network.input_shape) == 3:
        if network.channels_last and shape == squeezed((channels, height, width)):
            return stack.reshape(-1, channels, height, width).transpose(0, 2, 3, 1)
        if not network.channels_last and shape == squeezed((height, width, channels)):
            return stack.reshape(-1, height, width, channels).transpose(0, 3, 1, 2)
    return None


def _recolor(stack: Array, network: Network) -> Array | None:
    """Grey images that were saved with three equal channels, or with one for a colour network."""
    height, width, channels = network.grid.shape
    if channels == 1 and stack.ndim == 4 and stack.shape[3] == 3 and (stack == stack[..., :1]).all():
        return _arrange(stack[..., 0], network)
    if channels == 3 and stack.shape[1:] == (height, width):
        return np.stack([stack] * 3, axis=3 if network.channels_last else 1)
    return None


def digest(point: Rationals) -> str:
    """A SHA-256 of a point's exact values, however they are held."""
    numerators = point.numerators
    common = math.gcd(point.denominator, *numerators[numerators != 0][:8].tolist())  # As a rule, a few leave 1.
    if common > 1:
        common = math.gcd(common, int(np.gcd.reduce(numerators)))
        numerators = ceil_div(numerators, common)
    try:
        data = numerators.astype("<i8").tobytes()
    except OverflowError:
        data = str(numerators.tolist()).encode()
    return hashlib.sha256(f"{point.denominator // common}:".encode() + data).hexdigest()
