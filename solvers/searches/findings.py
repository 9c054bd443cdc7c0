"""What a search over the positions of a window finds."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from bnnverify.model.patch import Position
from bnnverify.model.rationals import Rationals
from bnnverify.model.results import Interval, Reason


class Findings(NamedTuple):
    """Positions are listed row by row. With report `first`, the search stops at one failing position.

    A violation at `failing[0]` is read from `point` if the window is free, and else from `color`, a value per axis.
    `position` replaces `failing[0]` there. With the reason `rounding` and no failure, those give a borderline input.
    `intervals` has every failing position where they were asked for.
    """

    engine: str
    failing: Sequence[Position] = ()
    undecided: Sequence[Position] = ()
    point: Rationals | None = None
    color: Sequence[Fraction] = ()
    intervals: Mapping[Position, list[Interval]] | None = None
    files: Sequence[Path] = ()
    reason: Reason | None = None  # Why positions are undecided, unless the time ran out.
    position: Position | None = None
