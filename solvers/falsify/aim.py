"""How near the margins of its comparisons come to meeting a goal."""

import numpy as np

from bnnverify.encoders.graph import Connective
from bnnverify.encoders.problem import Problem
from bnnverify.model.rationals import Array


class Aim:
    """An open formula without its decided parts, with a soft minimum for AND and a soft maximum for OR.

    Each layer of junctions is a table of its open neurons by the open ones before: a sign where it reads one, else 0.
    """

    def __init__(self, problem: Problem) -> None:
        junctions = {place: node for place, node in problem.graph.nodes.items() if isinstance(node, Connective)}
        self.compared = problem.bounds[next(iter(junctions.values())).source].open
        self.layers: list[tuple[Array, Array]] = []
        for place, junction in junctions.items():
            neurons, given = np.flatnonzero(problem.bounds[place].open), problem.bounds[junction.source].open
            signs = np.sign(junction.weights.rows(neurons).to_dense(len(given))[:, given]).astype(np.float32)
            self.layers.append((signs, np.where(junction.every[neurons], -1, 1).astype(np.float32)[:, None]))

    def soft(self, margins: Array, sharpness: float) -> tuple[Array, Array]:
        """[N, comparisons] → the value of the formula, and its gradient."""
        values, slopes = margins[:, self.compared], []
        for signs, direction in self.layers:
            terms = np.where(signs != 0, values[:, None] * (signs * direction), -np.inf)
            best = terms.max(axis=2, keepdims=True)
            shares = np.exp((terms - best) * sharpness)
            slopes.append(shares / shares.sum(axis=2, keepdims=True) * signs)
            values = (best * direction)[:, :, 0]
        by_open = slopes.pop()
        for slope in reversed(slopes):
            by_open = by_open @ slope
        gradient = np.zeros_like(margins)
        gradient[:, self.compared] = by_open[:, 0]
        return values[:, 0], gradient
