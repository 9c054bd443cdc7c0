"""The only way from an engine's point to a witness: an exact replay on the network as loaded."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from bnnverify.model.errors import EngineError
from bnnverify.model.evaluate import evaluate
from bnnverify.model.goals import ClassGoal, Goal, meets
from bnnverify.model.network import Network
from bnnverify.model.rationals import Rationals
from bnnverify.model.results import Witness

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_KEPT_TEXTS = 1024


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
    floats = np.nan_to_num(point.floats) if point.numerators.dtype == object else point.floats
    exact = _holds(point, floats)
    survives = bool(np.abs(floats).max() <= _FLOAT32_MAX)
    if survives:
        rounded = Rationals.from_floats(floats.astype(np.float32))
        survives = meets(goal, evaluate(network, rounded)) and (inside is None or inside(rounded))
    return Witness(
        input=floats.tolist(),
        input_exact=None if exact else _texts(point),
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


def _texts(point: Rationals) -> list[str]:
    """Each value as a fraction. An image has few distinct ones, and the next image has the same."""
    return list(map(_texts_over(point.denominator).__getitem__, point.numerators.tolist()))


class _Texts(dict[int, str]):
    """The fractions over one denominator, by numerator."""

    def __init__(self, denominator: int) -> None:
        self.denominator = denominator

    def __missing__(self, numerator: int) -> str:
        if len(self) >= _KEPT_TEXTS:
            self.clear()
        common = math.gcd(numerator, self.denominator)
        top, bottom = numerator // common, self.denominator // common
        text = self[numerator] = f"{top}" if bottom == 1 else f"{top}/{bottom}"
        return text


_texts_over = lru_cache(maxsize=32)(_Texts)
