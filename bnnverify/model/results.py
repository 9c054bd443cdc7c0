"""What a query returns, through every interface."""

from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from bnnverify.model.option_types import Color, Exact
from bnnverify.model.version import VERSION

Reason = Literal["timeout", "memory", "incomplete", "rounding"]


def _optional(description: str) -> Any:
    """A field that is left out where it does not apply."""
    return Field(None, description=description, exclude_if=lambda value: value is None)


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Verdict(StrEnum):
    """`unknown` comes with a reason."""

    SAT = "sat"
    UNSAT = "unsat"
    ROBUST = "robust"
    NON_ROBUST = "non_robust"
    EQUIVALENT = "equivalent"
    DIFFERENT = "different"
    COUNTED = "counted"
    ESTIMATED = "estimated"
    UNKNOWN = "unknown"


class Witness(_Record):
    """An input that meets the query's goal. It has been replayed exactly."""

    input: list[float] = Field(description="The input, flat, as the nearest floats.", repr=False)
    label: int = Field(description="The class that it gets; in a tie that counts, the rival.")
    replays_in_float32: bool = Field(description="True only if every float32 run of the file confirms it.")
    input_exact: list[str] | None = _optional("The input as fractions, where floats cannot hold it.")
    shape: tuple[int, ...] | None = _optional("The shape of the network's input, unless it is flat.")
    position: tuple[int, int] | None = _optional("The window's row and column.")
    size: tuple[int, int] | None = _optional("The window's height and width.")
    color: Color | None = _optional("The window's colour: one value, or one per channel.")
    labels: list[int] | None = _optional("With compare: the class that each network gives.")
    features: dict[str, float] | None = _optional("Where the inputs have names: the value of each.")
    changes: dict[str, float] | None = _optional("Where the inputs have names: how far each has moved, if it has.")
    assignment: list[int] | None = _optional("For a DIMACS formula: the true literals.")


class Interval(_Record):
    """A maximal run of colours that give one wrong label. `null` is unbounded."""

    low: Exact | None
    high: Exact | None
    low_closed: bool
    high_closed: bool
    label: int


class Violation(_Record):
    """A position at which the window can change the class."""

    position: tuple[int, int]
    intervals: list[Interval] | None = _optional("With report intervals: the failing colours, ascending.")


class Bracket(_Record):
    """No violation lies below `lower`. There is a witness at `upper`, which is `null` if none was found."""

    lower: Exact
    upper: Exact | None
    lower_squared: Exact | None = _optional("In L2: the exact square, of which `lower` is the root rounded down.")
    upper_squared: Exact | None = _optional("In L2: the exact square, of which `upper` is the root rounded up.")


class Sides(_Record):
    """Every square up to side `lower` is robust, and the largest such side is at most `upper`."""

    lower: int
    upper: int


class Share(_Record):
    """Bounds on the part of a region that violates. An exact share is rounded to the nearest float."""

    low: float
    high: float


class Result(_Record):
    """A verdict, its evidence, and exactly what was asked."""

    verdict: Verdict
    label: int | None = _optional("The class that must hold, or the target.")
    predicted: int | None = _optional("The class of the clean image.")
    engine: str = Field(description="The engine that answered. With unknown, the option repeated.")
    seconds: float
    witness: Witness | None = _optional("With sat and non_robust.")
    reason: Reason | None = _optional("With unknown: why. Incomplete means that no complete method applies.")
    borderline: Witness | None = _optional("With rounding: an input whose class may depend on the runtime.")
    violations: list[Violation] | None = _optional("With report positions or intervals, row by row.")
    undecided: list[tuple[int, int]] | None = _optional("The positions that a time-out left open.")
    radius: Bracket | None = _optional("With minimum: the smallest radius with a violation.")
    largest: Sides | None = _optional("With largest: the largest robust side.")
    total: str | None = _optional("With an exact count: the region's points, as decimal text.")
    counts: list[str] | None = _optional("With an exact count: the points of each class, in exact arithmetic.")
    violating: str | None = _optional("With an exact count: the points that violate.")
    rounding: str | None = _optional("With an exact count in float32: at most so many points depend on rounding.")
    share: Share | None = _optional("With count: the part of the region that violates.")
    share_exact: Exact | None = _optional("With count over the reals: that part as a fraction, where it is known.")
    confidence: float | None = _optional("With count: the chance that `share` holds, which is 1 unless sampled.")
    sampled: list[int] | None = _optional("With an estimate: how many samples got each class.")
    first_difference: int | None = _optional(
        "With compare: the second network's first layer that equals none of the first's; -1 is the input stage."
    )
    outcomes: list[Literal["robust", "non_robust"] | Reason] | None = _optional(
        "With certify, if the clean image is correct: each row's verdict, or the reason why it is unknown."
    )
    failing: list[str] | None = _optional(
        "With certify on uniform windows: for each row, a bit per position that is set if it fails, in base64."
    )
    constant_class: int | None = _optional("The class that the network gives to every input, if that is evident.")
    proofs: list[str] | None = _optional("The formula and proof files that were written.")
    certificates: list[str] | None = _optional("The certificate that was written, for `check`.")
    index: int | None = _optional("The image's place in its data set.")
    name: str | None = _optional("The image's file, in a folder.")
    query: dict[str, Any] = Field(description="The query's kind and options, with the defaults filled in.")
    network_hash: str = Field(description="SHA-256 of the verified network.")
    image_hash: str | None = _optional("SHA-256 of the exact image.")
    version: str = VERSION

    def _repr_html_(self) -> str:
        from bnnverify.model.drawing import result_html

        return result_html(self)


class Prediction(_Record):
    """The class of an image, decided exactly, and its scores in float64."""

    label: int
    scores: list[float]
    borderline: bool | None = _optional("In float32 arithmetic: whether the class may depend on the runtime.")


class Progress(_Record):
    """How far one query has come, in units of its own: positions, cases or radii."""

    done: int
    total: int
    radius: Bracket | None = _optional("With minimum: the bounds so far.")
