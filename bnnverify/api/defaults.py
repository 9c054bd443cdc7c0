"""The defaults of options that depend on the network."""

from fractions import Fraction

import numpy as np

from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.network import Network, Range
from bnnverify.model.queries import ClassOptions, Query
from bnnverify.model.scale import FLOAT32_ROUNDING, Counts, Scale


def input_range(network: Network, given: Range | None, paper: Range) -> Range:
    """The query's range, else the network's. A guess would verify the wrong inputs."""
    span = given or network.range
    if span is None:
        raise InputError("range: required, since this network does not say what its inputs are; often 0 1 or 0 255")
    return paper if span == "paper" else span


def scale_of(network: Network, query: ClassOptions) -> Scale:
    """The scale of a query whose range is filled in."""
    assert query.range is not None
    if query.names and len(query.names) != network.inputs:
        raise InputError(f"names: {len(query.names)} names for a network with {network.inputs} inputs")
    if getattr(query, "size", None) or getattr(query, "largest", False):
        _check_by_channel(network, query)
    unit = getattr(query, "unit", None)
    frozen = np.array(unit) == 0 if unit and len(unit) == network.inputs else None
    scale = Scale.of(network, query.range, level_count(query), frozen=frozen)
    box = getattr(query, "norm", None) == "linf" and getattr(query, "radius", None) is not None
    if scale.mixed and not (query.kind == "sat" or (query.kind == "robustness" and box)):
        raise UnsupportedError(
            "levels: some inputs that move have levels and some are real, which only sat and a radius in linf allow. "
            "Freeze one sort with a unit of 0, or give them all levels, or none"
        )
    return scale


def _check_by_channel(network: Network, query: ClassOptions) -> None:
    """A window takes the same colours wherever it stands."""
    if isinstance(query.levels, tuple):
        raise InputError("levels: a window takes one number of levels for all its inputs")
    channels = network.grid.shape[2]
    for name in ("range", "color_range"):
        value = getattr(query, name, None)
        if isinstance(value, tuple) and isinstance(value[0], tuple) and len(value) not in (1, channels):
            raise InputError(f"{name}: {len(value)} pairs for a window with {channels} channel(s)")


def whole_levels(network: Network, query: Query) -> dict[str, int]:
    """The levels of a query that gives none for an integer input, where one number says it: all whole numbers."""
    span = getattr(query, "range", None) or network.range
    if not network.integers or getattr(query, "levels", 0) not in (None, "real") or not isinstance(span, tuple):
        return {}
    spans: list = [span, getattr(query, "color_range", None) or span]
    widths = {high - low for given in spans for low, high in (given if isinstance(given[0], tuple) else [given])}
    return {"levels": int(width) + 1} if len(widths) == 1 and (width := widths.pop()) >= 1 else {}


def level_count(query: ClassOptions) -> Counts:
    if isinstance(query.levels, tuple):
        counts = tuple(count if isinstance(count, int) else 0 for count in query.levels)
        return counts if any(counts) else None
    return query.levels if isinstance(query.levels, int) else None


def check_label(network: Network, label: int, option: str) -> None:
    if label not in ((-1, 1) if network.scores == 1 else range(network.scores)):
        classes = "-1 (or 0) and 1" if network.scores == 1 else f"0 to {network.scores - 1}"
        raise InputError(f"{option}: {label} is not a class of this network, whose classes are {classes}")


def whole_steps(network: Network, scale: Scale, radius: Fraction) -> Fraction:
    """The radius, without the float32 rounding that it may have suffered."""
    assert scale.step is not None
    firsts = scale.step[network.grid[0, 0]]
    if (firsts.numerators[network.channel_of] != scale.step.numerators).any():
        return radius  # Inputs with steps of their own each move by as many as fit.
    steps = set(firsts.fractions())
    for step in steps:
        if abs(round(radius / step) * step - radius) > radius * Fraction(FLOAT32_ROUNDING):
            below = radius // step * step
            raise InputError(
                f"radius: {float(radius):g} is not a whole number of steps of {step}; "
                f"the nearest valid values are {below} and {below + step}"
            )
    return max(round(radius / step) * step for step in steps)
