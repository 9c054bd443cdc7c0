"""What any query on a network costs, before an engine starts: one pass for the image, the bounds or a replay."""

from typing import NamedTuple

from bnnverify.model.errors import LimitError
from bnnverify.model.linear import filter_count
from bnnverify.model.network import Arithmetic, Network, per_network
from bnnverify.model.nodes import Sum
from bnnverify.solvers.runtime.costs import ENTRY, PRODUCT

_INPUT_BYTES, _VALUE_BYTES, _BAND_BYTES = 200, 64, 64
_FURTHER = 3  # Threads share most tables, so each further one takes this part of what the first does.
_ALLOWED = 256 << 20  # Bytes beyond the option `memory`. The interpreter and its libraries take less than as many.
_LONG = 0.03  # Seconds.


class Footprint(NamedTuple):
    bytes: int
    seconds: float

    @property
    def long(self) -> bool:
        """Whether a few passes, which cannot be interrupted, could take a query well past its time-out."""
        return self.seconds > _LONG

    def divide(self, memory: int, threads: int) -> tuple[int, int]:
        """The memory that is left for engines, and how many of the threads can each make a pass.

        A few bytes of a file can describe an enormous convolution, so there may be room for none.
        """
        if self.bytes > memory + _ALLOWED:
            raise LimitError(
                f"memory: a query on this network needs about {(self.bytes - _ALLOWED) / 2**20:,.0f} MiB, "
                f"but the limit is {memory / 2**20:,.0f} MiB"
            )
        each = self.bytes // _FURTHER
        further = min(threads - 1, (memory + _ALLOWED - self.bytes) // 2 // each)
        return memory - max(self.bytes + further * each - _ALLOWED, 0), 1 + further


@per_network
def footprint(network: Network, arithmetic: Arithmetic | None) -> Footprint:
    values = sum(node.size for node in network.nodes[1:])
    linears = [term.linear for node in network.nodes if isinstance(node, Sum) for term in node.terms]
    weights = sum(linear.weights.size for linear in linears)
    products = sum(linear.weights.size * linear.outputs // filter_count(linear) for linear in linears)
    seconds = PRODUCT * products + ENTRY * (20 * values + 5 * weights + 200 * network.inputs)
    banded = (arithmetic or network.arithmetic) == "float32"
    return Footprint(_INPUT_BYTES * network.inputs + (_VALUE_BYTES + _BAND_BYTES * banded) * values, seconds)
