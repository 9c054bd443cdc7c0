"""How far a float32 run can stray from each node's exact value, given the levels that its staircases took.

Take a row of n terms of size at most m and total size T. If its sum has size at most D, as it has where that is near a
threshold, a partial sum of j terms is at most `j m`, `D + (n - j) m` and `(T + D) / 2`. Each addition errs by `UNIT`
times its result, so the sum of those limits over any tree bounds the error. Folded constants may sit in every partial
sum. A sum of multiples of a power of two, the *grain*, is exact if their total size is within 2²⁴ grains.
"""

from typing import Any, NamedTuple

import numpy as np

from .claim import Domain
from .goal import GoalGraph
from .network import COARSEST, TappedTerm, Vertex, grain, runs
from .whole import Array, Invalid, added, need, times, whole

UNIT = 2.0**-24 * (1 + 2.0**-10)  # The spare part covers the float64 of this file.
TINY, HUGE, EXACT = 2.0**-100, 2.0**100, 2.0**24  # Underflow loses less than the first, and overflow starts higher.


class Leeway(NamedTuple):
    """Bounds on the sizes of a node's values in any run, and on their errors. One without error is whole in grains."""

    size: Array
    error: Array
    grain: float


def _folded(node: Vertex) -> tuple[float, Array, float]:
    """What import folded into a node: roundings, which count twice, the constants' size, and their grain."""
    if not (rounding := node.spec.get("rounding")):
        return 0.0, np.zeros(node.size), COARSEST
    need(all((part >= 0).all() for part in rounding.values()), "a rounding is negative")
    return 2 * rounding["operations"], runs(rounding["constants"], node.size), min(rounding.get("grain", 0), COARSEST)


def readers(graph: GoalGraph) -> dict[int, Any]:
    """Per node: what its readers have folded, and between which values their results depend on its error."""
    found = dict.fromkeys(graph.ends, (0.0, 0.0, COARSEST, -np.inf, np.inf))
    picks = np.maximum, np.maximum, np.minimum, np.minimum, np.maximum
    for place in range(graph.ends[-1], 0, -1):
        node, mine = graph.nodes[place], found.setdefault(place, (0.0, 0.0, COARSEST, -np.inf, np.inf))
        reading: Any = (*(_folded(node) if node.kind != "sum" else (0.0, 0.0, COARSEST)), -np.inf, np.inf)
        if node.kind == "pool":
            reading = [pick.reduce(np.ravel(part)) for pick, part in zip(picks, mine, strict=True)]
        elif node.kind == "steps" and not node.spec.get("rounding", {}).get("bypass", [0])[0]:
            low = (table := node.spec["thresholds"]).min(axis=1, initial=HUGE)
            high = table.max(axis=1, initial=-HUGE, where=table < np.inf)
            reading = (*reading[:3], low[node.table], high[node.table])
        for term in node.terms:
            found[term.source] = tuple(map(lambda f, a, b: f(a, b), picks, found.get(term.source, reading), reading))
    return found


def _rounded(size: Array, fineness: float, error: Array, clean: Any = True) -> Array:
    return np.where(clean & (size <= EXACT * fineness) & (fineness > TINY), 0.0, error + TINY * (size > 0))


def of_input(region: Domain) -> Leeway:
    """A run rounds the input to float32."""
    low, twos = region.origin, region.below & -region.below
    high = added(low, region.inputs, times(region.step, region.top[region.owners]))
    size = np.maximum(abs(low), abs(high)).astype(float) / region.below
    steps, odd = added(0 * low, region.inputs, region.step), whole([region.below // twos])
    clean = (low % odd == 0) & (steps % odd == 0)
    clean[region.inputs[region.real[region.owners]]] = False
    bits = int(np.bitwise_or.reduce((low | steps)[clean], initial=0))
    fineness = (bits & -bits) / twos if bits else COARSEST
    return Leeway(size, _rounded(size, fineness, UNIT * size, clean), fineness)


def _through(term: TappedTerm, sizes: Array, pad: float) -> Array:
    with np.errstate(invalid="ignore"):
        return (term.sizes[0] @ np.append(sizes, [pad, 0, pad])[term.taps]).ravel() * abs(term.scale)


def _of_sum(node: Vertex, spreads: list[Leeway], behind: Any) -> Leeway:
    (operations, constants, fineness), rounding = _folded(node), node.spec.get("rounding", {})
    operations, rest = operations + behind[0] + 5 + len(node.terms), np.maximum(constants, abs(node.bias)) + behind[1]
    near = np.maximum(np.maximum(behind[4] - node.bias, node.bias - behind[3]), 0)
    total = largest = count = carried = doubt = np.zeros(node.size)
    bare, gain = COARSEST, 1.0
    for term in node.terms:
        source, (_, most, terms, own), padded = spreads[term.source], term.sizes, term.form == "padded"
        part, moved = _through(term, source.size, 1), _through(term, source.error, 0) if source.error.any() else 0
        if term.form == "diagonal":
            rest, near = rest + part, near + part
        else:
            total, largest = total + part, np.maximum(largest, most * max(source.size.max(), padded))
            count = count + (terms if padded or "offset" in rounding else terms.clip(max=(source.size > 0).sum()))
        doubt, carried = doubt + moved, carried + moved * (term.source > 0)  # Rounding an input is an operation.
        bare, gain = min(bare, own * min(source.grain, 1 if padded else COARSEST)), gain + (most * terms).max()
    near, width, size = np.minimum(near + carried, total), 2 * largest + TINY**2, total + rest
    partial = (total + near) / 2 * np.where(count <= 32, count, count + 2 - (total - near) / width)
    partial = np.minimum(partial, total * (count + 1 - total / width))
    if "late" in rounding and len(node.terms) == 1:  # Nothing is folded into the row.
        lost = np.where((doubt == 0) & (total <= EXACT * bare), operations * (near + rest), partial + operations * size)
    else:
        lost = partial + count * rest + operations * size
    need((spare := 1 - 4 * UNIT * (count.max() + operations)) > 0, "a row is too long for float32", Invalid)
    fineness = min(fineness, behind[2], grain(node.bias), bare)
    error = _rounded(size, fineness, lost * UNIT / spare + TINY * gain * (size > 0), doubt == 0) + carried
    return Leeway(size + error, error, fineness)


def of_node(node: Vertex, spreads: list[Leeway], behind: Any, exact: Any) -> Leeway:
    """`exact` bounds the sizes of the node's exact values. For a sum it is not read."""
    source, spec = spreads[node.terms[0].source], node.spec
    if node.kind == "sum":
        return _of_sum(node, spreads, behind)
    error, fineness = source.error[node.table].max(axis=1) if node.kind == "pool" else 0, source.grain
    if node.kind == "steps":
        error, fineness = UNIT * exact * spec["inexact"], spec["grain"]
        if np.any(bypass := spec.get("rounding", {}).get("bypass", 0)):
            error = error + 4 * UNIT * (bypass[0] * (source.size + _folded(node)[1]) + bypass[1] + exact) + TINY
    elif node.kind == "ramp":
        (operations, constants, fineness), kinks, slopes = _folded(node), spec["kinks"], spec["slopes"]
        corners = np.cumsum(np.hstack([spec["start"][:, None], np.diff(kinks) * slopes[:, 1:-1]]), axis=1)
        steepest, farthest, highest = (abs(part).max(axis=1)[node.table] for part in (slopes, kinks, corners))
        parts = steepest * (source.size + constants + farthest) + highest
        fineness = min(min(source.grain, fineness, grain(kinks)) * grain(slopes), grain(spec["start"]))
        error = _rounded(parts, fineness, UNIT * (operations + 3 * slopes.shape[1]) * parts, source.error == 0)
        error = error + steepest * source.error
    return Leeway(exact + error, error, fineness)


def band(graph: GoalGraph, place: int, spreads: list[Leeway]) -> Array:
    """How near to a threshold of this staircase a value must be for runs to differ on it."""
    if place > graph.ends[-1]:
        return graph.factors @ np.hstack([*_margins(graph, spreads)]) if place == graph.atoms else np.zeros(1)
    node = graph.nodes[place]
    source, origin = spreads[node.terms[0].source], graph.nodes[node.terms[0].source]
    if origin.kind == "input":  # Rounding crosses no threshold that lies midway between two float32s.
        table = node.spec["thresholds"].clip(-HUGE, HUGE)
        with np.errstate(under="ignore"):
            near = table.astype(np.float32)
            other = np.nextafter(near, np.where(table > near, np.inf, -np.inf).astype(np.float32))
        return source.error * ((near.astype(float) + other != 2 * table) & (abs(table) < HUGE)).any(axis=1)[node.table]
    while origin.kind == "pool":
        origin = graph.nodes[origin.terms[0].source]
    if origin.kind == "sum" or "rounding" not in node.spec:  # A sum's error has its readers' operations in it.
        return source.error
    operations, constants, fineness = _folded(node)
    size = source.size + constants
    return source.error + _rounded(size, min(source.grain, fineness), UNIT * operations * size, source.error == 0)


def _margins(graph: GoalGraph, spreads: list[Leeway]) -> Any:
    """Outputs are in the order of their exact scores if those differ by more than the sum of their margins."""
    for end, output in zip(graph.ends, graph.outputs, strict=True):
        size, error, fineness = spreads[end]
        gap = 2.0**-15 + 8 * UNIT * size.max() if output != "sigmoid" else 2.0**-17 if len(size) == 1 else 2.0**-5
        yield error + (0 if output == "scores" or (fineness > gap and not error.any()) else gap / 2)
