"""Compile every kernel, or load it from the cache, by running each engine on a small random network."""

import numpy as np

from bnnverify.api.calls import count, occlusion
from bnnverify.api.task import Task
from bnnverify.model.chain import Layer, chain
from bnnverify.model.images import Images
from bnnverify.model.linear import Dense
from bnnverify.model.queries import RobustnessQuery
from bnnverify.solvers.falsify.climb import climb
from bnnverify.solvers.portfolio.table import ENGINES
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.runtime.search import bounded, finish

_SIZES = (16, 24, 24, 3)
_SECONDS = 0.02  # Nominal, for each search.


def warm() -> None:
    """The most common queries come first, so that a starting service is soon of use."""
    rng = np.random.default_rng(0)
    shapes = zip(_SIZES[1:], _SIZES, strict=False)
    layers = [Layer(Dense(rng.choice([-1.0, 1.0], shape)), np.ones(1), np.full(1, 0.5)) for shape in shapes]
    network, image = chain((4, 4), tuple(layers)), rng.integers(0, 4, (4, 4))
    occlusion(network, image, range=(0, 3), size=(2, 2), report="intervals", threads=1)

    ball = {"range": (0, 3), "radius": 1}
    grid, box, pixel = (
        Task(network, RobustnessQuery.parse(options), Images(image)).problem()
        for options in (ball | {"levels": 4}, ball, ball | {"norm": "l0"})
    )
    circuit, limits = grid.residual.circuit, Limits.start()
    climb(circuit, 0, 0)
    for name, problem in (("cdcl", grid), ("enumeration", grid), ("halfspaces", box), ("cells", pixel)):
        finish(bounded(ENGINES[name].start(problem, limits), _SECONDS), limits, name)
    occlusion(network, image, range=(0, 3), size=(3, 3), mode="free", report="positions", threads=1)  # The climbs.
    occlusion(chain((4, 4), [layers[0]]), image, range=(0, 3), size=(2, 2), threads=1)  # The events.
    count(network, image, range=(0, 3), levels=4, norm="l0", radius=2, threads=1)
