"""HTML for notebooks and reports. It needs no other file and no script, and all text in it is escaped."""

import base64
import html
import io
import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.model.results import Result, Witness

_HEAT = np.array([[255, 247, 236], [253, 187, 132], [239, 101, 72], [127, 0, 0]])
_MOST_CHANGES = 8


class Markup(str):
    """Text that is HTML already."""


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An element. Children are escaped unless they are `Markup`, and lists of them are joined."""
    listed = "".join(f' {key.replace("_", "-")}="{html.escape(str(value))}"' for key, value in attributes.items())
    closing = "" if name in ("img", "meta") else f"</{name}>"
    return Markup(f"<{name}{listed}>{_joined(children)}{closing}")


def _joined(children: Iterable[object]) -> str:
    return "".join(
        child if isinstance(child, Markup) else _joined(child) if isinstance(child, list) else html.escape(str(child))
        for child in children
        if child is not None
    )


def bitmap(pixels: Array, description: str, width: int = 112) -> Markup:
    """[height, width] or [height, width, 3] values from 0 to 255."""
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(np.rint(pixels).astype(np.uint8)).save(file, "PNG")
    source = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    height = max(round(width * pixels.shape[0] / pixels.shape[1]), 12)
    style = "image-rendering:pixelated;display:block"
    return tag("img", src=source, alt=description, width=width, height=height, style=style)


def heat_map(shares: Array, description: str, width: int = 112) -> Markup:
    """Values from 0 to 1, from pale to dark."""
    stops = np.linspace(0, 1, len(_HEAT))
    return bitmap(np.stack([np.interp(shares, stops, channel) for channel in _HEAT.T], axis=-1), description, width)


def arranged(values: Sequence[float], shape: Sequence[int] | None) -> Array:
    """A flat input as [height, width, channels]. One of a square length is taken for a square picture."""
    flat = np.array(values)
    if shape and len(shape) == 3:
        cube = flat.reshape(shape)
        return cube if shape[2] in (1, 3) and shape[0] not in (1, 3) else cube.transpose(1, 2, 0)
    side = math.isqrt(len(flat))
    rows = shape[0] if shape and len(shape) == 2 else side if side * side == len(flat) else 1
    return flat.reshape(rows, -1, 1)


def picture(cube: Array, span: Any, description: str) -> Markup:
    """An input, with the query's `range` from black to white."""
    low, high = cube.min(), cube.max()
    if isinstance(span, list):
        ends = np.array([float(Fraction(end)) for end in np.ravel(span)]).reshape(-1, 2)
        if len(ends) in (1, cube.shape[2]):
            low, high = ends.T
    with np.errstate(all="ignore"):
        pixels = 255 * np.nan_to_num((cube - low) / (high - low)).clip(0, 1)
    return bitmap(pixels if pixels.shape[2] == 3 else pixels.mean(axis=2), description)


def figure(content: Markup, *caption: object) -> Markup:
    style = "display:inline-block;vertical-align:top;margin:0 12px 8px 0;max-width:200px;overflow-wrap:anywhere"
    return tag("figure", content, tag("figcaption", *caption, style="font-size:.85em"), style=style)


def witness_figure(witness: Witness, span: Any, title: str = "Witness") -> Markup:
    """A picture, or where the inputs have names, a list of those that moved."""
    caption = f"{title}: class {witness.label}"
    if named := list((witness.changes or witness.features or {}).items()):
        lines = [tag("div", name, f" {value:+.4g}" if witness.changes else f" = {value:.4g}") for name, value in named]
        more = f"and {len(lines) - _MOST_CHANGES} more" if len(lines) > _MOST_CHANGES else None
        return figure(tag("div", lines[:_MOST_CHANGES], more, style="font-size:.85em"), caption)
    return figure(picture(arranged(witness.input, witness.shape), span, caption), caption)


def result_html(result: Result) -> str:
    """The verdict and what was asked, with the witness and the failing positions as pictures."""
    query, span = result.query, result.query.get("range")
    asked = [f"{name} {query[name]}" for name in ("size", "norm", "radius", "arithmetic") if name in query]
    facts = {
        "reason": result.reason,
        "smallest radius": result.radius and f"from {result.radius.lower} to {result.radius.upper or '?'}",
        "largest robust side": result.largest and f"from {result.largest.lower} to {result.largest.upper}",
        "share that violates": result.share and f"from {result.share.low} to {result.share.high}",
        "undecided positions": result.undecided and len(result.undecided),
        "engine": f"{result.engine}, {result.seconds:.3g} s",
    }
    shown = [(result.witness, "Witness"), (result.borderline, "Borderline")]
    figures = [witness_figure(witness, span, title) for witness, title in shown if witness]
    if result.violations and result.witness:
        failing = np.zeros(arranged(result.witness.input, result.witness.shape).shape[:2])
        centres = np.array([one.position for one in result.violations]) + np.array(query.get("size", 0)) // 2
        if (centres < failing.shape).all():
            failing[tuple(centres.T)] = 1
            caption = f"Centres of {len(centres)} failing windows"
            figures.append(figure(heat_map(failing, caption), caption))
    about = "" if result.label is None else f" for class {result.label}"
    return tag(
        "div",
        tag(
            "p",
            result.name and f"{result.name}: ",
            tag("b", result.verdict.value),
            about,
            f" ({', '.join([query['kind'], *asked])})",
        ),
        tag("p", "; ".join(f"{name}: {value}" for name, value in facts.items() if value)),
        figures,
    )
