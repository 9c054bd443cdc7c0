"""The only way from an engine's point to a witness: an exact replay on the network as loaded."""

from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np

from bnnverify.model.errors import EngineError
from bnnverify.model.evaluate import evaluate
from bnnverify.model.goals import ClassGoal, Goal, meets
from bnnverify.model.network import Network
from bnnverify.model.rationals import Rationals
from bnnverify.model.results import Witness


def require(condition: bool, failure: str) -> None:
    """Stop, with no verdict, where an engine's witness does not hold up."""
    if not condition:
        raise EngineError(f"a witness {failure}. This is a bug in bnnverify, so there is no verdict")


def replay(
    network: Network, goal: Goal, point: Rationals, inside: Callable[[Rationals], bool] | None = None, **details: Any
) -> Witness:
    """The witness at a point of the query's region. If given, `inside` must hold of its float32 rounding too."""
    outcome = evaluate(network, point)
    require(meets(goal, outcome), "fails its replay")
    leaders = outcome.leaders()
    rival = goal.rival(leaders) if isinstance(goal, ClassGoal) else None
    floats = point.floats if np.isfinite(point.floats).all() else np.nan_to_num(point.floats)
    exact = _holds(point, floats)
    with np.errstate(over="ignore"):
        single = floats.astype(np.float32)
    survives = exact and bool((single == floats).all())
    if not survives and np.isfinite(single).all():
        rounded = Rationals.from_floats(single)
        survives = meets(goal, evaluate(network, rounded)) and (inside is None or inside(rounded))
    return Witness(
        input=floats.tolist(),
        input_exact=None if exact else list(map(_text, point.numerators.tolist(), repeat(point.denominator))),
        label=leaders[0] if rival is None else rival,
        replays_in_float32=survives,
        **details,
    )


def _holds(point: Rationals, floats: np.ndarray) -> bool:
    """Whether the floats are the point exactly. An odd factor left in a denominator rules that out at once."""
    odd = point.denominator // (point.denominator & -point.denominator)
    if odd < 1 << 62 and (point.numerators % odd).any():
        return False
    return not (Rationals.from_floats(floats) - point).numerators.any()


@lru_cache(maxsize=1 << 12)
def _text(numerator: int, denominator: int) -> str:
    return str(Fraction(numerator, denominator))
