"""What a search over the positions of a window finds."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bnnverify.model.patch import Position
from bnnverify.model.rationals import Rationals
from bnnverify.model.results import Interval


class Findings(NamedTuple):
    """Positions are listed row by row. With report `first`, the search stops at one failing position.

    `point` is a violation at `failing[0]`, and `intervals` has every failing position where they were asked for.
    """

    engine: str
    failing: Sequence[Position] = ()
    undecided: Sequence[Position] = ()
    point: Rationals | None = None
    intervals: Mapping[Position, list[Interval]] | None = None
    files: Sequence[Path] = ()
