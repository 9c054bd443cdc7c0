"""Runs of a network in float32, in random orders and in orders that are meant to lose the most."""

import numpy as np

from bnnverify.model.nodes import Extreme, Ramp, Sum
from tests import reference

F = np.float32
ORDERS = ["given", "random", "rising", "falling", "large first", "pairs"]


def add_up(terms, order, rng):
    """Sums along the last axis. Each order but the last is one chain of additions."""
    terms = np.array(terms, dtype=F)
    while order == "pairs" and (even := terms.shape[-1] // 2 * 2):
        terms = np.concatenate([terms[..., :even:2] + terms[..., 1:even:2], terms[..., even:]], axis=-1)
    keys = {"random": rng.random(terms.shape), "rising": terms, "falling": -terms, "large first": -np.abs(terms)}
    terms = np.take_along_axis(terms, np.argsort(keys[order]), axis=-1) if order in keys else terms
    return np.cumsum(terms, axis=-1, dtype=F)[..., -1] if terms.size else F(0)


def _sum(node, given, order, folded, rng):
    shift = np.repeat(node.shift, node.size // len(node.shift)).astype(F)
    addends = [[value] for value in shift]
    for term, values in zip(node.terms, given, strict=True):
        values = np.append(values, term.linear.constants).astype(F)
        scales = np.repeat(term.scale, node.size // len(term.scale)).astype(F)
        for parts, scale, row in zip(addends, scales, reference.terms(term.linear), strict=True):
            inputs, weights = values[[at for at, _ in row]], np.array([weight for _, weight in row], dtype=F)
            parts += list(weights * scale * inputs) if folded else [add_up(weights * inputs, order, rng) * scale]
    return np.array([add_up(parts, order, rng) for parts in addends])


def run(network, point, rng):
    """Every node's values in one run."""
    found, order, folded = [point.floats.astype(F)], ORDERS[rng.integers(len(ORDERS))], rng.random() < 0.5
    for node in network.nodes[1:]:
        given = [found[source] for source in node.sources]
        if isinstance(node, Sum):
            found.append(_sum(node, given, order, folded, rng))
        elif isinstance(node, Ramp):
            kinks, slopes = node.kinks[node.table].astype(F), node.slopes[node.table].astype(F)
            edges = np.pad(kinks, ((0, 0), (1, 1)), constant_values=((0, 0), (-np.inf, np.inf)))
            lengths = np.clip(given[0][:, None], edges[:, :-1], edges[:, 1:]) - np.hstack([kinks[:, :1], kinks])
            found.append(node.start[node.table].astype(F) + np.cumsum(slopes * lengths, axis=1, dtype=F)[:, -1])
        else:
            values = reference.node_values.__wrapped__(node, tuple(given[0].tolist()))
            found.append(np.array(values if isinstance(node, Extreme) else list(map(float, values)), dtype=F))
    return found
