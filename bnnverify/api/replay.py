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
from bnnverify.model.rationals import FLOAT_EXACT, INT64_ROOM, Array, Rationals, magnitude
from bnnverify.model.results import Witness
from bnnverify.model.runs import confirmed

_MULTIPLES = 255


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
    witnesses = []
    for outcome, goal, sure, given, more in zip(
        outcomes, goals, confirmed(outcomes, goals), _inputs(points), details, strict=True
    ):
        require(meets(goal, outcome), "fails its replay")
        leaders = outcome.leaders()
        rival = goal.rival(leaders) if isinstance(goal, ClassGoal) else None
        witness = Witness(
            input=[],
            label=leaders[0] if rival is None else rival,
            replays_in_float32=sure,
            shape=_shape(network),
            **more,
        )
        witnesses.append(witness.model_copy(update=given))  # To validate the long lists would double the time.
    return witnesses


def borderline(network: Network, point: Rationals, **details: Any) -> Witness:
    """A point at which only a float32 run may meet the goal, with its class in exact arithmetic."""
    (given,) = _inputs(point[None])
    return Witness(
        **given, label=evaluate(network, point).label, replays_in_float32=False, shape=_shape(network), **details
    )


def _shape(network: Network) -> tuple[int, ...] | None:
    return network.input_shape if len(network.input_shape) > 1 else None


def _inputs(points: Rationals) -> list[dict[str, Any]]:
    """Each point as floats, and as fractions unless those hold it. Equal values share their objects, for speed."""
    numerators, twos = points.numerators, points.denominator & -points.denominator
    odd = points.denominator // twos
    if odd == 1 and numerators.dtype != object and twos < 1 << 900 and magnitude(numerators) < FLOAT_EXACT:
        return [{"input": row} for row in points.floats.tolist()]
    # The values of an 8-bit image are few multiples of one step, and those of the next image are the same.
    table = _multiples(odd)
    which, usual = np.zeros(numerators.shape, dtype=np.int64), np.zeros(numerators.shape, dtype=bool)
    if numerators.dtype != object and twos < INT64_ROOM:
        which = (numerators >> twos.bit_length() - 1) + _MULTIPLES
        usual = (numerators & twos - 1 == 0) & (which.view(np.uint64) <= 2 * _MULTIPLES)
    others, inverse = np.unique(numerators[~usual], return_inverse=True)
    which[~usual] = inverse + 2 * _MULTIPLES + 1
    floats, texts, held = map(
        np.concatenate, zip(table, _described(Rationals(others, points.denominator)), strict=True)
    )
    return [
        {"input": floats.take(row).tolist(), "input_exact": None if exact else texts.take(row).tolist()}
        for row, exact in zip(which, held.take(which).min(axis=1).tolist(), strict=True)
    ]


def _described(values: Rationals) -> tuple[Array, Array, Array]:
    """Python's floats for some values, their texts, and whether the floats are exact."""
    floats, texts, held = np.nan_to_num(values.floats).tolist(), [], []
    for near, numerator in zip(floats, values.numerators.tolist(), strict=True):
        common = math.gcd(numerator, values.denominator)
        top, bottom = numerator // common, values.denominator // common
        texts.append(f"{top}" if bottom == 1 else f"{top}/{bottom}")
        held.append(near.as_integer_ratio() == (top, bottom))
    return np.array(floats, dtype=object), np.array(texts, dtype=object), np.array(held, dtype=bool)


@lru_cache(maxsize=32)
def _multiples(denominator: int) -> tuple[Array, Array, Array]:
    return _described(Rationals(np.arange(-_MULTIPLES, _MULTIPLES + 1), denominator))
