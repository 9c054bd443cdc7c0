"""Certificates for the tests' problems, and for claims that may be false."""

import gzip
import json
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from unittest import mock

import numpy as np

from bnnverify.api.certificates import certificate, stated
from bnnverify.api.checking import check
from bnnverify.checker import bands
from bnnverify.model.chain import layers_of
from bnnverify.solvers.runtime.limits import Limits

_checked = []


def claim_of(problem, arithmetic="exact"):
    case = stated(problem.region, problem.goal, problem.network.scores)
    return {"query": {"kind": "verify", "arithmetic": arithmetic}, "cases": [case]}


def answer(problem, found):
    """An engine's answer. If it is a refutation, the checker, which shares no code with the engines, must agree."""
    if found.refuted:
        check_refutation(problem)
    return found


@lru_cache(1)  # Tests put one problem to several engines.
def check_refutation(problem):
    """A problem's own bands take the place of the checker's."""
    widths, none = problem.bands or {}, bands.Leeway(np.zeros(1), np.zeros(1), 0.0)
    with mock.patch.multiple(bands, band=lambda graph, place, spreads: widths.get(place, 0), of_node=lambda *_: none):
        _check(problem.network, claim_of(problem, "float32" if widths else "exact"))


def _check(network, claim):
    checked = check(certificate([network], claim, None, Limits.start().within(20)))
    assert checked.valid, checked.reason


def findings(search, network, image, patch, goal, report, limits):
    """What a search over a window's positions finds, and the same check if that is `robust`."""
    found = search(network, image, patch, goal, report, limits)
    if not (found.failing or found.undecided):
        _check_window(network, image, patch, goal, limits.options.arithmetic or "exact")
    return found


def _bounded(axis, far):
    return replace(axis, low=-far if axis.low is None else axis.low, high=far if axis.high is None else axis.high)


def _check_window(network, image, patch, goal, arithmetic):
    """No certificate has an unbounded axis. Here one ends beyond a chain's breakpoints, and early on other graphs."""
    far = Fraction(10**130 if layers_of(network) else 8)
    patch = replace(patch, axes=tuple(_bounded(axis, far) for axis in patch.axes))
    cases = [stated(patch.region(network, image, at), goal, network.scores) for at in patch.corners]

    def band(graph, place, spreads, own=bands.band):
        """A random quantiser is not one that float32 inputs keep to, but the engines are told that it is."""
        return 0 if place == 1 else own(graph, place, spreads)

    if (key := (network, cases, arithmetic)) not in _checked:  # Tests ask for several reports on one window.
        with mock.patch.object(bands, "band", band):
            _check(network, {"query": {"kind": "verify", "arithmetic": arithmetic}, "cases": cases})
        _checked[:] = [key]


def by_points(network, claim, image=None):
    """A certificate that has the checker try every point, whether or not the claim is true."""
    return unpacked(certificate([network], claim, image, Limits.start(), lines=True))


def unpacked(data):
    return [json.loads(line) for line in gzip.decompress(data).splitlines()]


def packed(parts):
    return gzip.compress("\n".join(map(json.dumps, parts)).encode(), 1)
