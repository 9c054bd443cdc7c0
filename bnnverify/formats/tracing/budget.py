"""What keeps a trace of a malformed or bloated file short, and its failure clear."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from bnnverify.formats.files import located
from bnnverify.formats.tracing.signal import Signal
from bnnverify.model.errors import InputError, LimitError
from bnnverify.model.nodes import Sum

MAX_TRACED = 1 << 28  # Values in all the tensors of one trace.


@contextmanager
def tracing(place: str) -> Iterator[None]:
    """Run one operator of a file. Shapes, axes and attributes that do not fit make NumPy or Python complain."""
    with located(place), np.errstate(all="ignore"):
        try:
            yield
        except InputError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            raise InputError("its inputs or settings are malformed, or do not fit each other") from error


class TraceLimit:
    """A few bytes of a file can ask for a large tensor, many times over."""

    def __init__(self) -> None:
        self._spent = 0

    def charge(self, result: object, inputs: Sequence[object]) -> None:
        """Count the values that an operator made, and those of the nodes that it closed, even if it then failed."""
        sources = [given.source for given in inputs if isinstance(given, Signal)]
        if not isinstance(result, np.ndarray):
            self._spent += 4 * sum(source.size for source in sources if source != getattr(result, "source", None))
        if isinstance(result, np.ndarray):
            self._spent += result.size
        elif isinstance(result, Signal):
            # Following an element takes several arrays and sorts, so it counts for more than a constant.
            self._spent += 8 * (result.index.size + result.curves.size)
            node = result.source.node
            if isinstance(node, Sum) and result.source not in sources:
                self._spent += sum(term.linear.weights.size for term in node.terms)
        if self._spent > MAX_TRACED:
            raise LimitError(f"the tensors up to here hold more values than the limit of {MAX_TRACED}")
