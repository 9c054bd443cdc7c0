"""Moving a point out of the bands, so that every float32 run confirms it as a witness.

Engines often stop on the very edge of a violating cell. Bands are thin, so some point nearby is mostly clear of them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bnnverify.model.evaluate import Evaluation, batch_size, evaluate_batch
from bnnverify.model.goals import Goal, meets
from bnnverify.model.linear import per_neuron
from bnnverify.model.network import Network, Normalizer
from bnnverify.model.nodes import Steps, Sum
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.region import Region
from bnnverify.model.runs import Runs
from bnnverify.solvers.runtime.limits import Limits

_ROUNDS, _TRIALS = 6, 16
_NEAR, _PROJECTIONS, _MOST_WEIGHTS = 8, 6, 1 << 20  # Sums within so many bands are held, in so many least squares.
_CHECKS = 4  # Of a round's points that meet the goal, as a point within bands is slow to check.


class Firmed(NamedTuple):
    """A point that meets the goal exactly, if one was found, and whether every run confirms it."""

    point: Rationals | None
    sure: bool = False


def firm(network: Network, region: Region, goal: Goal, point: Rationals, limits: Limits) -> Firmed:
    """The best witness among this point and some near it in the region."""
    found = None
    for points in _trials(network, region, point):
        outcomes = evaluate_batch(network, points)
        meeting = (outcome.point for outcome in outcomes if meets(goal, outcome))
        inside = (at for at in meeting if not region.budget or region.contains(points[at]))
        runs = None
        for _, at in zip(range(_CHECKS), inside, strict=False):
            runs = runs or Runs(outcomes[0].evaluation)
            if runs.confirm(at, goal):
                return Firmed(points[at], True)
            found = points[at] if found is None else found
        if limits.expired():
            break
    return Firmed(found)


def _trials(network: Network, region: Region, point: Rationals) -> Iterator[Rationals]:
    """Batches of points in the region's box. The first is the point itself."""
    yield point[None]
    values, base = region.values(point), region.values(region.base)
    free = region.low < region.high
    if region.budget:
        free &= (values - base).numerators != 0
    if not free.any():
        return
    if region.step is None and (floats := _off_the_planes(network, region, point, free)) is not None:
        moved = values.replaced(free, Rationals.from_floats(floats[free]))
        yield region.point(moved.maximum(region.low).minimum(region.high))[None]
    rng, batch = np.random.default_rng(0), batch_size(network)
    spread = Rationals(np.tile(point.numerators, (_TRIALS, 1)), point.denominator)
    for turn in range(_ROUNDS):
        if region.step is None:
            moved = _real_moves(region, values, base, free, turn, rng)
        else:
            steps = rng.choice([-1, 1], (_TRIALS, len(free))) * _few(free, rng)
            moved = values + region.step * Rationals(steps)
        moved = moved.maximum(region.low).minimum(region.high)
        points = spread.replaced(np.s_[:, region.inputs], moved[:, region.variable_of])
        yield from (points[start : start + batch] for start in range(0, _TRIALS, batch))


def _off_the_planes(network: Network, region: Region, point: Rationals, free: Array) -> Array | None:
    """The variables after a least move that takes each first sum out of its band, on the side where it is.

    A linear program's point lies on many planes at once, which a random step would hardly all leave the right way.
    """
    front, nodes = network.front, network.nodes
    first = 2 if isinstance(front, Normalizer) else 1
    total, steps = nodes[first], nodes[min(first + 1, len(nodes) - 1)]
    if not (isinstance(total, Sum) and len(total.terms) == 1 and isinstance(steps, Steps) and steps.source == first):
        return None
    evaluation, (term,) = Evaluation(network, point[None]), total.terms
    band, clearance = Runs(evaluation).bands.band(first + 1).ravel(), evaluation.values[first + 1].clearance
    assert clearance is not None
    near = np.flatnonzero(clearance[0] < _NEAR * band)
    if not 0 < len(near) * network.inputs <= _MOST_WEIGHTS or not np.isfinite(band).all():
        return None
    tables, sums = steps.table[near], evaluation.values[first].floats[0, near]
    above = steps.levels(tables, evaluation.exact(first, 0, near)) > steps.count(tables, sums - _NEAR * band[near])
    wanted = np.where(above, 1, -1) * np.maximum(2 * band[near] - clearance[0, near], 0)
    rows = term.linear.rows(near)
    slopes = rows.keep(rows.columns < network.inputs).to_dense(network.inputs)
    slopes *= per_neuron(term.linear, term.scale)[near, None] * (front.scale if isinstance(front, Normalizer) else 1)
    matrix = np.zeros((len(free), len(near)))
    np.add.at(matrix, region.variable_of, slopes.T[region.inputs])
    here = start = region.values(point).floats
    for _ in range(_PROJECTIONS):  # A variable that runs into an end stays there.
        step = np.linalg.lstsq(matrix.T * free, wanted - (here - start) @ matrix, rcond=None)[0]
        unclipped, here = here + step, np.clip(here + step, region.low.floats, region.high.floats)
        free = free & (here == unclipped)
    return here if np.isfinite(here).all() else None


def _few(free: Array, rng: np.random.Generator) -> Array:
    """For each trial, about 1 to 8 of the free variables."""
    return (rng.random((_TRIALS, len(free))) * free.sum() < 2 ** (np.arange(_TRIALS)[:, None] % 4)) & free


def _real_moves(
    region: Region, values: Rationals, base: Rationals, free: Array, turn: int, rng: np.random.Generator
) -> Rationals:
    """Steps from the base, onto coarse grids where float32 adds exactly, at random, or of a few values to an end."""
    here, low, high = (np.nan_to_num(part.floats) for part in (values, region.low, region.high))
    lengths = 2.0 ** -rng.uniform(2, 18, (_TRIALS, 1))
    with np.errstate(all="ignore"):
        floats = here + lengths * (high - low) * rng.uniform(-1, 1, (_TRIALS, len(here)))
        if turn == 0:
            units = 2.0 ** -np.arange(0, 12, 3)[:, None]
            floats[: len(units)] = np.clip(np.rint(here / units), np.ceil(low / units), np.floor(high / units)) * units
            lengths = 2.0 ** -np.linspace(16, 2, _TRIALS - len(units))[:, None]
            floats[len(units) :] = here + lengths * (here - base.floats)
        elif turn % 2 == 0:
            floats = np.where(_few(free, rng), np.where(rng.random(floats.shape) < 0.5, low, high), here)
        nearest = Rationals.from_floats(np.nan_to_num(np.where(free, floats, 0).astype(np.float32)))
    return nearest.replaced(np.s_[:, ~free], values[~free])
