"""How near the margins of its comparisons come to meeting a goal."""

import numpy as np

from bnnverify.encoders.comparisons import Signal, Tree
from bnnverify.model.rationals import Array


class Aim:
    """An open formula without its decided parts, with a soft minimum for AND and a soft maximum for OR."""

    def __init__(self, tree: Tree) -> None:
        signals = [part for part in tree.parts if isinstance(part, Signal)]
        self.neurons = np.array([signal.neuron for signal in signals], dtype=np.int64)
        self.signs = np.array([1 if signal.fires else -1 for signal in signals], dtype=np.float32)
        self.parts = [Aim(part) for part in tree.parts if isinstance(part, Tree)]
        self.direction = -1 if tree.every else 1

    def soft(self, margins: Array, sharpness: float) -> tuple[Array, Array]:
        """[N, comparisons] → the value of the formula, and its gradient."""
        inner = [part.soft(margins, sharpness) for part in self.parts]
        values = np.column_stack([margins[:, self.neurons] * self.signs, *(value for value, _ in inner)])
        values *= self.direction
        best = values.max(axis=1)
        shares = np.exp((values - best[:, None]) * sharpness)
        shares /= shares.sum(axis=1, keepdims=True)
        gradient = np.zeros_like(margins)
        np.add.at(gradient.T, self.neurons, (shares[:, : len(self.signs)] * self.signs).T)
        for share, (_, by_margin) in zip(shares.T[len(self.signs) :], inner, strict=True):
            gradient += share[:, None] * by_margin
        return best * self.direction, gradient
