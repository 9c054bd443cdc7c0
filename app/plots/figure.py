"""One result as a row of panels: the image, where it fails, the witness, and the class along the colour axis."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from bnnverify.app.plots.positions import color_axis, heat_map
from bnnverify.model.network import Network
from bnnverify.model.rationals import Array
from bnnverify.model.results import Result


def draw(network: Network, image: Array | None, result: Result) -> Figure:
    """`image` is flat, and None for `sat`."""
    witness = result.witness
    found = np.array(witness.input) if witness else None
    shown = [values for values in (image, found) if values is not None]
    picture = partial(_picture, network, *_ends(result, shown))
    panels: list[Callable[[Axes], None]] = []
    if image is not None:
        panels.append(partial(picture, image, f"Image: class {result.predicted}"))
        if result.violations is not None:
            panels.append(partial(_failures, partial(picture, image, ""), result))
    if witness and found is not None:
        panels.append(partial(_witness, partial(picture, found, f"Witness: class {witness.label}"), result))
        if image is not None and result.query["kind"] == "robustness":
            panels.append(partial(_change, (found - image)[network.grid]))
    if result.violations and result.violations[0].intervals:
        panels.append(partial(color_axis, result))
    figure = Figure(figsize=(3.4 * max(len(panels), 1), 4), layout="constrained")
    figure.suptitle(f"{result.query['kind']}: {result.verdict} for class {result.label}")
    for index, panel in enumerate(panels):
        panel(figure.add_subplot(1, len(panels), index + 1))
    return figure


def _ends(result: Result, shown: list[Array]) -> tuple[Array, Array]:
    """The values of each channel that are drawn as black and as white."""
    if result.query["range"] == "unbounded":
        return np.min(shown), np.max(shown)
    spans = np.array([float(Fraction(end)) for end in np.ravel(result.query["range"])]).reshape(-1, 2)
    return spans[:, 0], spans[:, 1]


def _picture(network: Network, low: Array, high: Array, values: Array, title: str, axes: Axes) -> None:
    pixels = np.clip((values[network.grid] - low) / np.where(high > low, high - low, 1), 0, 1)
    axes.imshow(pixels if pixels.shape[2] == 3 else pixels.mean(axis=2), cmap="gray", vmin=0, vmax=1)
    axes.set_title(title)
    axes.locator_params(integer=True, min_n_ticks=1)


def _failures(background: Callable[[Axes], None], result: Result, axes: Axes) -> None:
    background(axes)
    heat_map(result, axes)


def _witness(background: Callable[[Axes], None], result: Result, axes: Axes) -> None:
    background(axes)
    if (witness := result.witness) and witness.position and witness.size:
        corner = (witness.position[1] - 0.5, witness.position[0] - 0.5)
        axes.add_patch(Rectangle(corner, witness.size[1], witness.size[0], fill=False, color="tab:red", clip_on=False))


def _change(change: Array, axes: Axes) -> None:
    """Each pixel's largest change over its channels."""
    largest = np.take_along_axis(change, np.abs(change).argmax(axis=2, keepdims=True), axis=2)[:, :, 0]
    reach = np.abs(largest).max() or 1
    axes.figure.colorbar(axes.imshow(largest, cmap="RdBu_r", vmin=-reach, vmax=reach), shrink=0.7)
    axes.set_title(f"Change in {np.count_nonzero(largest)} pixels")
