"""The fields of a network in JSON. The same models validate a file and describe it in OpenAPI."""

import math
from typing import Annotated, Any, Literal, Self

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
    model_validator,
)

from bnnverify.formats.json_values import numbers
from bnnverify.model.network import MAX_LAYERS, MAX_WIDTH, Arithmetic, Output
from bnnverify.model.option_types import ExactRange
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
Whole = Annotated[StrictInt, Field(ge=-(1 << 24), le=1 << 24), BeforeValidator(_whole)]
End = Annotated[float, Field(strict=True, allow_inf_nan=False)] | None
Amount = Annotated[float, Field(strict=True, allow_inf_nan=False, ge=0)]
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
    """The largest value in each window."""

    size: tuple[Size, Size]
    stride: tuple[Size, Size] | None = Field(None, description="Default: the size.")
    minimum: list[StrictBool] | None = Field(None, description="For each channel, whether it takes the smallest.")


class SparseJson(_Part):
    """Row r has the entries from starts[r] up to starts[r + 1] of columns and weights."""

    inputs: Size | None = Field(None, description="The number of columns. Default: what comes before.")
    starts: Indices
    columns: Indices
    weights: Vector


class LinearJson(_Part):
    weights: Weights = Field(None, description="One row per neuron, or [filters][channels][rows][columns].")
    sparse: SparseJson | None = Field(None, description="In place of weights.")
    conv: ConvJson | None = None


class LayerJson(LinearJson):
    """scale × (weights · x) + bias; then, except in the last layer, the sign and the pool."""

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


class RoundingJson(_Part):
    """What was folded into a node, as far as it bears on how a float32 run of the original file can stray."""

    operations: Pad = Field(description="How many roundings a value meets, apart from adding up a row.")
    constants: Spread = Field(description="The total size of the constants that it meets on the way.")
    grain: Amount | None = Field(0, description="A power of two that divides them all; null for any, 0 for none.")
    offset: StrictBool = Field(False, description="Whether an offset went through a sum's weights.")
    late: StrictBool = Field(False, description="Whether no run can fold any of this into the weights.")
    bypass: tuple[Amount, Amount] = Field(
        (0, 0), description="Bounds what a straight-through estimator adds and takes away: a factor and a constant."
    )


class _Reader(_Part):
    source: Pad | None = Field(None, description="The place in nodes of what is read. Default: the node before.")


class _Rounded(_Part):
    rounding: RoundingJson | None = None


class InputJson(_Part):
    """The first node."""

    kind: Literal["input"]


class TermJson(LinearJson, _Reader):
    """scale × (weights · source). Without weights, it is the source itself that is scaled."""

    diagonal: Spread = Field(None, description="In place of weights: a factor for each of some equal runs of values.")
    scale: Spread = Field(1.0, description="A number for each of some equal runs of the results.")


class SumJson(_Rounded):
    """The terms added up, plus the bias."""

    kind: Literal["sum"]
    terms: list[TermJson] = Field(min_length=1, max_length=MAX_LAYERS)
    bias: Spread = Field(0.0, description="Like a term's scale.")


class StepsJson(QuantizerJson, _Reader, _Rounded):
    """A staircase. A value becomes values[k], where it has reached k thresholds."""

    kind: Literal["steps"]
    strict: Table = Field(None, description="1 for each threshold that is reached only above itself, else 0.")
    table: WholeSpread = Field(
        None, description="If there are several: the table of each of some equal runs of values."
    )


class RampJson(_Reader, _Rounded):
    """A continuous, piecewise linear function, which is `start` at its first kink."""

    kind: Literal["ramp"]
    kinks: Table = Field(description="One ascending table, or several; a shorter one repeats its last kink.")
    slopes: Table
    start: Spread
    table: WholeSpread = Field(None, description="As for steps.")


class PoolNodeJson(PoolJson, _Reader):
    """The largest value in each window."""

    kind: Literal["pool"]


NodeJson = InputJson | SumJson | StepsJson | RampJson | PoolNodeJson


class NetworkJson(_Part):
    """A network: layers, each but the last followed by a sign, or any graph of nodes."""

    input_shape: list[Size] | None = Field(None, min_length=1, max_length=3, description="Default: flat.")
    channels_last: StrictBool = Field(False, description="Whether a shape of three is [height, width, channels].")
    range: OwnRange = Field(None, description='The default range of a query, or "required" for none.')
    quantizer: QuantizerJson | None = None
    normalizer: NormalizerJson | None = None
    layers: list[LayerJson] | None = Field(None, min_length=1, max_length=MAX_LAYERS)
    nodes: list[Annotated[NodeJson, Field(discriminator="kind")]] | None = Field(
        None, min_length=2, max_length=8 * MAX_LAYERS, description="In place of layers. The last gives the scores."
    )
    output: Output = Field("scores", description="What the original file does with the scores at its end.")
    argmax_of: Output = Field("scores", description="With the output argmax: which outputs the file compares.")
    integers: tuple[Whole, Whole] | None = Field(None, description="The inputs are whole numbers within these limits.")
    arithmetic: Arithmetic = Field("exact", description="The arithmetic of a query that gives none.")

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.layers is None) == (self.nodes is None):
            raise ValueError("layers: give either layers or nodes")
        if self.nodes and (self.quantizer or self.normalizer):
            raise ValueError("nodes: a quantizer or a normalizer goes with layers; here it is a node")
        return self
