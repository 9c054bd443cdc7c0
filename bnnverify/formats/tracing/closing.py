"""Turn what a signal has been through since its source into nodes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bnnverify.formats.tracing.curves import Curve
from bnnverify.formats.tracing.ladder import Ladder, ladder
from bnnverify.formats.tracing.signal import PADDING, Signal, numbered
from bnnverify.formats.tracing.staircase import Staircase
from bnnverify.formats.tracing.tables import Drift, Line, runs
from bnnverify.formats.tracing.trace import Source
from bnnverify.model.errors import UnsupportedError
from bnnverify.model.linear import Diagonal, Sparse, identity
from bnnverify.model.nodes import Extreme, Ramp, Steps, Sum, Term
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows


class Features(NamedTuple):
    """Element e of a signal is `gain[e] × x[columns[e]] + offset[e]`, where x is the source. No x is used twice.

    Padding has no gain. If all elements are whole numbers, `largest` bounds their size. In a float32 run an element
    has been through `operations` roundings more than its x, and met constants of the size `slack` on the way.
    """

    source: Source
    columns: Array
    gain: Array
    offset: Array
    largest: float | None
    operations: int = 0
    slack: float = 0.0


def close(signal: Signal) -> Features:
    """Add the nodes that compute a signal, up to a gain and an offset that the reader folds in."""
    present = signal.index != PADDING
    if not present.any():
        raise UnsupportedError("it takes nothing from the input")
    source, columns = signal.source, signal.index
    if np.bincount(columns[present]).max() > 1:
        picks = Rows.from_table(columns[present][:, None], np.ones((np.count_nonzero(present), 1)))
        source = source.trace.add(Sum((Term(source.place, Sparse(picks, source.size), np.ones(1)),), np.zeros(1)))
        columns = np.where(present, np.cumsum(present).reshape(present.shape) - 1, PADDING)
    # A value that the signal has dropped gets some other value's function.
    kinds = np.full(source.size, signal.kinds[present][0])
    kinds[columns[present]] = signal.kinds[present]
    rows, members = numbered(kinds)
    curves = signal.curves.take(kinds[members])
    if isinstance(curves, Curve):
        bound = curves.keys.last if curves.keys.kind == "whole" and not curves.chain else None
        found = Features(_curve(source, curves, rows), rows, np.ones(len(curves)), np.zeros(len(curves)), bound)
    else:
        found = _staircase(source, curves, rows)
    fill = np.zeros(1) if signal.fill is None else np.where(present, 0.0, signal.fill.astype(np.float64))
    largest = max(found.largest, np.abs(fill).max()) if found.largest is not None and is_whole(fill) else None
    gain, offset = found.gain[rows[columns]] * present, np.where(present, found.offset[rows[columns]], fill)
    return found._replace(columns=columns, gain=gain, offset=offset, largest=largest)


def is_whole(values: Array) -> bool:
    """Whether all values are whole numbers."""
    return bool((values == np.rint(values)).all())


def _affine(source: Source, line: Line, rows: Array) -> Source:
    if not line.drift.operations and (line.scale == 1).all() and not line.intercept.any():
        return source
    scale, shift = runs(line.scale[rows, 0]), runs(line.intercept[rows, 0] + 0.0)
    count = math.lcm(len(scale), len(shift))
    scale, shift = (np.repeat(part, count // len(part)) for part in (scale, shift))
    linear = Diagonal(np.ones((count, 1)), source.size) if count < source.size else identity(count)
    rounding = replace(line.drift.rounding(rows), late=line.drift.late and bool((np.abs(scale) == 1).all()))
    return source.trace.share(Sum((Term(source.place, linear, scale),), shift, rounding))


def _distinct(rows: Array, *parts: Array) -> tuple[Array, list[Array]]:
    """The table of each value, and the distinct tables' parts."""
    tables = np.hstack(parts) + 0.0
    # As bytes a table is one item, where `axis=0` would make a structured type with a field per column.
    _, firsts, table = np.unique(tables.view(f"V{tables[0].nbytes}")[:, 0], return_index=True, return_inverse=True)
    return table[rows], [part[firsts] for part in parts]


def _curve(source: Source, curve: Curve, rows: Array) -> Source:
    if curve.squash:
        raise UnsupportedError(f"it takes the result of {curve.squash}, which is not piecewise linear, without a sign")
    line = curve.line
    source = _before_pools(source, rows, line, lambda below, rows: _affine(below, line, rows))
    if not (bends := curve.bends):
        return source
    steepest = np.abs(bends.slopes).max(axis=1, keepdims=True)
    rounding = bends.drift.scaled(np.divide, steepest).rounding(rows) if bends.drift.operations else None
    table, (kinks, slopes, start) = _distinct(rows, bends.kinks, bends.slopes, bends.heights[:, :1])
    return source.trace.share(Ramp(source.place, table, kinks, slopes, start[:, 0], rounding))


def _staircase(source: Source, steps: Staircase, rows: Array) -> Features:
    """The result has a gain and an offset per row."""
    root = source
    while isinstance(node := root.node, Extreme):
        root = root._replace(place=node.source)
    steps = steps.tidied()
    if root.place == 0:
        steps = steps.on_source()
    elif np.isfinite(steps.domain).any():
        raise UnsupportedError("the rounding before it has more than 8 bits, or nothing clips it")
    elif isinstance(source.node, Extreme) and _falling(source.node.pool, steps.line, rows) is None:
        steps = steps.flipped(steps.line.scale < 0)
    elif steps.cuts.shape[1] == 1 and (steps.cuts.imag[np.isfinite(steps.cuts)] == 0).any():
        steps = steps.flipped(steps.cuts.imag > 0)  # Then one sign serves all rows.
    levels = ladder(steps.values)

    def build(below: Source, rows: Array) -> Source:
        return _steps(below if below.place == 0 else _affine(below, steps.line, rows), steps, levels, rows)

    source = _before_pools(source, rows, steps.line, build) if levels.shared else build(source, rows)
    values, wear = steps.values.astype(np.float64), steps.wear
    largest = float(np.abs(values).max()) if is_whole(values) else None
    operations = wear.operations + levels.operations
    return Features(source, rows, levels.gain, levels.offset, largest, operations, 2 * float(wear.constants.max()))


def _steps(source: Source, steps: Staircase, levels: Ladder, rows: Array) -> Source:
    thresholds, strict, blur = steps.cuts.real + 0.0, steps.cuts.imag > 0, steps.blur
    domain = float(steps.domain[:, 0].max()), float(steps.domain[:, 1].min())
    if domain[0] > domain[1]:
        raise UnsupportedError("the rounding before it has no steps near 0")
    if source.place == 0:  # The steps on the input already lie where float32 has them.
        thresholds, strict = np.where(strict, np.nextafter(thresholds, np.inf), thresholds), strict & False
        blur = Drift.none(len(steps))
    top = float(np.max(np.abs(levels.rungs) + np.abs(levels.offset / levels.gain)[:, None]))
    rounding = replace(blur.rounding(rows), bypass=(steps.bypass[0] * top, steps.bypass[1] * top))
    table, (thresholds, values, strict) = _distinct(rows, thresholds, levels.rungs, strict)
    recorded = rounding if rounding.operations or any(rounding.bypass) else None
    return source.trace.share(Steps(source.place, table, thresholds, values, domain, strict, recorded))


def _falling(pool: Pool, line: Line, rows: Array) -> Array | None:
    """Which channels of a pool's result the line turns over. None if it does so to a part of one."""
    scales = line.scale[rows, 0].reshape(len(pool.minimum), -1)
    falls = (scales < 0).any(axis=1)
    return None if (falls & (scales > 0).any(axis=1)).any() else falls


def _before_pools(source: Source, rows: Array, line: Line, build: Callable[[Source, Array], Source]) -> Source:
    """Build a function that rises with a line. Where it can, it goes before the pools that the source ends in."""
    node = source.node
    if not isinstance(node, Extreme) or (falls := _falling(node.pool, line, rows)) is None:
        return build(source, rows)
    pool, by_channel = node.pool, rows.reshape(len(falls), -1)
    spread = np.repeat(by_channel[:, 0], pool.inputs // len(falls))
    if (by_channel != by_channel[:, :1]).any():
        cells = pool.rows(np.arange(pool.outputs))
        spread[cells.columns] = rows[cells.owners]
        if (spread[cells.columns] != rows[cells.owners]).any():  # Windows that overlap have different functions.
            return build(source, rows)
    below = _before_pools(source._replace(place=node.source), spread, line, build)
    return source.trace.share(Extreme(below.place, replace(pool, minimum=pool.minimum != falls)))
