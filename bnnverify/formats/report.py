"""A certification as one HTML file, and its rows as CSV."""

import csv
import io
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from bnnverify.model.certification import CertificationRecord, CertifiedRow, WeakImage
from bnnverify.model.drawing import Markup, arranged, figure, heat_map, picture, tag, witness_figure

_STYLE = """
body { font: 16px/1.45 system-ui, sans-serif; color: #1c2127; background: #fff }
body { max-width: 60rem; margin: auto; padding: 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere } h2 { font-size: 1.15rem; margin-top: 2rem }
th, td { padding: .2rem .6rem; border-bottom: 1px solid #d8dde3; text-align: right; white-space: nowrap }
th { white-space: normal }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
dl { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: .2rem 1rem }
dt { color: #56606b } dd { margin: 0; overflow-wrap: anywhere }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_CERTIFIED, _NOT_FALSIFIED, _GRID = "#1b6ca8", "#d1780a", "#c9ced4"
_WIDTH, _HEIGHT, _LEFT, _TOP = 360, 200, 48, 12  # Of the chart's plot.
_MOST_TICKS, _LONGEST_OPTION = 8, 120
_ARITHMETIC = {
    "float32": "float32: a certified image holds in exact arithmetic and in every float32 run of the file",
    "exact": "exact: nothing is claimed about rounding in a runtime",
}
_NORMS = {"linf": "L∞", "l0": "L0", "l1": "L1", "l2": "L2"}


def as_csv(report: CertificationRecord) -> str:
    """A line for each row. No cell holds text of the user's, so none can be a spreadsheet's formula."""
    text = io.StringIO()
    counts = ["correct", "certified", "falsified", "unknown", "rounding"]
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["size" if report.rows[0].size else "radius", "images", *counts])
    for row in report.rows:
        writer.writerow([row.title.replace("×", "x"), report.done, *(getattr(row, name) for name in counts)])
    return text.getvalue()


def as_html(report: CertificationRecord) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", _title(report)),
        tag("style", Markup(_STYLE)),
    )
    body = tag("body", tag("h1", _title(report)), overview(report), _classes(report), _weakest(report), _about(report))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def overview(report: CertificationRecord) -> Markup:
    """The curves, the rows and the maps."""
    return tag("div", tag("p", headline(report)), _chart(report), _rows(report), _maps(report))


def percent(count: int, total: int, up: bool = False) -> str:
    """Rounded down, or `up`, so that a bound stays one."""
    hundredths = -(-10000 * count // max(total, 1)) if up else 10000 * count // max(total, 1)
    return f"{hundredths / 100:.2f}%"


def headline(report: CertificationRecord) -> str:
    images = (
        f"{report.images:,} images"
        if report.done == report.images
        else f"{report.done:,} of {report.images:,} images so far"
    )
    correct = report.rows[0].correct
    text = f"{images}, of which {correct:,} are correct ({percent(correct, report.done)})."
    if not report.labelled:
        text = f"{images}, without labels: each is held to its predicted class."
    if report.constant_class is not None:
        text += f" The network gives class {report.constant_class} to every input."
    return text


def attack(report: CertificationRecord) -> str:
    """What a row stands for."""
    query = report.query
    return f"{query['mode']} window" if "size" in query else f"{_NORMS[query['norm']]} radius"


def _title(report: CertificationRecord) -> str:
    return f"Certified accuracy of {report.network or 'a network'}" + (f" on {report.data}" if report.data else "")


def _table(header: Sequence[object], rows: Sequence[Sequence[object]]) -> Markup:
    lines = [tag("tr", [tag("td", cell) for cell in row]) for row in rows]
    table = tag("table", tag("tr", [tag("th", cell, scope="col") for cell in header]), lines)
    return tag("div", table, style="overflow-x:auto", tabindex=0)


def _rows(report: CertificationRecord) -> Markup:
    header = [attack(report), "certified", "not falsified", "images certified", "falsified", "unknown"]
    return _table(
        header,
        [
            [
                row.title,
                percent(row.certified, report.done),
                percent(row.certified + row.unknown, report.done, up=row.unknown > 0),
                f"{row.certified:,}",
                f"{row.falsified:,}",
                f"{row.unknown:,}" + (f" ({row.rounding:,} for rounding)" if row.rounding else ""),
            ]
            for row in report.rows
        ],
    )


def _chart(report: CertificationRecord) -> Markup:
    """The true accuracy under attack lies between the two curves. Both start from the clean accuracy."""
    rows, bottom, right = report.rows, _TOP + _HEIGHT, _LEFT + _WIDTH
    places = [0.0, *(at + 1.0 if row.radius is None else float(row.radius) for at, row in enumerate(rows))]
    xs = [round(_LEFT + _WIDTH * (place / (places[-1] or 1)), 1) for place in places]
    parts = []
    for share in range(0, 101, 25):
        y = bottom - _HEIGHT * share / 100
        parts += [
            tag("line", x1=_LEFT, x2=right, y1=y, y2=y, stroke=_GRID),
            _text(f"{share}%", _LEFT - 6, y + 4, "end"),
        ]
    last = -np.inf
    for x, title in zip(xs, ["clean", *(row.title for row in rows)], strict=True):
        if x - last >= _WIDTH / (_MOST_TICKS + 1):
            parts.append(_text(title[:9], x, bottom + 18, "middle"))
            last = x
    curves = [
        ("not falsified", _NOT_FALSIFIED, "5 4", [row.certified + row.unknown for row in rows]),
        ("certified", _CERTIFIED, "none", [row.certified for row in rows]),
    ]
    for number, (name, color, dashes, counts) in enumerate(curves):
        ys = [round(bottom - _HEIGHT * report.share(count), 1) for count in (rows[0].correct, *counts)]
        points = " ".join(f"{x},{y}" for x, y in zip(xs, ys, strict=True))
        line = {"stroke": color, "stroke_width": 2, "stroke_dasharray": dashes}
        parts.append(tag("polyline", points=points, fill="none", **line))
        parts += [tag("circle", cx=x, cy=y, r=5 - 2 * number, fill=color) for x, y in zip(xs, ys, strict=True)]
        x, y = _LEFT + 130 * (1 - number), bottom + 58
        parts += [tag("line", x1=x, x2=x + 24, y1=y - 4, y2=y - 4, **line), _text(name, x + 30, y, "start")]
    parts.append(_text(attack(report), _LEFT + _WIDTH / 2, bottom + 37, "middle"))
    box, style = f"0 0 {right + 28} {bottom + 68}", "width:100%;max-width:560px;font:13px system-ui,sans-serif"
    return tag(
        "svg", tag("title", "Certified and not yet falsified accuracy"), parts, viewBox=box, role="img", style=style
    )


def _text(text: str, x: float, y: float, anchor: str) -> Markup:
    return tag("text", text, x=x, y=y, text_anchor=anchor, fill="currentColor")


def sticker_text(row: CertifiedRow) -> str | None:
    if not (sticker := row.sticker):
        return None
    values = sticker.color if isinstance(sticker.color, tuple) else (sticker.color,)
    color = ", ".join(map(_exactly, values))
    limit = "no sticker fools more" + ("" if sticker.most == sticker.fooled else f" than {sticker.most:,}")
    return "row {}, column {}".format(*sticker.position) + f" in colour {color} fools {sticker.fooled:,}; {limit}"


def _exactly(value: Fraction) -> str:
    short = f"{float(value):.12g}"
    return short if Fraction(short) == value else str(value)


def _maps(report: CertificationRecord) -> Markup | None:
    figures = []
    for row in report.rows:
        if row.map is None or row.size is None or "position" in report.query:
            continue
        counts, (height, width) = np.array(row.map), row.size
        centred = np.pad(counts, [(height // 2, (height - 1) // 2), (width // 2, (width - 1) // 2)])
        drawn = heat_map(centred / max(counts.max(), 1), f"Where a {row.title} window fools images", 196)
        if row.sticker:
            (top, left), (rows, columns) = row.sticker.position, centred.shape
            box = [100 * share for share in (top / rows, left / columns, height / rows, width / columns)]
            place = "top:{:.2f}%;left:{:.2f}%;height:{:.2f}%;width:{:.2f}%".format(*box)
            outline = tag("div", style=f"position:absolute;outline:2px solid {_CERTIFIED};{place}")
            drawn = tag("div", drawn, outline, style="position:relative;width:196px")
        best = sticker_text(row)
        figures.append(
            figure(drawn, tag("b", row.title), f": darkest is {counts.max():,}.", best and f" The sticker at {best}.")
        )
    note = (
        "At each window's centre: how many correct images some colour fools there. "
        "The frame is the one sticker, of one place and colour, that was found to fool the most."
    )
    return tag("div", tag("h2", "Where a window fools the network"), tag("p", note), figures) if figures else None


def _classes(report: CertificationRecord) -> Markup:
    header = ["class", "images", "correct", *(row.title for row in report.rows)]
    rows = [
        [one.label, f"{one.images:,}", *(percent(count, one.images) for count in (one.correct, *one.certified))]
        for one in report.classes
    ]
    return tag("div", tag("h2", "Certified, by class"), _table(header, rows))


def _weakest(report: CertificationRecord) -> Markup | None:
    cards = [_weak_image(report, weak) for weak in report.weakest]
    return tag("div", tag("h2", "The weakest images"), cards) if cards else None


def _weak_image(report: CertificationRecord, weak: WeakImage) -> Markup:
    span, witness = report.query.get("range"), weak.witness
    title = f"{weak.name or f'Image {weak.index}'}: class {weak.label}"
    where = ", at row {}, column {}".format(*witness.position) if witness.position else ""
    heading = tag("p", tag("b", title), f", falsified by {attack(report)} {report.rows[weak.row].title}{where}")
    clean = None if witness.features else figure(picture(arranged(weak.image, witness.shape), span, title), "Clean")
    style = "display:inline-block;vertical-align:top;width:280px;margin-right:24px;overflow-wrap:anywhere"
    return tag("div", heading, clean, witness_figure(witness, span), style=style)


def _about(report: CertificationRecord) -> Markup:
    options = {name: str(value).replace("'", "") for name, value in report.query.items() if name != "kind"}
    shortened = (
        f"{name} {text[:_LONGEST_OPTION]}{'…' * (len(text) > _LONGEST_OPTION)}" for name, text in options.items()
    )
    facts = {
        "Network": f"{report.network or ''} SHA-256 {report.network_hash}",
        "Data": f"{report.data or ''} SHA-256 {report.data_hash}",
        "Arithmetic": _ARITHMETIC[report.query["arithmetic"]],
        "Query": "; ".join(shortened),
        "Made by": f"bnnverify {report.version}, in {report.seconds:,.1f} s summed over the images",
    }
    return tag(
        "div",
        tag("h2", "What was verified"),
        tag("dl", [[tag("dt", key), tag("dd", text)] for key, text in facts.items()]),
    )
