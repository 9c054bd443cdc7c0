"""Compile every kernel, or load it from the cache, by asking small queries that between them reach each one."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bnnverify.api.calls import occlusion, robustness
from bnnverify.model.linear import Conv, Dense, Linear
from bnnverify.model.network import Layer, Network
from bnnverify.model.sliding import Sliding

_SHAPE = (3, 8, 8)
_SECONDS = 0.1  # For each query. Compiling does not count.


def _network(convolutional: bool) -> Network:
    signs = partial(np.random.default_rng(0).choice, [-1.0, 1.0])
    linears: list[Linear] = [Dense(signs((72, 192))), Dense(signs((72, 72)))]
    if convolutional:
        linears = [
            Conv(signs((8, 3, 3, 3)), Sliding(_SHAPE, (3, 3))),
            Conv(signs((8, 8, 2, 2)), Sliding((8, 6, 6), (2, 2))),
        ]
    linears += [Dense(signs((72, linears[-1].outputs))), Dense(signs((3, 72)))]
    return Network(_SHAPE, tuple(Layer(linear, np.ones(1), np.full(1, 0.5)) for linear in linears))


def warm() -> None:
    """The most common queries come first, so that a starting service is soon of use."""
    image = np.random.default_rng(0).integers(0, 256, _SHAPE, dtype=np.uint8)
    queries: list[Callable[..., object]] = [
        partial(occlusion, size=(3, 3), channels="grey", report="positions"),
        partial(occlusion, size=(2, 2), position=(0, 0), mode="free", levels=2),
        partial(occlusion, size=(2, 2), position=(0, 0), channels="independent"),
        partial(robustness, radius=1, levels=256),
        partial(robustness, radius=1),
    ]
    networks = [_network(False), _network(True)]
    for query in queries:
        for network in networks:
            query(network, image, range=(0, 255), engine="native", threads=1, timeout=_SECONDS)
