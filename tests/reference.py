"""Brute force in rational arithmetic, written from the manual and sharing no code with the product."""

import itertools
import math
from fractions import Fraction
from functools import lru_cache

import numpy as np

from bnnverify.model.goals import ClassGoal
from bnnverify.model.linear import Conv, Dense, Diagonal
from bnnverify.model.nodes import Extreme, Ramp, Sum
from tests import certified


def _window(sliding, row, column):
    """Each cell of the window at an output place, with its pixel or None in the padding."""
    for i, j in np.ndindex(sliding.size):
        y = row * sliding.stride[0] + i * sliding.dilation[0] - sliding.padding[0]
        x = column * sliding.stride[1] + j * sliding.dilation[1] - sliding.padding[1]
        yield i, j, (y, x) if 0 <= y < sliding.shape[1] and 0 <= x < sliding.shape[2] else None


def terms(linear):
    """Each neuron's (input, weight) pairs. Input `inputs + c` is the padding of channel c."""
    if isinstance(linear, Dense):
        return [list(enumerate(row)) for row in linear.weights.tolist()]
    if isinstance(linear, Diagonal):
        return [[(at, linear.weights[at * len(linear.weights) // linear.inputs].item())] for at in range(linear.inputs)]
    if not isinstance(linear, Conv):
        starts, columns, weights = (part.tolist() for part in linear.filters)
        return [[(columns[k], weights[k]) for k in range(a, b)] for a, b in itertools.pairwise(starts)]
    channels, height, width = linear.sliding.shape
    filters, depth = linear.weights.shape[:2]
    neurons = []
    for f, row, column in np.ndindex(linear.output_shape):
        neurons.append([])
        for d, (i, j, pixel) in itertools.product(range(depth), _window(linear.sliding, row, column)):
            c = f // (filters * depth // channels) * depth + d
            if pixel is None:
                at = channels * height * width + c
            elif linear.channels_last:
                at = (pixel[0] * width + pixel[1]) * channels + c
            else:
                at = (c * height + pixel[0]) * width + pixel[1]
            neurons[-1].append((at, linear.weights[f, d, i, j].item()))
    return neurons


def _whole(numbers):
    """Numerators over one denominator, and that. Sums of these are far quicker than sums of fractions."""
    ratios = [number.as_integer_ratio() for number in numbers]
    denominator = math.lcm(*(bottom for _, bottom in ratios))
    return [int(top) * (denominator // int(bottom)) for top, bottom in ratios], denominator


@lru_cache(16)
def _whole_terms(linear):
    return [([at for at, _ in row], *_whole(weight for _, weight in row)) for row in terms(linear)]


def _sums(linear, values):
    values, denominator = _whole([*values, *linear.constants.tolist()])
    assert len(values) == linear.inputs + len(linear.constants)
    return [
        Fraction(sum(weight * values[at] for at, weight in zip(inputs, weights, strict=True)), unit * denominator)
        for inputs, weights, unit in _whole_terms(linear)
    ]


def _spread(values, size):
    return [Fraction(value) for value in np.repeat(values, size // len(values)).tolist()]


def _affine(linear, scale, shift, values):
    return [a * s + b for s, a, b in zip(_sums(linear, values), _spread(scale, len(shift)), shift, strict=True)]


def level(steps, neuron, value):
    """How many of its thresholds a staircase's neuron has reached."""
    row = steps.table[neuron]
    thresholds = steps.thresholds[row].tolist()
    strict = [False] * len(thresholds) if steps.strict is None else steps.strict[row].tolist()
    return sum(value > t if above else value >= t for t, above in zip(thresholds, strict, strict=True))


def _ramp(ramp, neuron, value):
    """Walk from the first kink to the value."""
    row = ramp.table[neuron]
    kinks, slopes = ([Fraction(number) for number in part[row].tolist()] for part in (ramp.kinks, ramp.slopes))
    at, height = kinks[0], Fraction(ramp.start[row])
    passed = [kink for kink in kinks if kink < value]
    for kink, slope in zip([*passed, value], slopes, strict=False):
        at, height = kink, height + slope * (kink - at)
    return height


def _pool(pool, values):
    cube = np.array(values, dtype=object).reshape(pool.sliding.shape)
    return [
        (min if pool.minimum[c] else max)(cube[c][p] for *_, p in _window(pool.sliding, y, x) if p)
        for c, y, x in np.ndindex(pool.output_shape)
    ]


@lru_cache(4096)
def node_values(node, *given):
    """A node's values, given a tuple of values for each of its sources. Many points share their levels."""
    if isinstance(node, Sum):
        total = _spread(node.shift, node.size)
        for term, values in zip(node.terms, given, strict=True):
            total = _affine(term.linear, term.scale, total, values)
        return tuple(total)
    if isinstance(node, Extreme):
        return tuple(_pool(node.pool, given[0]))
    if isinstance(node, Ramp):
        return tuple(_ramp(node, neuron, value) for neuron, value in enumerate(given[0]))
    reached = (node.values[node.table[j], level(node, j, value)].item() for j, value in enumerate(given[0]))
    return tuple(int(value) if value.is_integer() else Fraction(value) for value in reached)


def values(network, point):
    """The values of every node."""
    found = [tuple(point)]
    for node in network.nodes[1:]:
        found.append(node_values(node, *(found[source] for source in node.sources)))
    return found


def scores(network, point):
    return list(values(network, point)[-1])


def features(network, point):
    return list(node_values(network.nodes[1], tuple(point)) if network.front else point)


def affine(layer, values):
    """The values of a chain's layer before the sign."""
    return _affine(layer.linear, layer.scale, _spread(layer.shift, layer.linear.outputs), values)


def activate(layer, values):
    signs = [1 if z > 0 else -1 if z < 0 else layer.zero for z in values]
    return _pool(layer.pool, signs) if layer.pool else signs


def label(scores):
    return (1 if scores[0] >= 0 else -1) if len(scores) == 1 else scores.index(max(scores))


def meets(network, goal, point):
    values = scores(network, point)
    if not isinstance(goal, ClassGoal):
        return goal.holds(values)
    tied = values[0] == 0 if len(values) == 1 else values.count(max(values)) > 1
    if goal.target is not None:
        leads = label(values) == goal.target or (
            goal.alone and tied and max(values) == values[goal.target % len(values)]
        )
        return (leads and goal.target != goal.label) != goal.wanted
    return (label(values) == goal.label and not (goal.alone and tied)) == goal.wanted


def points(network, region):
    """Every point of a grid; for a real region behind a quantiser, one for each combination of levels."""
    base = region.base.fractions()
    choices = []
    for v, (low, high) in enumerate(zip(region.low.fractions(), region.high.fractions(), strict=True)):
        if region.step is not None:
            step = region.step.fraction(v)
            choices.append([low + k * step for k in range(int((high - low) / step) + 1)])
            continue
        inputs = region.inputs[region.variable_of == v]
        edges = network.front.thresholds[network.front.table[inputs]].ravel().tolist()
        inside = [Fraction(x) for x in [*edges, base[inputs[0]]] if low <= x <= high]
        if region.budget and region.budget.power:  # The cheapest way down to a level stops just below its end.
            inside += [x - Fraction(1, 1 << 400) for x in inside if x > low]
        choices.append(sorted({low, *inside}))
    for values in itertools.product(*choices):
        point = list(base)
        for i, v in zip(region.inputs, region.variable_of, strict=True):
            point[i] = values[v]
        if (
            not region.budget
            or spent(region.budget, [point[i] - base[i] for i in region.inputs]) <= region.budget.limit
        ):
            yield point


def spent(budget, changes):
    if not budget.power:
        return len({pixel for pixel, change in zip(budget.pixel_of, changes, strict=True) if change})
    weights = budget.weight.fractions() if budget.weight else [1] * len(changes)
    return sum(abs(weight * change) ** budget.power for weight, change in zip(weights, changes, strict=True))


def satisfiable(network, region, goal):
    return any(meets(network, goal, point) for point in points(network, region))


def check_answer(problem, answer, satisfiable=satisfiable):
    """Assert that an engine decided a problem rightly, and certify a refutation. By default the problem is discrete."""
    assert answer.decided
    if answer.refuted:
        assert not satisfiable(problem.network, problem.region, problem.goal)
        certified.check_refutation(problem)
    else:
        assert problem.region.contains(answer.point)
        assert meets(problem.network, problem.goal, answer.point.fractions())
