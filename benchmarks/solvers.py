"""The solver suite and a low-bit network, on the suite's images and others, against five peers and our own engines.

All run on one thread, after the bounds. Against the peers, all get the circuit ready built. Among our own engines
each builds it if it needs it, as `auto` has to weigh that cost. A query that is not solved counts at the time limit.
Only the best of a row matters, so a solver is dropped once it is clearly behind.
Seconds are processor time, which is what MiniSatCS reports, except for our engines that run in a child process.
"""

import argparse
import csv
import importlib.util
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import bnnverify
from benchmarks import solver_peers
from benchmarks.common import SHARED, data_set, network_path, print_table
from benchmarks.solver_peers import Outcome
from bnnverify.api.blas import one_thread
from bnnverify.api.sources import load_images
from bnnverify.api.task import Task
from bnnverify.encoders.problem import Problem
from bnnverify.model.network import Network
from bnnverify.model.queries import OcclusionQuery, Options, Query, RobustnessQuery
from bnnverify.model.rationals import Array, Rationals
from bnnverify.solvers.enumeration import enumerate_points, points
from bnnverify.solvers.portfolio.schedule import decide
from bnnverify.solvers.portfolio.table import ENGINES
from bnnverify.solvers.runtime.limits import Answer, Limits

FAMILIES = ["sparse-linf", "dense-linf", "dense-l0", "dense-patch", "low-bit-linf", "low-bit-l0"]
LOW_BIT: dict[str, dict[str, object]] = {
    "low-bit-linf": {"radius": "8/255"},
    "low-bit-l0": {"norm": "l0", "radius": 2},
}  # On 50 images.
PEERS = ["onnxruntime", "MiniSatCS", *solver_peers.LOADERS]
FIRST_OTHER = 1000  # The suite has no image from here on.
ENUMERABLE = 1e9
BEHIND = 3  # A solver is dropped at this many times the best one's seconds on the same queries, plus two limits.

Solver = Callable[[Problem, float], Outcome]


def _enumeration(problem: Problem, limits: Limits) -> Answer:
    return enumerate_points(problem, limits) if points(problem) <= ENUMERABLE else Answer("enumeration")


SINGLES = {"enumeration": _enumeration} | {name: ENGINES[name].solve for name in ("falsifier", "cdcl", "cnf", "cpsat")}


class Group(NamedTuple):
    """One query on several images."""

    network: str
    query: Query
    images: list[int]

    def task(self, images: list[int]) -> Task:
        return Task(network(self.network), self.query, load_images(data_set(self.network)[0][images]))


class Undecoded(Problem):
    """Like the peers, our engines stop at the circuit's inputs. The way back to an image counts end to end."""

    def point(self, values: Array) -> Rationals:
        return Rationals(values)


@dataclass
class Run:
    """One solver's outcomes on the first few of `count` problems."""

    count: int
    outcomes: list[Outcome]

    def seconds(self, first: int | None = None) -> float:
        return sum(seconds for _, seconds in self.outcomes[:first])

    def __str__(self) -> str:
        unsolved = sum(verdict is None for verdict, _ in self.outcomes)
        notes = [f"{unsolved} at the limit"] * bool(unsolved)
        notes += [f"dropped after {len(self.outcomes)}"] * (len(self.outcomes) < self.count)
        return f"{self.seconds():.3g}" + (f" ({', '.join(notes)})" if notes else "")


@cache
def network(name: str) -> Network:
    return bnnverify.load(network_path(name))


def groups(family: str) -> Iterator[Group]:
    if family in LOW_BIT:
        yield Group("TFC_1W2A", RobustnessQuery.parse({"range": (0, 1), "threads": 1} | LOW_BIT[family]), [*range(50)])
        return
    with (SHARED / "cases/solver-suite.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["family"] == family]
    for (name, region, size), same in itertools.groupby(rows, lambda row: (row["network"], row["region"], row["size"])):
        options: dict[str, object] = {"range": (0, 255), "levels": 256} if name == "sakai" else {"range": (0, 1)}
        options |= {"ties": "violate", "threads": 1}
        query: Query
        if region == "free":
            query = OcclusionQuery.parse(options | {"mode": "free", "size": (size, size), "position": (10, 10)})
        else:
            query = RobustnessQuery.parse(options | {"norm": region, "radius": size})
        yield Group(name, query, [int(row["image"]) for row in same])


def ours(engine: Callable[[Problem, Limits], Answer], problem: Problem, limit: float) -> Outcome:
    """Unlike the peers' times, this includes the set-up."""
    limits = Limits.start(Options(timeout=limit))
    clocks = time.process_time(), time.perf_counter()
    answer = engine(problem, limits)
    in_child = answer.engine in ("cnf", "cpsat")
    seconds = time.perf_counter() - clocks[1] if in_child else time.process_time() - clocks[0]
    return (not answer.refuted, seconds) if answer.decided else (None, limit)


def unbuilt(engine: Callable[[Problem, Limits], Answer], problem: Problem, limit: float) -> Outcome:
    """`ours`, from the bounds alone."""
    fresh = Undecoded(problem.network, problem.region, problem.goal)
    assert not fresh.settled
    return ours(engine, fresh, limit)


def measure(solvers: dict[str, Solver], problems: list[Problem], limit: float) -> tuple[dict[str, Run], Run]:
    """Each solver's run, and the best of those that went through all problems."""
    runs: dict[str, Run] = {}
    best = None
    for name, solve in solvers.items():
        run = runs[name] = Run(len(problems), [])
        for done, problem in enumerate(problems, 1):
            run.outcomes.append(solve(problem, limit))
            if best and run.seconds() > min(best.seconds(), BEHIND * best.seconds(done) + 2 * limit):
                break
        else:
            best = run
    assert best
    return runs, best


def peers(group: Group, problems: list[Problem], program: Path | None) -> dict[str, Solver]:
    """Those that are installed, and brute force only where it could finish."""
    found: dict[str, Solver] = {}
    if group.network in ("sakai", "TFC_1W2A") and all(points(problem) <= ENUMERABLE for problem in problems):
        found["onnxruntime"] = partial(solver_peers.brute_force, network_path(group.network))
    if program:
        found["MiniSatCS"] = partial(solver_peers.minisatcs, program)
    for name in solver_peers.LOADERS:
        if name != "Exact" or importlib.util.find_spec("exact"):
            found[name] = partial(solver_peers.in_child, name)
    return found


def whole_seconds(chosen: list[Group]) -> float:
    """From images to replayed results."""
    start = time.process_time()
    for group in chosen:
        list(group.task(group.images).results())
    return time.process_time() - start


def compare(chosen: list[Group], arguments: argparse.Namespace) -> tuple[list[object], list[object]]:
    """A row against the peers, and one against our single engines."""
    whole_seconds(chosen)  # Loads the kernels.
    whole, count = whole_seconds(chosen), sum(len(group.images) for group in chosen)
    asked = (group.task([image]).problem() for group in chosen for image in group.images)
    undecoded = (Undecoded(problem.network, problem.region, problem.goal) for problem in asked)
    problems: list[Problem] = [problem for problem in undecoded if not problem.settled and problem.residual]
    with one_thread():
        for engine in SINGLES.values():  # Loads kernels and starts child processes.
            ours(engine, problems[0], 0.5)
        auto = measure({"auto": partial(ours, decide)}, problems, arguments.limit)[1]
        auto_unbuilt = measure({"auto": partial(unbuilt, decide)}, problems, arguments.limit)[1]
        solvers: dict[str, Solver] = {name: partial(unbuilt, engine) for name, engine in SINGLES.items()}
        if any(points(problem) > ENUMERABLE for problem in problems):
            del solvers["enumeration"]
        if not all(verdict for verdict, _ in auto.outcomes):  # It would wait out the limit on each robust query.
            del solvers["falsifier"]
        singles, best_single = measure(solvers, problems, arguments.limit)
    others, best_peer = measure(peers(chosen[0], problems, arguments.minisatcs), problems, arguments.limit)
    for name, run in (singles | others).items():
        if any(
            {mine[0], theirs[0]} == {True, False} for mine, theirs in zip(auto.outcomes, run.outcomes, strict=False)
        ):
            raise SystemExit(f"{name} contradicts auto")
    against_peers = [*(others.get(name, "-") for name in PEERS), best_peer.seconds() / auto.seconds()]
    against_ours = [*(singles.get(name, "-") for name in SINGLES), auto_unbuilt.seconds() / best_single.seconds()]
    return [count, len(problems), count / whole, auto, *against_peers], [auto_unbuilt, *against_ours]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minisatcs", type=Path, help="its program; without this it is skipped")
    parser.add_argument("--others", type=int, default=4, help="how many other images; the full run takes 100")
    parser.add_argument("--limit", type=float, default=1, help="seconds a query; the full run takes 10")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    arguments = parser.parse_args()
    engine_rows = []

    def peer_rows() -> Iterator[list[object]]:
        other_images = list(range(FIRST_OTHER, FIRST_OTHER + arguments.others))
        for family in arguments.families:
            sets = {"suite": list(groups(family))}
            if other_images:
                sets["others"] = [group._replace(images=other_images) for group in sets["suite"]]
            for name, chosen in sets.items():
                against_peers, against_ours = compare(chosen, arguments)
                engine_rows.append([family, name, *against_ours])
                yield [family, name, *against_peers]

    print(f"Total seconds on the queries that the bounds leave open, with a limit of {arguments.limit:g} s each.\n")
    counts = ["Family", "Images", "Queries", "Open", "Queries a second, end to end"]
    print_table([*counts, "auto", *PEERS, "Best peer / auto"], peer_rows())
    print()
    print_table(["Family", "Images", "auto", *SINGLES, "auto / best engine"], engine_rows)


if __name__ == "__main__":
    main()
