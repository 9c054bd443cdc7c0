"""The only way from an engine's point to a witness: an exact replay on the network as loaded."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from bnnverify.model.errors import EngineError
from bnnverify.model.evaluate import evaluate, evaluate_batch
from bnnverify.model.goals import ClassGoal, Goal, meets
from bnnverify.model.network import Network
from bnnverify.model.rationals import Rationals
from bnnverify.model.results import Witness
from bnnverify.model.runs import confirmed

_KEPT_TEXTS = 1024


def require(condition: bool, failure: str) -> None:
    """Stop, with no verdict, where an engine's witness does not hold up."""
    if not condition:
        raise EngineError(f"a witness {failure}. This is a bug in bnnverify, so there is no verdict")


def replay(
    network: Network, goal: Goal, point: Rationals, inside: Callable[[Rationals], bool] | None = None, **details: Any
) -> Witness:
    """The witness at a point of the query's region. If given, `inside` must hold of its float32 rounding too."""
    (witness,) = replay_batch(network, [goal], point[None], [details])
    if inside and witness.replays_in_float32 and not inside(Rationals.from_floats(point.floats.astype(np.float32))):
        return witness.model_copy(update={"replays_in_float32": False})
    return witness


def replay_batch(
    network: Network, goals: Sequence[Goal], points: Rationals, details: Sequence[dict[str, Any]]
) -> list[Witness]:
    """The witnesses at [N, inputs] points, each with its own goal and further fields."""
    outcomes = evaluate_batch(network, points)
    require(all(map(meets, goals, outcomes)), "fails its replay")
    witnesses = []
    for outcome, goal, sure, given, more in zip(
        outcomes, goals, confirmed(outcomes, goals), _inputs(points), details, strict=True
    ):
        leaders = outcome.leaders()
        rival = goal.rival(leaders) if isinstance(goal, ClassGoal) else None
        witnesses.append(
            Witness(**given, label=leaders[0] if rival is None else rival, replays_in_float32=sure, **more)
        )
    return witnesses


def borderline(network: Network, point: Rationals, **details: Any) -> Witness:
    """A point at which only a float32 run may meet the goal, with its class in exact arithmetic."""
    (given,) = _inputs(point[None])
    return Witness(**given, label=evaluate(network, point).label, replays_in_float32=False, **details)


def _inputs(points: Rationals) -> list[dict[str, Any]]:
    floats = np.nan_to_num(points.floats) if points.numerators.dtype == object else points.floats
    return [
        {"input": row.tolist(), "input_exact": None if _holds(points[at], row) else _texts(points[at])}
        for at, row in enumerate(floats)
    ]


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
