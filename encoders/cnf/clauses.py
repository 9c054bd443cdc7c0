"""Where the techniques put their clauses, and the small gates that they share."""

import numpy as np

from bnnverify.encoders.constraints import TRUE
from bnnverify.model.cnf import Cnf
from bnnverify.model.rationals import Array
from bnnverify.model.rows import Rows, offsets, spans


class Clauses:
    """A formula under construction. Literals may be `±TRUE`, which never reach the result."""

    def __init__(self, variables: int) -> None:
        self._variables = variables
        self._lengths = [np.zeros(0, dtype=np.int32)]
        self._literals = [np.zeros(0, dtype=np.int32)]

    def fresh(self, count: int) -> Array:
        """New variables."""
        self._variables += count
        return np.arange(self._variables - count + 1, self._variables + 1)

    def add(self, *literals: Array) -> None:
        """One clause for each index into these equally long arrays."""
        table = np.stack(literals, axis=1, dtype=np.int32)
        self.add_runs(np.full(len(table), len(literals)), table.ravel())

    def add_runs(self, lengths: Array, literals: Array) -> None:
        """Clauses of any lengths, one after another."""
        if (np.abs(literals) == TRUE).any():
            rows = Rows(offsets(lengths), literals, literals)
            needed = ~rows.fold(np.logical_or, literals == TRUE)
            rows = rows.keep(np.repeat(needed, lengths) & (literals != -TRUE))
            lengths, literals = rows.lengths[needed], rows.columns
        self._lengths.append(lengths.astype(np.int32))
        self._literals.append(literals.astype(np.int32, copy=False))

    def equate(self, first: Array, second: Array) -> None:
        self.add(-first, second)
        self.add(first, -second)

    def both(self, first: Array, second: Array) -> Array:
        """New variables for the AND of each pair."""
        result = self.fresh(len(first))
        self.add(-result, first)
        self.add(-result, second)
        self.add(result, -first, -second)
        return result

    def either(self, first: Array, second: Array) -> Array:
        """New literals for the OR of each pair."""
        return -self.both(-first, -second)

    def define_or(self, outputs: Array, rows: Rows) -> None:
        """Make each output the OR of its row's columns.

        A gate's clauses stay together, and so the gates stay in order: first its long one, then a short one for
        each literal. An output of `TRUE` leaves just the row as a clause.
        """
        owners, lengths = rows.owners, rows.lengths
        shorts = np.where(outputs == TRUE, 0, lengths)
        starts = offsets(1 + lengths + 2 * shorts)
        literals = np.empty(starts[-1], dtype=np.int32)
        literals[starts[:-1]] = -outputs
        literals[spans(starts[:-1] + 1, lengths)] = rows.columns
        reified = outputs[owners] != TRUE
        pairs = np.stack([outputs[owners[reified]], -rows.columns[reified]], axis=1)
        literals[spans(starts[:-1] + 1 + lengths, 2 * shorts)] = pairs.ravel()
        firsts = offsets(1 + shorts)
        sizes = np.full(firsts[-1], 2)
        sizes[firsts[:-1]] = 1 + lengths
        self.add_runs(sizes, literals)

    def finish(self) -> Cnf:
        return Cnf(int(self._variables), offsets(np.concatenate(self._lengths)), np.concatenate(self._literals))
