"""What a property declares, and which value each name stands for."""

import math
import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Literal, NamedTuple

import numpy as np

from bnnverify.formats.vnnlib.syntax import Form, Script, spelled
from bnnverify.model.errors import InputError, LimitError, UnsupportedError
from bnnverify.model.network import MAX_WIDTH, Arithmetic

MAX_NETWORKS = 8
ELEMENT_TYPES = ("real", "float32")
CLASS_TYPES = ("int32", "int64")  # For an output that is a class number.

_INDEXED = re.compile(r"(\w+)\s*(?:\[\s*((?:[0-9]{1,9}\s*,\s*)*[0-9]{1,9})?\s*\])?", re.ASCII)
_NUMBERED = re.compile(r"([XY])_(0|[1-9][0-9]{0,8})")


class Tensor(NamedTuple):
    """A declared input or output. `type` is spelled as in the file."""

    name: str
    type: str
    shape: tuple[int, ...]
    options: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Declared(NamedTuple):
    """A declared network. 1.0 has no name for it. It is a further copy of the network that it is `equal_to`."""

    name: str | None
    input: Tensor
    output: Tensor
    equal_to: str | None = None


@dataclass(frozen=True)
class Declarations:
    """Variables are numbered with all inputs first and then all outputs, each tensor in row-major order."""

    version: Literal[1, 2]
    networks: tuple[Declared, ...]

    @cached_property
    def tensors(self) -> list[Tensor]:
        return [*(network.input for network in self.networks), *(network.output for network in self.networks)]

    @cached_property
    def starts(self) -> list[int]:
        """The first variable of each of `tensors`, and the number of all."""
        return [0, *accumulate(tensor.size for tensor in self.tensors)]

    @property
    def inputs(self) -> int:
        return self.starts[len(self.networks)]

    @property
    def outputs(self) -> int:
        return self.starts[-1] - self.inputs

    @property
    def originals(self) -> list[Declared]:
        """The networks that need a file of their own."""
        return [network for network in self.networks if network.equal_to is None]

    @property
    def arithmetic(self) -> Arithmetic | None:
        """What the types ask for. 1.0 has no type but Real, so it says nothing."""
        if self.version == 1:
            return None
        return "float32" if any(tensor.type.lower() == "float32" for tensor in self.tensors) else "exact"

    def variable(self, word: str) -> int:
        """The number of the variable that a word names."""
        if self.version == 1 and (match := _NUMBERED.fullmatch(word)):
            first, end = self.starts[:2] if match[1] == "X" else self.starts[1:]
            if (number := first + int(match[2])) < end:
                return number
        name, indices = _indexed(word) if self.version == 2 and _INDEXED.fullmatch(word) else ("", [])
        for tensor, first in zip(self.tensors, self.starts, strict=False):
            if name == tensor.name:
                if len(indices) != len(tensor.shape) or any(map(int.__ge__, indices, tensor.shape)):
                    raise InputError(f"{word:.60} does not fit the shape {list(tensor.shape)}")
                number = 0
                for index, size in zip(indices, tensor.shape, strict=True):
                    number = number * size + index
                return first + number
        raise InputError(f"{word:.60} is neither a number nor a declared variable")

    def place(self, variable: int) -> tuple[int, int]:
        """Which of `tensors` a variable is in, and where."""
        which = bisect_right(self.starts, variable) - 1
        return which, variable - self.starts[which]

    def name(self, variable: int) -> str:
        """The word for a variable."""
        which, at = self.place(variable)
        tensor = self.tensors[which]
        if self.version == 1:
            return f"{tensor.name}_{at}"
        return tensor.name + (f"[{','.join(map(str, np.unravel_index(at, tensor.shape)))}]" if tensor.shape else "")


def _indexed(word: Form | str) -> tuple[str, list[int]]:
    if not (match := isinstance(word, str) and _INDEXED.fullmatch(word)):
        raise InputError(f"{spelled(word)} is not a type with a shape, such as real [1,10]")
    return match[1], [int(index) for index in match[2].split(",")] if match[2] else []


def read_declarations(script: Script) -> Declarations:
    """The declarations of either version."""
    networks = [form for form in script.forms if form.head == "declare-network"]
    versions = [form for form in script.forms if form.head == "vnnlib-version"]
    constants = list(script.constants)
    for form in script.forms:
        if form.head == "declare-const":
            with script.at(form.offset):
                if len(form) != 3 or not isinstance(form[1], str):
                    raise InputError(f"{spelled(form)} needs a name and a type")
                _check_type(form[1], spelled(form[2]))
                constants.append((form[1], form.offset))
    for form in versions:
        if not re.fullmatch(r"\(vnnlib-version <2\.[0-9]+>\)", spelled(form)):
            raise UnsupportedError(f"{script.line(form.offset)}: {spelled(form)}: only 1.0 and 2.x are read")
    if not (networks or versions):
        return _numbered(script, constants)
    if constants or not networks:
        raise InputError("VNN-LIB 2.0 needs a declare-network, and has no declare-const")
    if len(networks) > MAX_NETWORKS:
        raise LimitError(f"{script.line(networks[MAX_NETWORKS].offset)}: the limit is {MAX_NETWORKS} networks")
    declared: list[Declared] = []
    for form in networks:
        with script.at(form.offset):
            declared.append(_network(form, declared))
    return Declarations(2, tuple(declared))


def _check_type(name: str, element: str, types: tuple[str, ...] = ("real",)) -> None:
    if element.lower() not in types:
        raise UnsupportedError(
            f"{name:.60} is {element:.20}, but a proof for {element:.20} arithmetic is not supported; "
            f"declare it {' or '.join(types[:2])}"
        )


def _numbered(script: Script, constants: list[tuple[str, int]]) -> Declarations:
    """X_0 … and Y_0 …, without a gap."""
    names = {name for name, _ in constants}
    inputs = sum(name.startswith("X") for name in names)
    counts = {"X": inputs, "Y": len(names) - inputs}
    expected = {f"{letter}_{index}" for letter, count in counts.items() for index in range(count)}
    if names != expected or len(names) < len(constants):
        seen = set()
        for name, offset in constants:
            if not _NUMBERED.fullmatch(name):
                raise UnsupportedError(
                    f"{script.line(offset)}: {name:.60} is neither an input X_i nor an output Y_j; "
                    "a hidden node is not supported"
                )
            if name in seen:
                raise InputError(f"{script.line(offset)}: {name} is declared twice")
            seen.add(name)
        raise InputError(f"{min(expected - names, key=lambda name: (len(name), name))} is not declared")
    if not all(counts.values()):
        raise InputError("the property must declare inputs X_0 … and outputs Y_0 …, or a network")
    return Declarations(1, (Declared(None, Tensor("X", "Real", (counts["X"],)), Tensor("Y", "Real", (counts["Y"],))),))


def _network(form: Form, earlier: list[Declared]) -> Declared:
    if len(form) < 2 or not isinstance(name := form[1], str):
        raise InputError("declare-network needs a name")
    tensors: dict[str, list[Tensor]] = {"declare-input": [], "declare-output": []}
    originals, equal_to = {other.name: other.equal_to or other.name for other in earlier}, None
    for part in form[2:]:
        if isinstance(part, Form) and part.head in (
            "equal-to",
            "isomorphic-to",
        ):  # The second asks nothing of a solver.
            if len(part) != 2 or spelled(part[1]) not in originals:
                raise InputError(f"{spelled(part)} names no earlier network")
            equal_to = originals[spelled(part[1])] if part.head == "equal-to" else equal_to
            continue
        if isinstance(part, Form) and part.head == "declare-hidden":
            raise UnsupportedError(f"{spelled(part)}: a hidden node is not supported")
        if isinstance(part, str) or part.head not in tensors or len(part) < 3:
            raise InputError(f"{spelled(part)} declares neither an input nor an output")
        tensors[part.head].append(_tensor(part))
    for kind, found in zip(("input", "output"), tensors.values(), strict=True):
        if len(found) != 1:
            raise UnsupportedError(f"several {kind}s are not supported" if found else f"no {kind} is declared")
    (given,), (result,) = tensors.values()
    taken = [tensor.name for other in earlier for tensor in (other.input, other.output)]
    for word, twice in (
        (name, name in originals),
        (given.name, given.name in [*taken, result.name]),
        (result.name, result.name in taken),
    ):
        if twice:
            raise InputError(f"{word:.60} is declared twice")
    return Declared(name, given, result, equal_to)


def _tensor(form: Form) -> Tensor:
    name, (element, shape) = form[1], _indexed(form[2])
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name)) or 0 in shape:
        raise InputError(f"{spelled(form)} needs a name, and a shape of positive sizes")
    _check_type(name, element, ELEMENT_TYPES + (CLASS_TYPES if form.head == "declare-output" else ()))
    if len(shape) > 32 or math.prod(shape) > MAX_WIDTH:
        raise LimitError(f"{name:.60} has more values than the limit of {MAX_WIDTH}")
    return Tensor(name, element, tuple(shape), tuple(map(spelled, form[3:])))
