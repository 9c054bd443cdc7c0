"""JSON text, and nested lists of numbers, read strictly."""

import base64
import json
import math
import re
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from typing import Any

import numpy as np

from bnnverify.model.errors import InputError, LimitError
from bnnverify.model.option_types import exact_number
from bnnverify.model.rationals import FLOAT_EXACT, Array

MAX_DEPTH = 5
MAX_DENOMINATOR_BITS = 4096
_START = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\x00]*[\[{]")
_LISTS = (list, tuple, np.ndarray)
_NUMBERS = (int, float, np.integer, np.float32, np.float16)


def looks_like_json(data: bytes) -> bool:
    """Whether the data starts as a JSON object or array does."""
    return bool(_START.match(data))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"the JSON key {key!r:.60} occurs twice in one object")
    return members


def parse_json(data: bytes) -> Any:
    """The value of JSON text in which no object repeats a key."""
    try:
        return json.loads(data, object_pairs_hook=_without_repeats)
    except InputError:
        raise
    except RecursionError:
        raise LimitError("the JSON is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise InputError(f"the JSON is malformed or truncated at line {error.lineno}, column {error.colno}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"byte {error.start} is not UTF-8 text; save the file as UTF-8") from None
    except ValueError:
        raise InputError("the JSON holds an integer of thousands of digits") from None


def file_from_json(value: dict[str, Any]) -> bytes:
    """The content of `{"base64": …}`. Line breaks in the text are ignored."""
    if list(value) != ["base64"] or not isinstance(value["base64"], str):
        raise InputError('a file object has one field, "base64", which holds the file as text')
    try:
        return base64.b64decode("".join(value["base64"].split()), validate=True)
    except ValueError:
        raise InputError("base64: the text is cut short, or holds a character that base64 does not use") from None


def _entry(at: int, shape: list[int]) -> str:
    return "entry " + "".join(f"[{index}]" for index in np.unravel_index(at, shape)) if shape else "the value"


def _flatten(value: Any) -> tuple[list[Any], list[int]]:
    """The leaves of a rectangular nest of lists, and its shape. Each level costs one pass in C."""
    items: list[Any] = [value]
    shape: list[int] = []
    while items and isinstance(items[0], _LISTS):
        if len(shape) == MAX_DEPTH:
            raise LimitError(f"lists are nested deeper than the limit of {MAX_DEPTH}")
        size = len(items[0])
        if not all(issubclass(kind, _LISTS) for kind in set(map(type, items))) or set(map(len, items)) != {size}:
            at = next(at for at, item in enumerate(items) if not isinstance(item, _LISTS) or len(item) != size)
            found = f"has {len(items[at])} values" if isinstance(items[at], _LISTS) else "is not a list"
            raise InputError(f"{_entry(at, shape)} {found}, but {_entry(0, shape)} has {size} values")
        shape.append(size)
        items = list(chain.from_iterable(items))
    return items, shape


def _is_number(kind: type) -> bool:
    return issubclass(kind, _NUMBERS) and kind is not bool


def _spelled(item: Any) -> str:
    return f"{json.dumps(item, default=str):.40}" if not isinstance(item, list | dict) else "a list or an object"


def numbers(value: Any, null: float | None = None) -> Array:
    """A number or a rectangular nest of them as float64, with no integer rounded. `null` replaces None."""
    items, shape = _flatten(value.tolist() if isinstance(value, np.ndarray) else value)
    if null is None:
        return _floats(items, shape)
    missing = np.array([item is None for item in items], dtype=bool).reshape(shape)
    return np.where(missing, null, _floats([0 if item is None else item for item in items], shape))


def _floats(items: list[Any], shape: list[int]) -> Array:
    if not all(map(_is_number, set(map(type, items)))):
        at = next(at for at, item in enumerate(items) if not _is_number(type(item)))
        raise InputError(f"{_entry(at, shape)} is {_spelled(items[at])}, not a number")
    try:
        array = np.array(items, dtype=np.float64)
    except OverflowError:
        at = next(at for at, item in enumerate(items) if abs(item) >= 2**1023)
        raise InputError(f"{_entry(at, shape)} is too large for float64") from None
    if not (finite := np.isfinite(array)).all():
        at = int(np.argmin(finite))
        raise InputError(f"{_entry(at, shape)} is {_spelled(items[at])}, not a finite number")
    for at in np.flatnonzero(np.abs(array) >= FLOAT_EXACT).tolist():
        if int(items[at]) != int(array[at]):
            raise InputError(f"{_entry(at, shape)} is an integer that float64 cannot hold exactly")
    return array.reshape(shape)


def check_denominators(denominators: Iterable[int]) -> None:
    """Refuse fractions whose common denominator would make all exact arithmetic on them slow."""
    common = 1
    for denominator in denominators:
        if (common := math.lcm(common, denominator)).bit_length() > MAX_DENOMINATOR_BITS:
            raise LimitError(f"the numbers' common denominator is longer than the limit of {MAX_DENOMINATOR_BITS} bits")


def numbers_or_fractions(value: Any) -> Array:
    """Like `numbers`; but if some are text such as "1/3", all as an array of Fractions."""
    items, shape = _flatten(value.tolist() if isinstance(value, np.ndarray) else value)
    if str not in set(map(type, items)):
        return _floats(items, shape)
    floats = _floats([0 if isinstance(item, str) else item for item in items], shape)
    exact = np.array([Fraction(number) for number in floats.ravel().tolist()], dtype=object)
    for at, item in enumerate(items):
        if isinstance(item, str):
            try:
                exact[at] = exact_number(item)
            except ValueError as error:
                raise InputError(f"{_entry(at, shape)}: {error}") from None
    check_denominators({number.denominator for number in exact})
    return exact.reshape(shape)


def listed(array: Array) -> Any:
    """Nested lists that `numbers` reads back: integers where all are whole, and None for an infinity."""
    if ((np.abs(array) < FLOAT_EXACT) & (array == np.rint(array))).all():
        return array.astype(np.int64).tolist()
    return np.where(np.isinf(array), np.array(None), array).tolist() if np.isinf(array).any() else array.tolist()
