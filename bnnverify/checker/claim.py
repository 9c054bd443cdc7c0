"""From a query as it was asked to its *cases*, each a region with a goal that no run on it may meet."""

import itertools
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from .goal import leads, negated, number
from .network import Json, naturals
from .whole import Array, common, need, times, whole

RESOLUTION = 1 << 16
_OPTIONS = "arithmetic channels color color_range kind levels mode norm position property_hash radius range size target"
OPTIONS = {*_OPTIONS.split(), "ties", "unit"}


class Allowance(NamedTuple):
    """The inputs' changes from the base, each over its unit and to this power, add up to at most the limit.

    At power 0 each pixel that changes counts 1.
    """

    power: int
    limit: Fraction
    pixels: Array
    units: list[Fraction]


class Domain:
    """Input `inputs[i]` is `low[i] + step[i] × k`, where k is variable `owners[i]`. The others are as in `base`.

    All these are numerators over `below`. Variable v lies in `0..top[v]`, and is whole unless it is `real`.
    It is named by its first input. It is made from each input's ends and step, which is 0 for a real one.
    """

    def __init__(self, below: int, base: Array, inputs: Array, owners: Array, ends: Array, budget: Any = None) -> None:
        low, high, step = ends
        need((low <= high).all() and (step >= 0).all(), "a region is empty")
        fine = RESOLUTION if ((low < high) & (step == 0)).any() else 1
        self.below, self.base, self.budget = below * fine, times(base, fine), budget
        self.origin = self.base.astype(np.result_type(self.base, start := times(low, fine)))
        self.origin[inputs] = start
        tops = whole(np.where(step == 0, fine * (low < high).astype(low.dtype), (high - low) // np.maximum(step, 1)))
        steps, moving = np.where(step == 0, high - low, times(step, fine)), tops > 0
        _, firsts, self.owners = np.unique(owners[moving], return_index=True, return_inverse=True)
        self.inputs, self.step = inputs[moving], whole(steps[moving])
        self.names, self.top, self.real = self.inputs[firsts], tops[moving][firsts], step[moving][firsts] == 0

    def centre(self, variable: int) -> tuple[Fraction, Fraction]:
        """Under a budget: where the variable stands at the base, and how many units it costs to move it by 1."""
        at, step = self.inputs[variable], int(self.step[variable])
        return Fraction(int(self.base[at] - self.origin[at]), step), Fraction(step, self.below) / self.budget.units[at]


def _over(*lists: Any, below: int = 1) -> tuple[int, list[Array]]:
    """Lists of fractions as numerators over one multiple of `below`."""
    below = common(below, *(value.denominator for values in lists for value in values))
    return below, [whole([value.numerator * (below // value.denominator) for value in values]) for values in lists]


def _axes(network: Json, query: Json, span: Any, count: int) -> list[list[Fraction]]:
    """The lows, highs and steps of a range: one of each for all inputs, per channel, or for all so many."""
    spans, levels = span if isinstance(span[0], list) else [span], query.get("levels", "real")
    if isinstance(levels, list):
        need(len(levels) == count, "the levels do not fit the inputs")
        spans = spans if len(spans) == count else [spans[at % len(spans)] for at in _grid(network).ravel().argsort()]
    lows, highs = ([number(pair[side]) for pair in spans] for side in (0, 1))
    levels, plain = levels if isinstance(levels, list) else [levels] * len(spans), Fraction("integers" in network)
    triples = zip(lows, highs, levels, strict=True)
    steps = [plain if n == "real" else (high - low) / (int(naturals(n, 2)) - 1) for low, high, n in triples]
    return [lows, highs, steps]


def _grid(network: Json) -> Array:
    """[height, width, channels]: the number of each input."""
    inputs = np.arange(int(network["input_shape"].prod())).reshape(naturals(network["input_shape"], 1))
    if inputs.ndim < 3:
        return np.atleast_2d(inputs)[:, :, None]
    return inputs if network.get("channels_last") else inputs.transpose(1, 2, 0)


def _ball(network: Json, query: Json, image: Array, image_below: int) -> tuple[int, Array, Array, Allowance | None]:
    """The denominator, the base, each input's ends and step, and the budget. Without a radius it is all the range."""
    grid, radius, norm = _grid(network), number(query.get("radius", 0)), query.get("norm", "linf")
    units, order = [number(unit) for unit in query.get("unit", [1])], grid.ravel().argsort()
    need(len(units) in (1, grid.size) and min(radius, *units) >= 0, "the radius or the units are malformed")
    unbounded = query["range"] == "unbounded"
    need(not unbounded or ("radius" in query and norm != "l0" and query["levels"] == "real"), "the range is unbounded")
    axes = _axes(network, query, [0, 0] if unbounded else query["range"], grid.size)
    below, (*parts, reach) = _over(*axes, [radius * unit for unit in units], below=image_below)
    need(len(parts[0]) in (1, grid.shape[2], grid.size), "the range does not fit the inputs")
    low, high, step = (part[order % len(part)] if len(part) in (1, grid.shape[2]) else part for part in parts)
    base, power = times(image, below // image_below), {"linf": None, "l0": 0, "l1": 1, "l2": 2}[norm]
    if "radius" not in query:
        return below, low, np.array([low, high, step]), None
    frozen, whole_step = np.broadcast_to([not unit for unit in units], grid.size), np.maximum(step, 1)
    inside = (low <= base) & (base <= high) & ((base - low) % whole_step == 0)
    need((inside | (step == 0) | frozen).all(), "the image is not on the levels")
    if power != 0:
        near = base - reach // whole_step * whole_step, base + reach // whole_step * whole_step
        low, high = near if unbounded else (np.maximum(low, near[0]), np.minimum(high, near[1]))
    low, high = np.where(frozen, base, np.minimum(low, base)), np.where(frozen, base, np.maximum(high, base))
    pixels = np.arange(grid.size) if power else order // grid.shape[2]
    units = units * (grid.size // len(units))
    budget = None if power is None else Allowance(power, radius ** (power or 1), pixels, units)
    return below, base, np.array([low, high, step]), budget


def _windows(network: Json, query: Json, image: Array, image_below: int) -> Iterator[Domain]:
    grid, free = _grid(network), {"uniform": False, "free": True}[query["mode"]]
    if "color" in query:
        color = [number(value) for value in np.ravel(query["color"]).tolist()]
        axes = [color, color, [Fraction(0)] * len(color)]
    else:
        axes = _axes(network, query, query.get("color_range", query["range"]), 0)
    grey = not free and "color" not in query and query.get("channels") == "grey"
    if grey and len(set(zip(*axes, strict=True))) > 1:
        need(not any(axes[2]), "grey on levels needs one range")
        axes = [[max(axes[0])], [min(axes[1])], axes[2][:1]]
    need(len(axes[0]) in (1, grid.shape[2]), "the colours do not fit the channels")
    below, (*parts, reach) = _over(*axes, [number(query.get("radius", 0))], below=image_below)
    base, (height, width) = times(image, below // image_below), naturals(query["size"], 1)
    down, across = naturals([grid.shape[0] - height + 1, grid.shape[1] - width + 1], 1)
    for row, column in [naturals(query["position"])] if "position" in query else np.ndindex(down, across):
        need(row < down and column < across, "the window leaves the image")
        each = np.arange(len(inputs := grid[row : row + height, column : column + width].ravel()))
        low, high, step = (part[each % len(part)] for part in parts)
        if "radius" in query:
            unit, near = np.maximum(step, 1), base[inputs]
            near, far = low + (2 * (near - low) + unit) // (2 * unit) * unit, reach // unit * unit
            low, high = np.minimum(np.maximum(low, near - far), near), np.maximum(np.minimum(high, near + far), near)
        need(free or "radius" not in query, "only a free window has a radius")
        owners = each if free else each % (1 if grey else grid.shape[2])
        yield Domain(below, base, inputs, owners, np.array([low, high, step]))


def _stated(case: Json, count: int) -> Domain:
    """A region that is given by each input's ends and step. Inputs with one `variable` move together."""
    below, (base, *ends) = _over(*(list(map(number, case[key])) for key in ("base", "low", "high", "step")))
    owners, budget = naturals(case.get("variable", np.arange(count))), case.get("budget")
    need(np.shape([base, owners, *ends]) == (5, count), "a box does not fit the inputs")
    need(len(set(zip(owners, *ends, strict=True))) == len(set(owners)), "inputs that move together must be alike")
    if budget:
        need((owners == np.arange(count)).all() and (ends[0] <= base).all() and (base <= ends[1]).all(), "bad budget")
        power, units = int(naturals(budget["power"], 0, 3)), [abs(number(unit)) for unit in budget["unit"]]
        need(not ((base - ends[0]) % np.maximum(ends[2], 1)).any(), "the base is not on the levels")
        budget = Allowance(power, abs(number(budget["limit"])), owners if power else naturals(budget["pixel"]), units)
    return Domain(below, base, np.arange(count), owners, np.array(ends), budget)


def cases(network: Json, claim: Json, scores: int) -> Iterator[tuple[Domain, Json]]:
    query, count = claim["query"], _grid(network).size
    need(OPTIONS.issuperset(query), "the query has an unknown option")
    if (kind := query["kind"]) == "verify":
        yield from ((_stated(case, count), case["goal"]) for case in claim["cases"])
        return
    alone = {"first": None, "violate": True}[query.get("ties", "first")]
    if kind == "compare":
        labels = (-1, 1) if scores == 1 else range(scores)
        goal = {"any": [{"all": [leads(n, scores, None), negated(leads(n, scores, None, scores))]} for n in labels]}
    elif kind == "sat" or "target" in query:
        goal = leads(query["target"], scores, alone if kind == "sat" else alone and False)
    else:
        goal = negated(leads(claim["label"], scores, alone))
    goal = {"any": []} if kind != "sat" and "target" in query and query["target"] == claim["label"] else goal
    whole_range = kind == "sat" or (kind == "compare" and "image" not in claim)
    need(kind == "occlusion" or whole_range != ("radius" in query), "a radius goes with an image")
    numerators, below = ([0] * count, 1) if whole_range else claim["image"]
    need({int} == set(map(type, [*numerators, below])) and len(numerators) == count and below > 0, "bad image")
    if kind == "occlusion":
        yield from ((region, goal) for region in _windows(network, query, whole(numerators), below))
    else:
        below, base, ends, budget = _ball(network, query, whole(numerators), below)
        yield Domain(below, base, np.arange(count), np.arange(count), ends, budget), goal


def supports(region: Domain) -> Iterator[Domain]:
    """An L0 ball as one box for each choice of as many pixels as may change."""
    need(region.budget and not region.budget.power, "only an L0 ball has supports")
    pixels = region.budget.pixels[region.inputs]
    low, distinct = region.origin[region.inputs], np.unique(pixels).tolist()
    ends = np.array([low, low + times(region.step, region.top), np.where(region.real, 0, region.step)])
    for chosen in itertools.combinations(distinct, min(int(region.budget.limit), len(distinct))):
        free = np.flatnonzero(np.isin(pixels, chosen))
        yield Domain(region.below, region.base, region.inputs[free], free, ends[:, free])
