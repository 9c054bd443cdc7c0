"""Certificates for the tests' problems, and for claims that may be false."""

import gzip
import json

from bnnverify.api.certificates import certificate, stated
from bnnverify.api.checking import check
from bnnverify.solvers.runtime.limits import Limits


def claim_of(problem, arithmetic="exact"):
    case = stated(problem.region, problem.goal, problem.network.scores)
    return {"query": {"kind": "verify", "arithmetic": arithmetic}, "cases": [case]}


def check_refutation(problem):
    """Assert that the checker, which shares no code with the engines, finds that no point meets the goal."""
    _check(problem.network, claim_of(problem)["cases"])


def _check(network, cases):
    claim = {"query": {"kind": "verify", "arithmetic": "exact"}, "cases": cases}
    checked = check(certificate([network], claim, None, Limits.start()))
    assert checked.valid, checked.reason


def check_window(network, image, patch, goal, failing):
    """The same for a bounded window, if it fails at no position."""
    if not failing and all(axis.low is not None and axis.high is not None for axis in patch.axes):
        regions = [patch.region(network, image, at) for at in patch.corners]
        _check(network, [stated(region, goal, network.scores) for region in regions])


def by_points(network, claim, image=None):
    """A certificate that has the checker try every point, whether or not the claim is true."""
    return unpacked(certificate([network], claim, image, Limits.start(), lines=True))


def unpacked(data):
    return [json.loads(line) for line in gzip.decompress(data).splitlines()]


def packed(parts):
    return gzip.compress("\n".join(map(json.dumps, parts)).encode(), 1)
