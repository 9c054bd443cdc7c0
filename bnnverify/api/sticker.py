"""The one window, of one position and one colour, that fools the most images of a data set.

No colour fools more images at a position than all colours together, so positions are tried from the worst down,
until the rest cannot do better or the work allowed is spent.
"""

from collections.abc import Callable
from fractions import Fraction

import numpy as np

from bnnverify.api import blas
from bnnverify.api.occlusion import OcclusionQuestion, painted
from bnnverify.model.certification import Sticker
from bnnverify.model.evaluate import batch_size, evaluate_batch
from bnnverify.model.goals import ClassGoal, meets
from bnnverify.model.patch import Position
from bnnverify.model.rationals import Array, Rationals

_SLICES = 100  # Of the sweep: about so much work goes into the search, once a first position has been tried.
_MOST_TRACES = 12_000


def best_sticker(
    window: OcclusionQuestion, totals: Array, failing_at: Callable[[int], dict[int, int]]
) -> Sticker | None:
    """`totals` counts the images that fail at each position, and `failing_at` gives their offsets and labels."""
    from bnnverify.solvers.sweep.commonest import commonest_color, trace_cost

    network, patch = window.network, window.patch
    best: Sticker | None = None
    left, most = min(_SLICES / trace_cost(network, patch), _MOST_TRACES), 0
    for at in np.argsort(-totals, kind="stable").tolist():
        if totals[at] <= (best.fooled if best else 0) or left < 0:
            most = max(most, int(totals[at]))
            break
        labels, position = failing_at(at), patch.corners[at]
        offsets, size = list(labels), batch_size(network)
        goals = [ClassGoal(label, False, window.query.ties == "violate") for label in labels.values()]
        parts = [slice(start, start + size) for start in range(0, len(goals), size)]
        batches = [(offsets[part], goals[part]) for part in parts]
        with blas.one_thread():
            images = ((window.points(np.array(some)), own) for some, own in batches)
            color, bound = commonest_color(network, images, patch, position)
            most, left = max(most, bound), left - len(goals)
            if color is not None and bound > (best.fooled if best else 0):
                fooled = sum(
                    _fooled(window, window.points(np.array(some)), own, position, color) for some, own in batches
                )
                if not best or fooled > best.fooled:
                    best = Sticker(position=position, color=color, fooled=fooled, most=0)
    return best.model_copy(update={"most": max(most, best.fooled)}) if best else None


def _fooled(
    window: OcclusionQuestion, images: Rationals, goals: list[ClassGoal], position: Position, color: list[Fraction]
) -> int:
    """The count rests on the exact evaluator, as a witness does."""
    details = [{"position": position, "size": window.patch.size, "color": color}] * len(goals)
    return sum(map(meets, goals, evaluate_batch(window.network, painted(window.network, images, details))))
