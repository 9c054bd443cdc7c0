"""The panels about an occlusion's positions."""

from fractions import Fraction

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.patches import Patch, Rectangle

from bnnverify.model.patch import Position
from bnnverify.model.rationals import to_float
from bnnverify.model.results import Result

_MOST_IN_LEGEND = 12


def _window(result: Result) -> tuple[int, int]:
    if result.largest:
        return result.largest.lower + 1, result.largest.lower + 1
    height, width = result.query["size"]
    return height, width


def _color_ends(result: Result) -> tuple[float, float]:
    """The colour range; where that is unbounded or one value, a little more than the failing colours span."""
    span = result.query.get("color_range", result.query["range"])
    if span != "unbounded":
        ends = np.array([float(Fraction(end)) for end in np.ravel(span)])
        if ends[::2].max() < ends[1::2].min():
            return ends[::2].max(), ends[1::2].min()
    runs = [run for violation in result.violations or () for run in violation.intervals or ()]
    known = [to_float(end) for run in runs for end in (run.low, run.high) if end is not None] or [0.0]
    room = (max(known) - min(known)) / 2 or 1
    return min(known) - room, max(known) + room


def _runs(result: Result) -> list[list[tuple[float, float, int]]]:
    """Per failing position, the start, end and label of each run of colours."""
    low, high = _color_ends(result)
    return [
        [
            (low if run.low is None else to_float(run.low), high if run.high is None else to_float(run.high), run.label)
            for run in violation.intervals or ()
        ]
        for violation in result.violations or ()
    ]


def heat_map(result: Result, axes: Axes) -> None:
    """Mark the centre of each failing window, by the share of colours that fail if that is known."""
    height, width = _window(result)

    def cells(positions: list[Position]) -> list[Rectangle]:
        return [Rectangle((column + width / 2 - 1, row + height / 2 - 1), 1, 1) for row, column in positions]

    failing = [violation.position for violation in result.violations or ()]
    marks = PatchCollection(cells(failing), cmap="autumn_r", alpha=0.85, linewidth=0)
    if failing and result.query["report"] == "intervals" and "color" not in result.query:
        low, high = _color_ends(result)
        marks.set(
            array=[sum(end - start for start, end, _ in runs) / (high - low) for runs in _runs(result)], clim=(0, 1)
        )
        axes.figure.colorbar(marks, ax=axes, location="bottom", shrink=0.8, label="Share of colours that fail")
    else:
        marks.set_facecolor("tab:red")
    axes.add_collection(marks)
    axes.set_title(f"Centres of {len(failing)} failing {height}×{width} windows")
    if result.undecided:
        axes.add_collection(PatchCollection(cells(result.undecided), facecolor="tab:blue", alpha=0.7, linewidth=0))
        axes.legend(handles=[Patch(color="tab:blue", label=f"{len(result.undecided)} undecided")], loc="lower right")


def color_axis(result: Result, axes: Axes) -> None:
    """The class as a function of the colour, a row for each failing position. The witness's is the first."""
    rows = _runs(result)
    labels = sorted({label for runs in rows for *_, label in runs})
    palette = {
        label: colormaps["tab10" if len(labels) <= 10 else "tab20"](index % 20) for index, label in enumerate(labels)
    }
    for index, runs in enumerate(rows):
        # The edge keeps a run of a single colour visible.
        bars = [(start, end - start) for start, end, _ in runs]
        axes.broken_barh(bars, (index - 0.5, 1), color=[palette[label] for *_, label in runs], linewidth=0.4)
    ticks = sorted({round(tick) for tick in np.linspace(0, len(rows) - 1, 8)})
    axes.set_yticks(ticks, ["{}, {}".format(*(result.violations or [])[tick].position) for tick in ticks])
    axes.set(xlim=_color_ends(result), ylim=(len(rows) - 0.5, -0.5), xlabel="Colour", ylabel="Failing position")
    axes.set(title="Class by colour", facecolor="0.93")
    handles = [Patch(color="0.93", label=str(result.label))]
    handles += [Patch(color=palette[label], label=str(label)) for label in labels[:_MOST_IN_LEGEND]]
    axes.legend(handles=handles, title="Class", loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
