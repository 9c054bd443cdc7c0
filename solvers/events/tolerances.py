"""The edges of each staircase, and how near to one a float64 line or a float32 run is in doubt.

A stage's *size* bounds `|value| + |slope × colour|` of its lines and their partial sums. A sum of k terms errs by at
most k roundoffs of that, and errors pass on by each term's gain. They end at a staircase, whose levels are exact.
A radius is such a sum too, and no larger.
"""

import numpy as np

from bnnverify.encoders.graph import Step
from bnnverify.model.bands import Bands
from bnnverify.model.goals import ClassGoal
from bnnverify.model.nodes import Extreme, Ramp
from bnnverify.model.rationals import FLOAT_EXACT, Array, Rationals
from bnnverify.solvers.events.plan import StagePlan
from bnnverify.solvers.events.tables import LANES, LEVELS, UNKNOWN, Edges, WindowColors
from bnnverify.solvers.kernel.bits import aligned, padded

_EPSILON = 2.0**-50  # Eight roundoffs.
_TINY = 2.0**-900
_LARGEST = 2.0**900


def edges_of(
    plan: StagePlan, window: WindowColors, goal: ClassGoal, bands: Bands | None, caps: dict[int, Array]
) -> Edges | None:
    """None if float64 cannot hold the network. `caps` are those that the bands rest on, per channel."""
    colors = max(abs(window.start), abs(window.end))
    features = max(np.abs(window.image).max(), np.abs(window.levels).max() + np.abs(window.slopes).max() * colors)
    covered = window.height * window.width * window.grid.shape[2]
    sizes, errors = {plan.body.features: 3 * features}, {plan.body.features: features * _EPSILON + _TINY}
    tables: list[Array] = [np.array([-np.inf, np.inf])]  # The first row is the padding's.
    rows, tolerances, limits = [], [], []
    for place, stage in plan.stages.items():
        node, extent = stage.node, stage.extent
        size = np.abs(stage.shifts) + sum(term.gains * sizes[term.source] for term in stage.terms)
        count = covered + sum(term.weights.terms if term.weights else 1 for term in stage.terms)
        error = size * ((count + 16) * _EPSILON) + sum(
            term.gains * errors[term.source] + _TINY * (1 + term.gains) for term in stage.terms
        )
        if not (size.max() < _LARGEST):
            return None
        table, which, tolerance = np.zeros((1, 0)), np.zeros(1, dtype=np.int64), np.zeros(1)
        sizes[place], errors[place] = float(size.max()), float(error.max())
        if isinstance(node, Step):
            assert node.steps
            step = node.banded(bands.band(place)) if bands else node
            table, which, tolerance = _staircase(
                step, error, stage.terms[0].kind == LEVELS or (node.reads == "levels" and size.max() < FLOAT_EXACT // 2)
            )
            sizes[place], errors[place] = max(node.top, np.abs(node.steps.values).max()), 0.0
        elif isinstance(node, Ramp):
            kinks, slope = node.kinks, np.abs(node.slopes).max()
            sizes[place] = slope * (sizes[place] + 4 * np.abs(kinks).max()) + np.abs(node.start).max()
            errors[place] = 4 * slope * errors[place] + sizes[place] * (kinks.shape[1] + 4) * _EPSILON + _TINY
        elif isinstance(node, Extreme):  # A line that rounding lets win is the true winner's but for its own errors.
            exact = place in plan.body.codings
            errors[place] = 0.0 if exact else errors[place] * 4 * np.prod(node.pool.sliding.size)
        tables.append(np.pad(table, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf)))
        rows.append(extent.arranged(sum(map(np.size, tables[:-1])) + which * tables[-1].shape[1]))
        limits.append(padded(caps.get(place, np.full(extent.channels, np.inf)) - errors[place], LANES, np.inf))
        tolerances.append(extent.arranged(tolerance))
    margins = np.append(error + (bands.margins if bands else 0), 0)
    if not (np.isfinite(margins).all() and all(np.isfinite(part).all() for part in tolerances)):
        return None
    label, target = (_index(label, len(error)) for label in (goal.label, goal.target))
    return Edges(
        values=np.concatenate(tables, axis=None),
        starts=aligned(np.concatenate(rows), np.int32),
        tolerances=aligned(np.concatenate(tolerances)),
        caps=aligned(np.concatenate(limits) if caps else np.zeros(0)),
        start=window.start,
        end=window.end,
        margins=margins,
        saturation=bands.saturation - errors[place] if bands else np.inf,
        classes=max(len(error), 2),
        label=label,
        target=target,
    )


def _index(label: int | None, scores: int) -> int:
    """A class as the walk numbers it: a lone score's are 1 and then -1."""
    return UNKNOWN if label is None else int(label < 0) if scores == 1 else label


def _staircase(step: Step, error: Array, exact: bool) -> tuple[Array, Array, Array]:
    """A whole sum without a band is never in doubt, once its edges are put halfway between two whole numbers."""
    band = np.zeros(step.size) if step.band is None else step.band
    if not exact:
        return step.floats, step.which, band + error
    halfway = Rationals(2 * step.kind_cuts(1) - 1, 2).floats
    return np.vstack([halfway, step.floats]), step.which + len(halfway) * (band > 0), (band + error) * (band > 0)
