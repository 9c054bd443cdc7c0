"""The exact class of each image."""

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from bnnverify.model.evaluate import batch_size, evaluate_batch
from bnnverify.model.images import Images
from bnnverify.model.network import Arithmetic, Network, Range
from bnnverify.model.nodes import Steps
from bnnverify.model.results import Prediction
from bnnverify.model.runs import Runs
from bnnverify.model.scale import Scale


def predictions(
    network: Network, images: Images, span: Range | None, arithmetic: Arithmetic | None = None
) -> Iterator[Prediction]:
    """Only 8-bit images need a range. Others are checked against one if there is one."""
    images = images.fitted(network)
    known = span or (None if network.range == "paper" else network.range)
    scale = Scale.of(network, known or _widest(network, images))
    images.check(scale)
    return _run(network, images, scale, arithmetic or network.arithmetic)


def _widest(network: Network, images: Images) -> Range:
    front = network.front
    low, high = front.domain if isinstance(front, Steps) else (-math.inf, math.inf)
    if network.integers:
        low, high = math.ceil(max(low, network.integers[0])), math.floor(min(high, network.integers[1]))
    if not math.isfinite(high - low):
        return "unbounded"
    if images.pixels.dtype == np.uint8:
        images.check(Scale(None, None, None))
    return Fraction(low), Fraction(high)


def _run(network: Network, images: Images, scale: Scale, arithmetic: Arithmetic) -> Iterator[Prediction]:
    count = batch_size(network)
    for start in range(0, len(images), count):
        outcomes = evaluate_batch(network, images.points(slice(start, start + count), scale))
        runs = Runs(outcomes[0].evaluation) if arithmetic == "float32" else None
        for outcome in outcomes:
            borderline = None if runs is None else not runs.agree(outcome.point)
            yield Prediction(label=outcome.label, scores=outcome.floats, borderline=borderline)
