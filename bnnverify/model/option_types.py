"""The types of options: how a number, a range or a list is read as users write it, and written back."""

import numbers
import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
    WrapValidator,
)

from bnnverify.model.network import Range, Span

MAX_ROWS = 256  # Of certify.
MAX_LEVELS = 1 << 16
_NUMBER = re.compile(r"[+-]?(\d{1,400}/\d{1,400}|(\d{1,400}\.?\d{0,400}|\.\d{1,400})([eE][+-]?\d{1,3})?)")


def exact_number(value: Any) -> Fraction:
    """A number as it was written: 0.1 is one tenth, and "1/255" is a fraction."""
    if isinstance(value, Fraction):
        return value
    text = str(value).strip() if isinstance(value, str | numbers.Real) else ""
    if not _NUMBER.fullmatch(text) or re.search(r"/0+$", text):
        raise ValueError(f'{value!r:.40} is not a finite number such as 0.1 or "1/255"')
    if abs(number := Fraction(text)) > 10**308:
        raise ValueError(f"{text:.40} is larger than the limit of 1e308")
    return number


def listed(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _span(value: Any) -> Span:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError('give [low, high], one such pair per channel or per input, or "unbounded"')
    low, high = map(exact_number, value)
    if low > high:
        raise ValueError(f"low ({low}) is above high ({high})")
    return low, high


def _range(value: Any) -> Range:
    value = listed(value)
    if value == "unbounded":
        return "unbounded"
    if isinstance(value, list | tuple) and value and isinstance(value[0], list | tuple):
        while all(isinstance(part, list | tuple) and part and isinstance(part[0], list | tuple) for part in value):
            value = [pair for part in value for pair in part]  # Pairs may be laid out as the image is.
        return tuple(map(_span, value))
    return _span(value)


def _color(value: Any) -> Fraction | tuple[Fraction, ...]:
    value = listed(value)
    values = tuple(map(exact_number, value if isinstance(value, list | tuple) and value else [value]))
    return values if len(values) > 1 else values[0]


def _units(value: Any) -> tuple[Fraction, ...]:
    values = np.array(listed(value), dtype=object).ravel().tolist()
    exact = {number: exact_number(number) for number in {str(number) for number in values}}
    if not values or min(exact.values()) < 0:
        raise ValueError("give one number per input, none of them negative")
    return tuple(exact[str(number)] for number in values)


def _items(value: Any) -> list[Any]:
    """A list, one item, or text with commas."""
    value = listed(value)
    items = (
        value.split(",")
        if isinstance(value, str)
        else list(value)
        if isinstance(value, list | tuple | range)
        else [value]
    )
    if not 0 < len(items) <= MAX_ROWS:
        raise ValueError(f"give from 1 to {MAX_ROWS} values")
    return items


def _radii(value: Any) -> tuple[Fraction, ...]:
    return tuple(sorted(set(map(exact_number, _items(value)))))


def _sizes(value: Any) -> list[Any]:
    items = _items(value)
    if isinstance(value, tuple) and len(items) == 2 and all(isinstance(item, numbers.Integral) for item in items):
        items = [items]  # As for one occlusion.
    sizes = [re.split(r"\s*[xX×]\s*", item.strip()) if isinstance(item, str) else listed(item) for item in items]
    sizes = [size if isinstance(size, list | tuple) else [size] for size in sizes]
    return [[*size, *size] if len(size) == 1 else size for size in sizes]


def _by_area(sizes: tuple[tuple[int, int], ...]) -> tuple[tuple[int, int], ...]:
    return tuple(sorted(set(sizes), key=lambda size: (size[0] * size[1], size)))


def _as_text(value: Any) -> Any:
    return [_as_text(part) for part in value] if isinstance(value, tuple) else str(value)


def _whole(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a number, not true or false")
    return listed(value)


def _names(value: Any) -> tuple[str, ...]:
    names = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(names, list | tuple) or not names or not all(isinstance(name, str) and name for name in names):
        raise ValueError("give a list with a name for each input")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{repeated[0]!r:.60} is the name of two inputs")
    return tuple(names)


def _whole_or(word: str, low: int, high: int, several: bool = False) -> Any:
    """The annotations of an option that is a whole number or one word, or with `several` also a list of those."""

    def check(value: Any) -> int | str:
        if isinstance(value, str) and value == word:
            return word
        if re.fullmatch(r"[+-]?\d{1,10}(\.0)?", str(value)) and low <= int(float(value)) <= high:
            return int(float(value))
        raise ValueError(f'give a whole number from {low} to {high}, or "{word}"')

    def check_each(value: Any) -> Any:
        values = tuple(map(check, np.array(listed(value), dtype=object).ravel().tolist() or [None]))
        return values if len(values) > 1 else values[0]

    one: Any = Annotated[int, Field(ge=low, le=high)] | Literal[word]
    return PlainValidator(check_each if several else check, json_schema_input_type=one | list[one] if several else one)


def _directory(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in os.fsdecode(value):
        raise ValueError("give the path of a directory")
    return Path(os.fsdecode(value))


def _bytes(value: Any, read: Callable[[Any], ByteSize]) -> ByteSize:
    with suppress(ValueError, OverflowError):
        if 1 << 20 <= (count := read(_whole(value))) <= 1 << 60:
            return count
    raise ValueError('give at least 1 MiB, as a number of bytes or as text such as "4GiB"')


def _array(items: dict[str, Any], **limits: int) -> dict[str, Any]:
    return {"type": "array", "items": items, **limits}


_TEXT = PlainSerializer(_as_text, when_used="json")
_PLAIN = PlainSerializer(lambda value: value)
_NUMBER_SCHEMA: dict[str, Any] = {"anyOf": [{"type": "number"}, {"type": "string"}]}
_SPAN_SCHEMA = _array(_NUMBER_SCHEMA, minItems=2, maxItems=2)
_RANGE_SCHEMA = {"anyOf": [_SPAN_SCHEMA, _array(_SPAN_SCHEMA), {"const": "unbounded", "type": "string"}]}
_COLOR_SCHEMA = {"anyOf": [_NUMBER_SCHEMA, _array(_NUMBER_SCHEMA)]}

Exact = Annotated[Fraction, PlainValidator(exact_number), _TEXT, WithJsonSchema(_NUMBER_SCHEMA)]
ExactRange = Annotated[Range, PlainValidator(_range), _TEXT, WithJsonSchema(_RANGE_SCHEMA)]
Color = Annotated[Fraction | tuple[Fraction, ...], PlainValidator(_color), _TEXT, WithJsonSchema(_COLOR_SCHEMA)]
Units = Annotated[tuple[Fraction, ...], PlainValidator(_units), _TEXT, WithJsonSchema(_array({}))]
Whole = Annotated[int, BeforeValidator(_whole)]
Side = Annotated[int, Field(ge=1), BeforeValidator(_whole)]
Offset = Annotated[int, Field(ge=0), BeforeValidator(_whole)]
Level = int | Literal["real"]
Levels = Annotated[Level | tuple[Level, ...], _whole_or("real", 2, MAX_LEVELS, several=True), _PLAIN]
Names = Annotated[tuple[str, ...], PlainValidator(_names, json_schema_input_type=list[str]), _PLAIN]
Label = Annotated[int | Literal["predicted"], _whole_or("predicted", -1, 1 << 25)]
Directory = Annotated[Path, PlainValidator(_directory)]
Bytes = Annotated[ByteSize, WrapValidator(_bytes)]
Radii = Annotated[tuple[Fraction, ...], PlainValidator(_radii), _TEXT, WithJsonSchema(_COLOR_SCHEMA)]
WindowSizes = Annotated[tuple[tuple[Side, Side], ...], BeforeValidator(_sizes), AfterValidator(_by_area)]
