"""The event walk against every run that wide bands allow, so that many neurons are blurred or have a choice."""

import math
from dataclasses import replace
from fractions import Fraction
from itertools import product
from types import SimpleNamespace

import numpy as np

from bnnverify.model.nodes import Steps
from bnnverify.model.patch import Axis
from bnnverify.solvers.events.engine import EventWalk
from bnnverify.solvers.sweep.pending import FAILS, SAFE, UNSURE
from bnnverify.solvers.sweep.problem import SweepProblem
from tests import generate, reference
from tests.sweep import oracle

MOST_RUNS = 128


class TooMany(Exception):
    pass


def runs(network, band, values):
    """The scores of every run in which a staircase behind the input may read any value within the band."""
    if len(values) == len(network.nodes):
        return [list(values[-1])]
    node, found = network.nodes[len(values)], []
    given = [values[source] for source in node.sources]
    if not isinstance(node, Steps) or node.source == 0:
        return runs(network, band, [*values, reference.node_values(node, *given)])
    options = []
    for neuron, value in enumerate(given[0]):
        low, high = (reference.level(node, neuron, value + side * band) for side in (-1, 1))
        options.append({Fraction(result) for result in node.values[node.table[neuron], low : high + 1].tolist()})
    if math.prod(map(len, options)) > MOST_RUNS:
        raise TooMany
    for chosen in product(*options):
        found += runs(network, band, [*values, chosen])
        if len(found) > MOST_RUNS:
            raise TooMany
    return found


def banded_case(seed, axis):
    """A walk, and for a position and a colour the label's lead in each run, with bands a little narrower or wider."""
    rng = np.random.default_rng(seed)
    network = generate.graph(rng, kind=generate.pick(rng, ["scaled", "real"]), front=False, steps=8)
    image, band = generate.image(rng, network), generate.pick(rng, [0.1, 0.3, 0.7])
    patch = oracle.patch_of(network, (1, 1), axis)
    patch, goal = replace(patch, positions=patch.positions[:3]), oracle.own_goal(network, image)
    widths = {place: np.full(node.size, band * (node.sources != (0,))) for place, node in enumerate(network.nodes)}
    bands = SimpleNamespace(band=widths.get, margins=0, saturation=math.inf)

    def leads(position, color, scale):
        point = oracle.painted(network, image, patch, tuple(position), color)
        for scores in runs(network, Fraction(band * scale), [tuple(point)]):
            own = scores[0] * goal.label if len(scores) == 1 else scores.pop(goal.label)
            yield own - (0 if network.scores == 1 else max(scores))

    class Uncapped(EventWalk):
        _caps = {}  # noqa: RUF012

    return Uncapped.of(SweepProblem(network, image, patch, goal), bands), patch.positions, leads


@generate.seeds(150)
def test_one_colour_is_safe_exactly_if_every_run_is(seed):
    color = Fraction(seed % 5 - 2, 2)
    events, positions, leads = banded_case(seed, Axis(color, color))
    for position, verdict in zip(positions, events.verdicts(positions, None) if events else (), strict=False):
        try:
            narrow, wide = (list(leads(position, color, scale)) for scale in (0.999, 1.001))
        except TooMany:
            continue
        assert verdict != SAFE or min(narrow) > 0
        assert verdict != FAILS or max(narrow) < 0
        assert verdict == SAFE or min(wide) < 1e-6


@generate.seeds(40)
def test_no_run_on_an_axis_contradicts_the_walk(seed):
    events, positions, leads = banded_case(seed, Axis(Fraction(-1), Fraction(1), [None, Fraction(1, 4)][seed % 2]))
    for position, verdict in zip(positions, events.verdicts(positions, None) if events else (), strict=False):
        try:
            found = [list(leads(position, Fraction(k, 4), 0.999)) for k in range(-4, 5) if verdict != UNSURE]
        except TooMany:
            continue
        assert verdict != SAFE or min(map(min, found)) > 0
        assert verdict != FAILS or min(map(max, found)) < 0 or not seed % 2
