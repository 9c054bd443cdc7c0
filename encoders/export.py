"""Formulas as text for other solvers: DIMACS, OPB, and the dialect of MiniSatCS (Jia and Rinard)."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from bnnverify.encoders.boolean import boolean
from bnnverify.encoders.circuit import Builder, Circuit
from bnnverify.encoders.cnf.plan import plan
from bnnverify.encoders.constraints import TRUE, Constraints, constraints
from bnnverify.encoders.problem import Problem
from bnnverify.model.cnf import Cnf
from bnnverify.model.errors import LimitError, UnsupportedError
from bnnverify.model.rows import Rows

Format = Literal["dimacs", "opb", "minisatcs"]

_MINISATCS_LITERALS = (1 << 14) - 11  # The longest inequality that its solver accepts.


def export(
    circuit: Circuit, path: Path, form: Format, encoding: str = "auto", memory: int = 4 << 30, projected: bool = False
) -> Rows:
    """Write a formula that is satisfiable just when the circuit is. Only DIMACS needs an `encoding`.

    Returns the digits: input i of the circuit is row i's weighted sum of the variables, counted from 0.
    If `projected`, comments tell a model counter to count by those variables alone.
    """
    if projected and form != "dimacs":
        raise UnsupportedError("format: model counters read dimacs")
    binary, digits = boolean(circuit)
    system = constraints(binary)
    if form == "dimacs":
        planned = plan(system, encoding, memory)
        planned.size.check(memory)
        lines, shown = dimacs_lines(planned.build()), _clause(list(range(1, binary.inputs + 1)))
        write_lines(path, itertools.chain([next(lines)], [f"c p show {shown}", f"c ind {shown}"] * projected, lines))
    elif form == "opb":
        write_lines(path, opb_lines(system))
    else:
        write_lines(path, minisatcs_lines(system))
    return digits


def circuit_of(problem: Problem) -> Circuit:
    """What is left of a discrete problem after the bounds, which is one constant gate if they settle it."""
    if problem.variables.real:
        raise UnsupportedError("levels: a formula needs inputs on a grid; give levels, such as 256")
    if not problem.settled:
        return problem.residual.circuit
    builder = Builder(np.zeros(0, dtype=np.int64))
    builder.add_one([], [], int(problem.settled < 0))
    return builder.finish()


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)


def dimacs_lines(cnf: Cnf) -> Iterator[str]:
    yield f"p cnf {cnf.variables} {len(cnf)}"
    for clause in cnf:
        yield _clause(clause)


def _clause(literals: list[int]) -> str:
    return " ".join(map(str, [*literals, 0]))


def _each(system: Constraints) -> Iterator[tuple[list[int], list[int], int, int]]:
    """The literals, weights, bound and output of each constraint."""
    rows = system.rows
    ends = itertools.pairwise(rows.starts.tolist())
    for (start, end), bound, output in zip(ends, system.bounds.tolist(), system.outputs.tolist(), strict=True):
        yield rows.columns[start:end].tolist(), rows.weights[start:end].tolist(), bound, output


def opb_lines(system: Constraints) -> Iterator[str]:
    """The linear OPB of the pseudo-Boolean competition, which has no `~x`. A gate takes two inequalities."""
    count = system.rows.height + np.count_nonzero(system.outputs != TRUE)
    yield f"* #variable= {max(system.variables, 1)} #constraint= {count}"
    for literals, weights, bound, output in _each(system):
        if output == TRUE:
            yield _inequality(literals, weights, bound)
        else:
            opposite = sum(weights) - bound + 1
            yield _inequality([*literals, -output], [*weights, bound], bound)
            yield _inequality([*(-literal for literal in literals), output], [*weights, opposite], opposite)


def _inequality(literals: list[int], weights: list[int], bound: int) -> str:
    terms = [(weight if lit > 0 else -weight, abs(lit)) for lit, weight in zip(literals, weights, strict=True)]
    bound += sum(weight for weight, _ in terms if weight < 0)
    return " ".join(f"{weight:+} x{variable}" for weight, variable in terms or [(0, 1)]) + f" >= {bound} ;"


def minisatcs_lines(system: Constraints) -> Iterator[str]:
    """Clauses, and `l1 … ln >= bound # output`, with each literal repeated as often as its weight says.

    An inequality always has an output there, so the asserted ones share a last variable that is true.
    """
    is_clause = (system.outputs == TRUE) & (system.bounds == 1)
    longest = int(system.totals[~is_clause].max(initial=0))
    if longest > _MINISATCS_LITERALS:
        raise LimitError(
            f"format: MiniSatCS has no weights, so one neuron would repeat its literals to a length of {longest:,}, "
            f"past its limit of {_MINISATCS_LITERALS:,}; use opb or dimacs"
        )
    true = system.variables + 1

    def lines() -> Iterator[str]:
        yield f"p cnf {true} {system.rows.height + 1}"
        yield _clause([true])
        for literals, weights, bound, output in _each(system):
            if output == TRUE and bound == 1:
                yield _clause(literals)
            else:
                terms = "".join(f"{literal} " * weight for literal, weight in zip(literals, weights, strict=True))
                yield f"{terms}>= {bound} # {true if output == TRUE else output}"

    return lines()  # Not a generator itself, so that the refusal comes before any file is opened.
