"""Moving a point out of the bands, so that every float32 run confirms it as a witness.

Engines often stop on the very edge of a violating cell. Bands are thin, so some point nearby is mostly clear of them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bnnverify.model.evaluate import batch_size, evaluate_batch
from bnnverify.model.goals import Goal, meets
from bnnverify.model.network import Network
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.region import Region
from bnnverify.model.runs import Runs
from bnnverify.solvers.runtime.limits import Limits

_ROUNDS, _TRIALS = 6, 16
_CHECKS = 4  # Of a round's points that meet the goal, as a point within bands is slow to check.


class Firmed(NamedTuple):
    """A point that meets the goal exactly, if one was found, and whether every run confirms it."""

    point: Rationals | None
    sure: bool = False


def firm(network: Network, region: Region, goal: Goal, point: Rationals, limits: Limits) -> Firmed:
    """The best witness among this point and some near it in the region."""
    found = None
    for points in _trials(region, point, batch_size(network)):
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


def _trials(region: Region, point: Rationals, batch: int) -> Iterator[Rationals]:
    """Batches of points in the region's box. The first is the point itself."""
    yield point[None]
    values, base = region.values(point), region.values(region.base)
    free = region.low < region.high
    if region.budget:
        free &= (values - base).numerators != 0
    if not free.any():
        return
    rng = np.random.default_rng(0)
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
