"""A region as the first layer sees it: each feature as an integer expression of a few variables."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from bnnverify.encoders.budget import LoweredBudget
from bnnverify.encoders.cells import QuantizerCells
from bnnverify.encoders.graded import GradedBudget
from bnnverify.model.network import Network, Normalizer
from bnnverify.model.nodes import Steps
from bnnverify.model.rationals import Array, Rationals, compact, multiply
from bnnverify.model.region import Region
from bnnverify.model.rows import Rows, offsets, spans

_NONE = np.zeros(0, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Variables:
    """Variable v is an integer in `0..top[v]`, with `top[v] ≥ 1`; or if `real`, any number in [0, 1].

    `denominator × feature[i]` is `origin[i]` plus row i of `terms`, and lies in `low[i]..high[i]`. The columns
    of `terms` are the variables and then the *rungs*: rung k is 1 if variable `rung_of[k]` is at least
    `rung_at[k]`. Only a quantiser with uneven steps needs rungs. `point` takes the variables' values back
    to a point of the region.
    """

    real: bool
    top: Array
    denominator: int
    origin: Array
    low: Array
    high: Array
    terms: Rows
    rung_of: Array
    rung_at: Array
    budget: LoweredBudget | None
    point: Callable[[Rationals], Rationals]


def variables(network: Network, region: Region) -> Variables:
    """Behind a quantiser even a real region is discrete: a variable counts the thresholds that it passes."""
    if isinstance(network.front, Steps):
        return _quantized(network, network.front, region)
    return _affine(network, network.front, region)


def _budget(
    network: Network, region: Region, live: Array, box: Variables, center: Rationals, **graded: Any
) -> Variables:
    """The same variables with the region's budget. `graded` has `limit` and the costs, at a power above 0."""
    budget = region.budget
    assert budget
    pixel_of_input = np.zeros(network.inputs, dtype=np.int64)
    pixel_of_input[region.inputs] = budget.pixel_of[region.variable_of]
    features = network.features(region.base).over(box.denominator)
    pixel_of = np.unique(budget.pixel_of[live], return_inverse=True)[1]
    common = budget.power, pixel_of, center, box.top, pixel_of_input, features, box.low - features, box.high - features
    if not budget.power:
        return replace(box, budget=LoweredBudget(int(budget.limit), *common))
    shape = box.real, box.terms, box.rung_of, box.rung_at
    return replace(box, budget=GradedBudget(graded["limit"], *common, *shape, graded.get("rates"), graded.get("table")))


def _binds(region: Region, live: Array) -> bool:
    """Whether some values of these variables exceed the region's budget."""
    if region.budget is None:
        return False
    base = region.values(region.base)
    farthest = (region.high - base).maximum(base - region.low)
    moving = Rationals(np.bincount(live, minlength=len(base)))
    return region.budget.spent(farthest * moving) > region.budget.limit


def _whole(costs: Rationals, limit: Fraction | int) -> tuple[Array, int]:
    """Costs and their limit as coprime whole numbers in the same proportion."""
    numerators, (whole,), _ = costs.align(Rationals.from_fractions([limit]))
    divisor = math.gcd(int(np.gcd.reduce(numerators)), int(whole)) or 1
    return compact(numerators.astype(object) // divisor), int(whole) // divisor


def _terms(size: int, inputs: Array, columns: Array, weights: Array) -> Rows:
    """Rows for all inputs, from entries in any order."""
    order = np.argsort(inputs, kind="stable")
    rows = Rows(offsets(np.bincount(inputs, minlength=size)), columns[order], weights[order])
    return rows if weights.all() else rows.keep(rows.weights != 0)


def _affine(network: Network, normalizer: Normalizer | None, region: Region) -> Variables:
    width = region.high - region.low
    live = np.flatnonzero(width.numerators)
    unit = width if region.step is None else region.step
    widths, units, _ = width[live].align(unit[live])
    top = (widths // units).astype(np.int64)
    number = np.full(len(width), -1)
    number[live] = np.arange(len(live))
    moving = number[region.variable_of] >= 0
    inputs, columns = region.inputs[moving], number[region.variable_of[moving]]

    # `point` keeps the base's denominator as a factor, so the base's features are whole over the result too.
    start, slope = region.point(region.low), unit[live][columns]
    if normalizer:
        start, slope = normalizer.apply(start), slope * normalizer.exact_scale[inputs]
    origin, slopes, denominator = start.align(slope)
    reach = multiply(slopes, top[columns])
    end = origin.astype(np.result_type(origin, reach))
    end[inputs] += reach

    def center() -> Rationals:
        distances, steps, _ = (region.values(region.base) - region.low)[live].align(unit[live])
        if region.step is not None:
            return Rationals((distances // steps).astype(np.int64))
        return Rationals.from_fractions(
            a / b for a, b in zip(Rationals(distances).fractions(), steps.tolist(), strict=True)
        )

    def point(values: Rationals) -> Rationals:
        return region.point(region.low.replaced(live, region.low[live] + values * unit[live]))

    box = Variables(
        region.step is None and len(live) > 0,
        top,
        denominator,
        origin,
        compact(np.minimum(origin, end)),
        compact(np.maximum(origin, end)),
        _terms(len(origin), inputs, columns, slopes),
        _NONE,
        _NONE,
        None,
        point,
    )
    if not (region.budget and _binds(region, live)):
        return box
    if not region.budget.power:
        return _budget(network, region, live, box, center())
    rates, limit = _whole(region.budget.costs(unit[live], live), region.budget.limit)
    return _budget(network, region, live, box, center(), limit=limit, rates=rates)


def _quantized(network: Network, quantizer: Steps, region: Region) -> Variables:
    cells = QuantizerCells.of(quantizer, region)
    live = np.flatnonzero(cells.top)
    top, values = cells.top[live], quantizer.exact_values
    number = np.cumsum(cells.top > 0) - 1
    origin = values.numerators[quantizer.table, cells.first_levels]

    # One row per moving input, with an entry for each cell of its variable after the first.
    moving = cells.top[region.variable_of] > 0
    inputs, owners = region.inputs[moving], region.variable_of[moving]
    lengths = cells.top[owners]
    cuts = spans(cells.starts[owners], lengths)
    entry_inputs = np.repeat(inputs, lengths)
    tables = quantizer.table[entry_inputs]
    features = Rows(offsets(lengths), cuts, values.numerators[tables, quantizer.count(tables, cells.edges[cuts])])
    firsts = features.starts[:-1]
    before = np.concatenate([features.weights[:1], features.weights[:-1]])
    before[firsts] = origin[inputs]
    jumps = compact(features.weights - before)
    entries = [inputs, number[owners], jumps[firsts]]
    rungs = _NONE
    if (jumps != np.repeat(jumps[firsts], lengths)).any():
        even = features.fold(np.minimum, jumps) == features.fold(np.maximum, jumps)
        uneven = np.repeat(~even, lengths)
        rungs, rung_columns = np.unique(cuts[uneven], return_inverse=True)
        by_rung = entry_inputs[uneven], len(live) + rung_columns, jumps[uneven]
        entries = [np.concatenate([part[even], more]) for part, more in zip(entries, by_rung, strict=True)]
    rung_owners = np.searchsorted(cells.starts, rungs, side="right") - 1
    terms = _terms(len(origin), *entries)
    low, high = origin.copy(), origin.copy()
    np.minimum.at(low, entry_inputs, features.weights)
    np.maximum.at(high, entry_inputs, features.weights)

    def point(chosen: Rationals) -> Rationals:
        all_chosen = np.zeros(len(cells.top), dtype=np.int64)
        all_chosen[live] = chosen.numerators
        return region.point(cells.values(all_chosen))

    box = Variables(
        False,
        top,
        values.denominator,
        origin,
        low,
        high,
        terms,
        number[rung_owners],
        rungs - cells.starts[rung_owners] + 1,
        None,
        point,
    )
    if not (region.budget and _binds(region, live)):
        return box
    center = Rationals(cells.base_cells()[live])
    if not region.budget.power:
        return _budget(network, region, live, box, center)
    owners, chosen = np.repeat(live, top + 1), spans(np.zeros_like(top), top + 1)
    nearest, short = cells.nearest(owners, chosen)
    costs, limit = _whole(
        region.budget.costs(nearest - region.values(region.base)[owners], owners), region.budget.limit
    )
    if short.any():  # Such a move costs a little more than its distance, and all of that is less than one unit.
        costs, limit = multiply(costs, len(live)) + short, limit * len(live)
    return _budget(network, region, live, box, center, limit=limit, table=Rows(offsets(top + 1), chosen, costs))
