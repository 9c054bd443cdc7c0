"""Bounds from truth tables, refined by the conflicts among halfspaces.

The tables first take the halfspaces to be independent. Where that leaves the goal within reach, the best choice
of signs is put to a linear program, and each conflict in it becomes one more table, which forbids that pattern.
"""

from collections.abc import Generator

import numpy as np

from bnnverify.encoders.circuit import Circuit
from bnnverify.model.rationals import Array, Rationals
from bnnverify.solvers.real.leaves import Leaf, Outcome, realize
from bnnverify.solvers.real.simplex import REFUTED, RUNNING, TOLERANCE, Program, load, solve
from bnnverify.solvers.real.system import Planes, System
from bnnverify.solvers.runtime.costs import SLICE, STEP
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.tighten.buckets import maximize
from bnnverify.solvers.tighten.tables import WIDEST, Factor, margins

_FORBIDDEN = -(1 << 36)  # Outweighs any margin, and 2²⁶ of them still fit in int64.


def refine(system: System, circuit: Circuit, limits: Limits) -> Outcome:
    """Gives up where tables do not apply, or once they are too coarse to learn from."""
    found = yield from margins(circuit, limits.memory)
    if found is None:
        return False
    factors, constants = found
    bounds = constants + (yield from maximize(factors, len(constants), limits.memory)).bounds
    if bounds.max() < 0:
        return True
    if not Program.fits(2 * circuit.inputs, len(system.top), limits.memory):
        return False
    program, refuted = Program.allocate(circuit.inputs, len(system.top)), True
    for column in sorted(np.flatnonzero(bounds >= 0).tolist(), key=lambda column: -bounds[column]):
        own = [Factor(scope, table[..., column, None]) for scope, table in factors]
        outcome = yield from _pursue(system, circuit, own, int(constants[column]), program, limits)
        if isinstance(outcome, Rationals):
            return outcome
        refuted &= outcome
    return refuted


def _pursue(
    system: System, circuit: Circuit, factors: list[Factor], constant: int, program: Program, limits: Limits
) -> Outcome:
    """Refine one column. Only the shortest conflicts of a round are kept, since long ones make tables large."""
    at_center = (system.planes.demands[::2] <= 0).astype(np.int64)
    conflicts: dict[tuple[int, ...], Factor] = {}
    while True:
        best = yield from maximize([*factors, *conflicts.values()], 1, limits.memory)
        if best.bounds[0] + constant < 0:
            return True
        literals = 2 * np.arange(circuit.inputs) + 1 - best.assignment(0, at_center)
        cores = yield from _conflicts(system.planes, program, literals)
        # The program has ended at a point that misses few of the literals, which may be good enough.
        reached = literals ^ (system.planes.shortfalls(literals, program.point()) > TOLERANCE)
        if circuit.evaluate(1 - reached % 2)[-1]:
            values, core = yield from realize(Leaf(system, reached), program, limits)
            if values is not None:
                return values
            cores += [] if core is None else [np.sort(core)]
        for index, core in enumerate(cores):
            cores[index] = _shrunk(system.planes, program, core) if len(core) <= 4 * WIDEST else core
            yield 10 * STEP * len(system.top) * len(core) ** 2
        longest = 0
        for core in sorted(cores, key=len):
            if len(core) <= (longest or WIDEST) and _forbid(conflicts, core) and not longest:
                longest = min(len(core) + 1, WIDEST)
        if not longest:
            return False


def _forbid(conflicts: dict[tuple[int, ...], Factor], core: Array) -> bool:
    """Enter literals that cannot hold together into the table over their halfspaces. False if that is no news."""
    scope, pattern = tuple((core >> 1).tolist()), tuple((1 - core % 2).tolist())
    table = conflicts.setdefault(scope, Factor(scope, np.zeros((*(2,) * len(scope), 1), dtype=np.int64))).table
    new = not table[pattern].any()
    table[pattern] = _FORBIDDEN
    return new


def _conflicts(planes: Planes, program: Program, literals: Array) -> Generator[float, None, list[Array]]:
    """Many sets of the literals, none of which can hold together."""
    cores = []
    program.literals[:] = literals
    load(program, planes, len(literals), 0.0)
    while (status := solve(program, planes, SLICE)) in (RUNNING, REFUTED):
        yield SLICE * STEP if status == RUNNING else 10 * STEP * len(program.costs)
        if status == REFUTED:
            cores.append(program.core())
            program.skip()
    return cores


def _shrunk(planes: Planes, program: Program, core: Array) -> Array:
    """The conflict without the literals that it can spare, of which the least demanding are tried first."""
    for literal in core[np.argsort(planes.demands[core])]:
        rest = core[core != literal]
        if 0 < len(rest) < len(core):
            program.literals[: len(rest)] = rest
            load(program, planes, len(rest), 0.0)
            if solve(program, planes, SLICE) == REFUTED:
                core = program.core()
    return core
