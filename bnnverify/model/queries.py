"""Every option, declared once for Python, HTTP and the command line."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from bnnverify.model.errors import InputError
from bnnverify.model.network import Arithmetic
from bnnverify.model.option_types import (
    Bytes,
    Color,
    Directory,
    Exact,
    ExactRange,
    Label,
    Levels,
    Names,
    Offset,
    Radii,
    Side,
    Units,
    Whole,
    WindowSizes,
    listed,
)

DEFAULT_MEMORY = 4 << 30
MAX_TIMEOUT = 7 * 24 * 3600

Engine = Literal["auto", "cnf", "cpsat", "native"]
Encoding = Literal["auto", "sequential", "totalizer", "sorter", "adder"]
Backend = Literal["auto", "kissat404", "cadical195", "cadical300", "glucose42", "maplechrono", "minisat22"]
Norm = Literal["linf", "l0", "l1", "l2"]
Report = Literal["first", "positions", "intervals"]
Pixels = Literal["bytes", "values"]

_TARGET = "Only this class counts as a violation. Default: any other."


class _Checked(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def parse(cls, options: dict[str, Any]) -> Self:
        """Validate options, or raise an `InputError` that names the option and the cause."""
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            raise InputError.from_validation(error) from None


class LocalOptions(_Checked):
    """What only Python and the command line take. Over HTTP they would name the server's files and memory."""

    proof: Directory | None = Field(None, description="Write the formula and a DRAT proof here.")
    certificate: Directory | None = Field(None, description="Write a certificate for each proved result here.")
    memory: Bytes = Field(ByteSize(DEFAULT_MEMORY), description="The limit on the engines' memory.")


class Options(_Checked):
    """How any query is solved."""

    kind: ClassVar[str]
    networks: ClassVar[int] = 1  # What the query is asked about, from which the service derives its requests.
    takes_images: ClassVar[Literal["none", "optional", "required"]] = "none"

    arithmetic: Arithmetic | None = Field(
        None,
        description="With float32 a proof also covers every float32 run of the file. Default: float32 for ONNX and "
        "Keras files and what is saved from them, else exact.",
    )
    engine: Engine = Field("auto", description="The solver; auto is a portfolio of them all.")
    timeout: float = Field(60, gt=0, le=MAX_TIMEOUT, description="Seconds for one query on one image.")
    threads: Whole | None = Field(None, ge=1, le=1024, description="Cores to use. Default: all.")
    seed: Whole = Field(0, ge=0, lt=1 << 31, description="Seed of the searches.")
    encoding: Encoding = Field("auto", description="How CNF encodes a neuron; auto chooses by predicted size.")
    backend: Backend = Field("auto", description="The PySAT solver of the CNF engine.")


class ClassOptions(Options):
    """What the queries about classes share."""

    range: ExactRange | None = Field(
        None, description='Low and high of every input, one such pair per channel or per input, or "unbounded".'
    )
    levels: Levels | None = Field(
        None,
        description='How many evenly spaced values of the range a varying input takes, or "real"; or one for each.',
    )
    names: Names | None = Field(None, description="A name for each input. Default: the headings of a table of data.")
    ties: Literal["first", "violate"] = Field(
        "first", description="Whether the first of equal scores wins, or no class holds in a tie."
    )


class ImageOptions(ClassOptions):
    """What the queries about an image share."""

    takes_images: ClassVar[Literal["none", "optional", "required"]] = "required"
    label: Label | None = Field(
        None,
        description='The class that must hold, or "predicted". Default: the data set\'s, else predicted.',
    )
    pixels: Pixels | None = Field(
        None, description="bytes maps 0..255 onto range, and values takes them as they are. Default: by their type."
    )


class SatQuery(ClassOptions):
    """Is there an input that gets the target class?"""

    kind = "sat"
    target: Whole | None = Field(None, description="The class to reach. Default for one score: +1.")


class OcclusionQuery(ImageOptions):
    """Does the class hold when a window of the image is covered?"""

    kind = "occlusion"
    size: Annotated[tuple[Side, Side], BeforeValidator(listed)] | None = Field(
        None, description="The window's height and width."
    )
    largest: bool = Field(False, description="Find the largest side up to which every square is robust.")
    mode: Literal["uniform", "free"] = Field(
        "uniform", description="One colour for the whole window, or each value on its own."
    )
    position: Annotated[tuple[Offset, Offset], BeforeValidator(listed)] | None = Field(
        None, description="Row and column of the window's corner, from 0. Default: all that fit."
    )
    report: Report = Field(
        "first", description="Stop at one violation, list the failing positions, or add their colours."
    )
    channels: Literal["grey", "independent"] | None = Field(
        None, description="On a colour image: one value for all channels, or any one colour."
    )
    color: Color | None = Field(None, description="One fixed colour: a value, or one per channel.")
    color_range: ExactRange | None = Field(None, description="The range inside the window, if it differs.")
    radius: Exact | None = Field(
        None, description="In mode free: how far each value in the window may move. Default: over all of range."
    )
    target: Whole | None = Field(None, description=_TARGET)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.size is None) != self.largest:
            raise ValueError("size: give either a size or largest")
        if self.color is not None and (self.mode == "free" or self.color_range):
            raise ValueError("color: a fixed colour goes with neither mode free nor color_range")
        if self.radius is not None and (self.mode != "free" or self.color_range):
            raise ValueError("radius: needs mode free, and does not go with color_range")
        if self.radius is not None and self.radius < 0:
            raise ValueError("radius: must not be negative")
        if self.mode == "free" and self.channels == "grey":
            raise ValueError("channels: in mode free every value moves on its own, so it cannot be grey")
        if self.report == "intervals" and (self.mode == "free" or self.engine in ("cnf", "cpsat")):
            raise ValueError("report: intervals need mode uniform, and engine auto or native")
        return self


class BallOptions(ImageOptions):
    """What the queries about the points near an image share."""

    norm: Norm = Field(
        "linf",
        description="What the radius bounds: each value's change (linf), the number of changed pixels (l0), "
        "the sum of the changes (l1), or their Euclidean length (l2).",
    )
    radius: Exact | None = Field(None, description="The radius, in the units of range or in pixels.")
    unit: Units | None = Field(
        None, description="One number per input. The radius counts that input's change in this unit; 0 freezes it."
    )

    @model_validator(mode="after")
    def _radius_fits(self) -> Self:
        if self.radius is not None and self.radius < 0:
            raise ValueError("radius: must not be negative")
        if self.radius is not None and self.norm == "l0" and self.radius.denominator != 1:
            raise ValueError("radius: l0 counts pixels, so it must be a whole number")
        return self


class RobustnessQuery(BallOptions):
    """Does the class hold within a radius of the image?"""

    kind = "robustness"
    target: Whole | None = Field(None, description=_TARGET)
    minimum: bool = Field(False, description="Find the smallest radius with a violation.")
    tolerance: Exact | None = Field(
        None, description="How closely minimum brackets a real radius. Default: range / 1,000,000."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.radius is None) != self.minimum:
            raise ValueError("radius: give either a radius or minimum")
        if self.tolerance is not None and self.tolerance <= 0:
            raise ValueError("tolerance: must be positive")
        return self


class CountQuery(BallOptions):
    """How do the points of a region divide among the classes? Without an image, the region is all of the range."""

    kind = "count"
    takes_images = "optional"
    size: Annotated[tuple[Side, Side], BeforeValidator(listed)] | None = Field(
        None, description="Count over one window of this height and width, in place of a ball."
    )
    position: Annotated[tuple[Offset, Offset], BeforeValidator(listed)] | None = Field(
        None, description="Row and column of that window's corner, from 0."
    )
    mode: Literal["uniform", "free"] = OcclusionQuery.model_fields["mode"]  # type: ignore[assignment]
    channels: Literal["grey", "independent"] | None = OcclusionQuery.model_fields["channels"]  # type: ignore[assignment]
    color_range: ExactRange | None = OcclusionQuery.model_fields["color_range"]  # type: ignore[assignment]
    target: Whole | None = Field(None, description=_TARGET)
    confidence: float = Field(0.999, gt=0, lt=1, description="The chance that an interval from samples holds.")
    samples: Whole | None = Field(None, ge=1, description="Stop sampling after so many. Default: at the time-out.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.size is None) != (self.position is None):
            raise ValueError("position: a window needs both a size and a position")
        if self.size is None and (self.mode == "free" or self.channels or self.color_range):
            raise ValueError("size: mode, channels and color_range describe a window, so give its size and position")
        if self.size and (self.norm != "linf" or self.unit):
            raise ValueError("size: a window goes with neither a norm nor a unit")
        return self


class CompareQuery(BallOptions):
    """Do two networks give the same class, on all of the range or within a radius of each image?"""

    kind = "compare"
    networks = 2
    takes_images = "optional"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.label not in (None, "predicted") or self.ties != "first":
            raise ValueError("label and ties do not apply: each network gives the first of its highest scores")
        return self


class CertifyQuery(ImageOptions):
    """How much of a data set is certified, at each radius or window size?"""

    kind = "certify"
    radius: Radii | None = Field(None, description="The radii, in the units of range or in pixels.")
    size: WindowSizes | None = Field(None, description="The windows' sizes, each a side or a height and a width.")
    norm: Norm = BallOptions.model_fields["norm"]  # type: ignore[assignment]
    unit: Units | None = BallOptions.model_fields["unit"]  # type: ignore[assignment]
    mode: Literal["uniform", "free"] = OcclusionQuery.model_fields["mode"]  # type: ignore[assignment]
    position: Annotated[tuple[Offset, Offset], BeforeValidator(listed)] | None = OcclusionQuery.model_fields["position"]  # type: ignore[assignment]
    channels: Literal["grey", "independent"] | None = OcclusionQuery.model_fields["channels"]  # type: ignore[assignment]
    color: Color | None = OcclusionQuery.model_fields["color"]  # type: ignore[assignment]
    color_range: ExactRange | None = OcclusionQuery.model_fields["color_range"]  # type: ignore[assignment]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.radius is None) == (self.size is None):
            raise ValueError("radius: give either a list of radii or a list of sizes")
        window = (self.position, self.channels, self.color, self.color_range)
        if self.radius and (self.mode == "free" or any(option is not None for option in window)):
            raise ValueError("size: mode, position, channels and colours describe a window, so give sizes, not radii")
        if self.size and (self.norm != "linf" or self.unit):
            raise ValueError("size: a window goes with neither a norm nor a unit")
        return self


class VerifyQuery(Options):
    """Does some input satisfy a VNN-LIB property?"""

    kind = "verify"
    property: str = Field(description="The property, as VNN-LIB text.")


Query = SatQuery | OcclusionQuery | RobustnessQuery | CountQuery | CompareQuery | CertifyQuery | VerifyQuery
QUERIES: dict[str, type[Query]] = {
    query.kind: query
    for query in (SatQuery, OcclusionQuery, RobustnessQuery, CountQuery, CompareQuery, CertifyQuery, VerifyQuery)
}
