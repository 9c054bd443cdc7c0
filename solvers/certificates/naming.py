"""The unknowns that a proof speaks of, and which of them the goal depends on."""

from typing import Any

import numpy as np

from bnnverify.checker.circuit import Remainder
from bnnverify.model.rationals import Array


class Names:
    """Numbers the unknowns in the order in which a proof mentions them."""

    def __init__(self, circuit: Remainder) -> None:
        self._circuit, self._numbers = circuit, dict[int, int]()

    def __getitem__(self, unknown: int) -> int:
        return self._numbers.setdefault(unknown, len(self._numbers))

    def combination(self, multipliers: dict[int, int], price: Any = None) -> dict[str, Any]:
        step = {"combine": [[self[gate], multiplier] for gate, multiplier in multipliers.items()]}
        return step if price is None else step | {"price": str(price)}

    def with_steps(self, steps: list[Any]) -> dict[str, Any]:
        return {"names": self._circuit.names[list(self._numbers)].tolist(), "steps": steps}


def upstream(circuit: Remainder) -> Array:
    """Whether the goal depends on each unknown."""
    found = np.arange(len(circuit.low)) == len(circuit.low) - 1
    for block in reversed(circuit.blocks):
        rows = found[block.own].repeat(len(block.constant) // (block.own.stop - block.own.start))
        found[block.columns] |= (block.matrix.entries[rows] != 0).any(axis=0)
    return found
