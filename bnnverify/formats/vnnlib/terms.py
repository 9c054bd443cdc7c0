"""Arithmetic expressions as exact linear forms."""

import math
from fractions import Fraction
from functools import cache

from bnnverify.formats.json_values import MAX_DENOMINATOR_BITS
from bnnverify.formats.vnnlib.declarations import Declarations
from bnnverify.formats.vnnlib.syntax import Form, spelled
from bnnverify.model.errors import InputError, LimitError, UnsupportedError
from bnnverify.model.option_types import exact_number

CONSTANT = -1
Linear = dict[int, Fraction]  # The nonzero factor of each variable, and of `CONSTANT`, which is 1.

_ONE = Fraction(1)


def _number(word: str) -> Fraction:
    try:
        return exact_number(word)
    except ValueError as error:
        raise InputError(str(error)) from None


def _float32(word: str) -> Fraction:
    """The nearest float32, and of two the even one. Going through float64 would round twice."""
    number = _number(word)
    unit = Fraction(2) ** max(math.frexp(number)[1] - 24, -149)
    if abs(rounded := round(number / unit) * unit) >= 1 << 128:
        raise InputError(f"{word:.40} is too large for float32")
    return rounded


class Terms:
    """Reads the expressions of one file, and each distinct word only once. In a float32 file each number is one."""

    def __init__(self, declarations: Declarations) -> None:
        self.number = cache(_float32 if declarations.arithmetic == "float32" else _number)
        self.variable = cache(declarations.variable)

    def linear(self, expression: Form | str) -> Linear:
        """The value of an expression."""
        if isinstance(expression, str):
            if expression[0] not in "0123456789+-.":
                return {self.variable(expression): _ONE}
            return {CONSTANT: number} if (number := self.number(expression)) else {}
        if expression.head not in ("+", "-", "*", "/") or len(expression) < (3 if expression.head == "/" else 2):
            raise UnsupportedError(f"{spelled(expression)} is not a linear term of +, -, * and /")
        value, *others = map(self.linear, expression[1:])
        if expression.head == "-" and not others:
            return _scaled(value, -_ONE)
        for other in others:
            if expression.head in "+-":
                add(value, other, negate=expression.head == "-")
            else:
                value = _product(expression, value, other)
        return value


def add(total: Linear, term: Linear, negate: bool) -> None:
    """Add or subtract in place."""
    for variable, factor in term.items():
        value = -factor if negate else factor
        if variable in total:
            value = _checked(total.pop(variable) + value)
        if value:
            total[variable] = value


def _product(expression: Form, left: Linear, right: Linear) -> Linear:
    if expression.head == "*" and left.keys() <= {CONSTANT}:
        left, right = right, left
    if right.keys() - {CONSTANT}:
        raise UnsupportedError(f"{spelled(expression)} is a nonlinear term, which is not supported")
    if expression.head == "*":
        return _scaled(left, right[CONSTANT]) if right else {}
    if not right:
        raise InputError(f"{spelled(expression)} divides by zero")
    return _scaled(left, 1 / right[CONSTANT])


def _scaled(linear: Linear, factor: Fraction) -> Linear:
    return {variable: _checked(value * factor) for variable, value in linear.items()}


def _checked(value: Fraction) -> Fraction:
    if max(value.numerator.bit_length(), value.denominator.bit_length()) > MAX_DENOMINATOR_BITS:
        raise LimitError(f"a number is longer than the limit of {MAX_DENOMINATOR_BITS} bits")
    return value
