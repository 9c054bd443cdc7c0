"""The fields of a network in JSON. The same models validate a file and describe it in OpenAPI."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StrictBool,
    StrictInt,
    TypeAdapter,
    WithJsonSchema,
)

from bnnverify.formats.json_values import numbers
from bnnverify.model.network import MAX_LAYERS, MAX_WIDTH, Output
from bnnverify.model.queries import ExactRange
from bnnverify.model.rationals import FLOAT_EXACT, Array

_NESTS = {0: "a number", 1: "a list of numbers", 2: "a list of rows", 4: "[filters][channels][rows][columns]"}


def _nest(*depths: int, whole: bool = False, null: float | None = None) -> Any:
    """The annotation of an array of one of these depths. pydantic would check it a number at a time."""

    def check(value: Any) -> Array:
        array = numbers(value, null)
        if array.ndim not in depths:
            raise ValueError("give " + " or ".join(_NESTS[depth] for depth in depths))
        if whole and not ((array == np.rint(array)) & (np.abs(array) < FLOAT_EXACT)).all():
            raise ValueError("give whole numbers")
        return array.astype(np.int64) if whole else array

    def schema(depth: int) -> dict[str, Any]:
        if depth:
            return {"type": "array", "items": schema(depth - 1)}
        return {"type": "integer" if whole else "number" if null is None else ["number", "null"]}

    return Annotated[Any, PlainValidator(check), WithJsonSchema({"anyOf": [schema(depth) for depth in depths]})]


def _range(value: Any) -> Any:
    return value if isinstance(value, str) and value == "required" else TypeAdapter(ExactRange).validate_python(value)


def _whole(value: Any) -> Any:
    """JSON has one kind of number, so 3.0 is 3."""
    return int(value) if isinstance(value, float | np.number) and float(value).is_integer() else value


Size = Annotated[StrictInt, Field(ge=1, le=MAX_WIDTH), BeforeValidator(_whole)]
Pad = Annotated[StrictInt, Field(ge=0, le=MAX_WIDTH), BeforeValidator(_whole)]
Sign = Annotated[StrictInt, Field(ge=-1, le=1), BeforeValidator(_whole)]
End = Annotated[float, Field(strict=True, allow_inf_nan=False)] | None
Spread: Any = _nest(0, 1)
WholeSpread: Any = _nest(0, 1, whole=True)
Vector: Any = _nest(1)
Indices: Any = _nest(1, whole=True)
Weights: Any = _nest(2, 4)
Table: Any = _nest(1, 2)
OpenTable: Any = _nest(1, 2, null=math.inf)
OwnRange = Annotated[Any, PlainValidator(_range, json_schema_input_type=ExactRange | Literal["required"])]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class _Window(_Part):
    input: tuple[Size, Size, Size] | None = Field(
        None, description="Channels, height and width of what the window slides over. Default: what comes before."
    )
    padding: tuple[Pad, Pad, Pad, Pad] = Field((0, 0, 0, 0), description="Top, left, bottom and right.")
    dilation: tuple[Size, Size] = (1, 1)


class ConvJson(_Window):
    """How a convolution slides. Its output is flat in (filter, row, column) order."""

    stride: tuple[Size, Size] = (1, 1)
    channels_last: StrictBool | None = Field(
        None, description="Whether its input is in (row, column, channel) order. Default: as what comes before."
    )
    pad_values: WholeSpread = Field(None, description="-1, 0 (the default) or 1, for all channels or for each.")


class PoolJson(_Window):
    """The largest sign in each window."""

    size: tuple[Size, Size]
    stride: tuple[Size, Size] | None = Field(None, description="Default: the size.")
    minimum: list[StrictBool] | None = Field(None, description="For each channel, whether it takes the smallest.")


class SparseJson(_Part):
    """Row r has the entries from starts[r] up to starts[r + 1] of columns and weights."""

    inputs: Size | None = Field(None, description="The number of columns. Default: what comes before.")
    starts: Indices
    columns: Indices
    weights: Vector


class LayerJson(_Part):
    """scale × (weights · x) + bias; then, except in the last layer, the sign and the pool."""

    weights: Weights = Field(None, description="One row per neuron, or [filters][channels][rows][columns].")
    sparse: SparseJson | None = Field(None, description="In place of weights.")
    conv: ConvJson | None = None
    bias: Spread = Field(None, description="One for all, per row of weights, or per neuron. Default: 0.")
    scale: Spread = Field(None, description="Like bias. Default: 1.")
    zero: Sign = Field(1, description="The sign of 0.")
    pool: PoolJson | None = None


class QuantizerJson(_Part):
    """An input becomes values[k], where k thresholds are at most the input."""

    thresholds: OpenTable = Field(description="One ascending table, or several; a shorter one ends in nulls.")
    values: Table
    table: Indices = Field(None, description="The table of each input, if there are several.")
    domain: tuple[End, End] = Field((None, None), description="The inputs for which the tables hold.")


class NormalizerJson(_Part):
    """An input becomes scale × input + shift. Each is one number, or one per input."""

    scale: Spread
    shift: Spread


class NetworkJson(_Part):
    """A network. A sign follows every layer but the last."""

    input_shape: list[Size] | None = Field(None, min_length=1, max_length=3, description="Default: flat.")
    channels_last: StrictBool = Field(False, description="Whether a shape of three is [height, width, channels].")
    range: OwnRange = Field(None, description='The default range of a query, or "required" for none.')
    quantizer: QuantizerJson | None = None
    normalizer: NormalizerJson | None = None
    layers: list[LayerJson] = Field(min_length=1, max_length=MAX_LAYERS)
    output: Output = Field("scores", description="What the original file does with the scores at its end.")
