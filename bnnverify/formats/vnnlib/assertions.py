"""Assertions as alternatives, each a box of inputs with a condition on the outputs.

Only the parts that mention inputs are multiplied out. A condition on the outputs alone keeps its and/or form.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import combinations, pairwise

from bnnverify.formats.vnnlib.declarations import Declarations
from bnnverify.formats.vnnlib.syntax import Form, spelled
from bnnverify.formats.vnnlib.terms import CONSTANT, Linear, Terms, add
from bnnverify.model.errors import InputError, LimitError, UnsupportedError
from bnnverify.model.goals import Atom, Formula, Junction

MAX_ALTERNATIVES = 100_000
MAX_COPIED = 1 << 23  # Bounds and conditions that multiplying out may copy.
FALSE = Junction(False, ())

Bound = tuple[Fraction, bool]  # The limit, and whether it is strict.
_ORDERS = {">=": (False, False), ">": (False, True), "<=": (True, False), "<": (True, True)}  # Swapped, strict.


@dataclass
class Alternative:
    """Bounds on inputs and conditions on outputs, which must all hold."""

    lower: dict[int, Bound] = field(default_factory=dict)
    upper: dict[int, Bound] = field(default_factory=dict)
    goals: list[Formula] = field(default_factory=list)

    def bound(self, variable: int, bound: Bound, upper: bool) -> None:
        """Keep the tighter of this bound and the one before."""
        bounds = self.upper if upper else self.lower
        old = bounds.setdefault(variable, bound)
        if old is not bound and (bound[1] if bound[0] == old[0] else (bound[0] < old[0]) == upper):
            bounds[variable] = bound

    def absorb(self, other: "Alternative") -> None:
        """Require all that the other requires."""
        for upper, bounds in enumerate((other.lower, other.upper)):
            for variable, bound in bounds.items():
                self.bound(variable, bound, bool(upper))
        self.goals += other.goals

    def contradicts(self, variables: Iterable[int]) -> bool:
        """Whether one of these variables has no value left."""
        pairs = ((self.lower[v], self.upper[v]) for v in variables if v in self.lower and v in self.upper)
        return any(low >= high if open_low or open_high else low > high for (low, open_low), (high, open_high) in pairs)


Condition = Formula | list[Alternative]


def junction(every: bool, parts: list[Formula]) -> Formula:
    """An and or an or, without parts of its own kind, and constant if a part decides it."""
    flat: list[Formula] = []
    for part in parts:
        if isinstance(part, Junction) and part.every == every:
            flat += part.parts
        elif isinstance(part, Junction) and not part.parts:
            return part
        else:
            flat.append(part)
    return flat[0] if len(flat) == 1 else Junction(every, tuple(flat))


class Assertions:
    """Reads the Boolean expressions of one file.

    A comparison of several inputs is numbered in `constraints`, and acts as a further output: 1 if it holds, else -1.
    """

    def __init__(self, declarations: Declarations) -> None:
        self.terms = Terms(declarations)
        self._inputs = declarations.inputs
        self._outputs = declarations.outputs
        self.constraints: dict[Atom, int] = {}
        self._copied = 0

    def condition(self, expression: Form | str, negated: bool = False) -> Condition:
        """An expression or its negation. Negations are pushed down to the comparisons."""
        if expression in ("true", "false"):
            return Junction((expression == "true") != negated, ())
        head, parts = (expression.head, expression[1:]) if isinstance(expression, Form) else ("", [])
        if head == "not" and len(parts) == 1:
            return self.condition(parts[0], not negated)
        if head in ("and", "or"):
            return self._joined((head == "and") != negated, [self.condition(part, negated) for part in parts])
        if head == "=>" and len(parts) > 1:
            premises = [self.condition(part, not negated) for part in parts[:-1]]
            return self._joined(negated, [*premises, self.condition(parts[-1], negated)])
        if head not in (*_ORDERS, "=", "==", "!=", "distinct") or len(parts) < 2:
            raise InputError(f"{spelled(expression)} is not a comparison, nor an and, or, not or => of comparisons")
        sides = [self.terms.linear(part) for part in parts]
        if head in ("!=", "distinct"):
            self._charge(len(sides) ** 2)
            found = [self._equal(expression, *pair, not negated) for pair in combinations(sides, 2)]
        elif head in _ORDERS:
            found = [self._ordered(expression, *pair, head, negated) for pair in pairwise(sides)]
        else:
            found = [self._equal(expression, *pair, negated) for pair in pairwise(sides)]
        return self._joined(not negated, found)

    def _equal(self, expression: Form | str, left: Linear, right: Linear, negated: bool) -> Condition:
        return self._joined(not negated, [self._ordered(expression, left, right, by, negated) for by in ("<=", ">=")])

    def _ordered(self, expression: Form | str, left: Linear, right: Linear, order: str, negated: bool) -> Condition:
        swapped, strict = (flag != negated for flag in _ORDERS[order])
        difference = dict(right if swapped else left)
        add(difference, left if swapped else right, negate=True)
        constant = difference.pop(CONSTANT, Fraction(0))
        if not difference:
            return Junction(constant > 0 if strict else constant >= 0, ())
        if min(difference) >= self._inputs:
            terms = tuple((variable - self._inputs, factor) for variable, factor in sorted(difference.items()))
            return Atom(terms, constant, strict)
        if max(difference) >= self._inputs:
            raise UnsupportedError(f"{spelled(expression)} joins inputs with outputs, which is not supported")
        if len(difference) > 1:  # f > 0 is the negation of -f ≥ 0.
            atom = Atom(tuple(sorted(difference.items())), constant, strict)
            number = self.constraints.setdefault(atom.negated() if strict else atom, len(self.constraints))
            return Atom(((self._outputs + number, Fraction(-1 if strict else 1)),))
        ((variable, factor),) = difference.items()
        box = Alternative()
        box.bound(variable, (-constant / factor, strict), upper=factor < 0)
        return [box]

    def _joined(self, every: bool, parts: list[Condition]) -> Condition:
        if len(parts) == 1:
            return parts[0]
        mixed = [part for part in parts if isinstance(part, list)]
        formula = junction(every, [part for part in parts if not isinstance(part, list)])
        if not mixed or formula == Junction(not every, ()):
            return formula
        if every:
            return self.multiplied(Alternative(goals=[formula]), mixed)
        alternatives = [alternative for part in mixed for alternative in part]
        return _counted(alternatives + ([] if formula == FALSE else [Alternative(goals=[formula])]))

    def multiplied(self, common: Alternative, parts: list[list[Alternative]]) -> list[Alternative]:
        """The nonempty alternatives of a conjunction. `common` is used up."""
        for part in parts:
            if len(part) == 1:
                common.absorb(part[0])
        products = [] if common.contradicts(common.lower) else [common]
        for part in sorted((part for part in parts if len(part) != 1), key=len):
            earlier, products = products, []
            for first in earlier:
                for second in part:
                    self._charge(sum(len(each.lower) + len(each.upper) + len(each.goals) for each in (first, second)))
                    product = Alternative(dict(first.lower), dict(first.upper), list(first.goals))
                    product.absorb(second)
                    if not product.contradicts(second.lower.keys() | second.upper.keys()):
                        products.append(product)
                _counted(products)
        return products

    def _charge(self, copied: int) -> None:
        self._copied += copied + 8
        if self._copied > MAX_COPIED:
            raise LimitError(f"multiplied out, the property has more bounds than the limit of {MAX_COPIED}")


def _counted(alternatives: list[Alternative]) -> list[Alternative]:
    if len(alternatives) > MAX_ALTERNATIVES:
        raise LimitError(f"multiplied out, the property has more boxes than the limit of {MAX_ALTERNATIVES}")
    return alternatives
