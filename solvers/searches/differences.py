"""Where two networks give different classes: first by merging what is equal, then by samples, then by the engines.

A small change of a network shows at a small share of its inputs, but gradients say little about where. So plain
samples find most differences, if they are of many kinds.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bnnverify.encoders.grid import Grid
from bnnverify.encoders.joint import Joint, Member, joined
from bnnverify.encoders.lowering import lower
from bnnverify.encoders.merging import merged
from bnnverify.encoders.problem import Problem
from bnnverify.encoders.residual import first_steps
from bnnverify.model.bands import Sizes
from bnnverify.model.evaluate import Evaluation, Outcome
from bnnverify.model.goals import ClassGoal, Formula, Junction, shifted
from bnnverify.model.network import Arithmetic, Network
from bnnverify.model.nodes import Input, Sum
from bnnverify.model.rationals import Array, Rationals
from bnnverify.model.region import Region
from bnnverify.model.runs import Runs
from bnnverify.solvers.counting.points import Sampler, batch_of, grid_points
from bnnverify.solvers.portfolio.schedule import decide
from bnnverify.solvers.portfolio.shape import Shape
from bnnverify.solvers.runtime.limits import Answer, Limits
from bnnverify.solvers.searches.rounding import posed

MERGING, SAMPLING = "merging", "sampling"
_MOST_CLASSES = 64  # The goal compares every two.
_FIRST_BATCHES = 2
_CHECKED = 8  # Of a batch's witnesses, for one that every float32 run confirms.
_FIRST_SLICE = 0.25  # Seconds for the engines before sampling goes on.
_SAMPLING_SHARE = 0.3


def merging(problem: Problem, limits: Limits) -> Answer:
    """Put the problem's circuit in merged form, if it can be afforded. That may show that the goal cannot be met."""
    if problem.settled:
        return decide(problem, limits) if not limits.proof else Answer(MERGING)
    needs = Shape(problem).circuit
    has_circuit = not problem.variables.real or first_steps(problem.graph) is not None
    if not has_circuit or 2 * needs.bytes > limits.memory or not needs.plus(needs).in_time(limits):
        return Answer(MERGING)
    circuit = merged(problem.residual.circuit, len(problem.variables.rung_of))
    problem.residual = problem.residual._replace(circuit=circuit)
    return Answer(MERGING, refuted=not limits.proof and not circuit.rows.lengths[-1] and circuit.thresholds[-1] > 0)


def decide_merged(problem: Problem, limits: Limits) -> Answer:
    """`decide`, for a problem about several networks."""
    return answer if (answer := merging(problem, limits)).decided else decide(problem, limits)


@dataclass(eq=False)
class Pair:
    """Two networks on the inputs of `like`, which are the first one's."""

    parts: tuple[Member, Member]
    like: Network

    @cached_property
    def joint(self) -> Joint:
        return joined(self.parts, self.like)

    @cached_property
    def goal(self) -> Formula:
        """On the joint scores: the first network gives some class, and the second does not."""
        first = self.parts[0].network
        wins = [ClassGoal(label, True).formula(first.scores) for label in first.labels]
        return Junction(False, tuple(Junction(True, (win, shifted(win.negated(), first.scores))) for win in wins))

    def evaluations(self, points: Rationals) -> list[Evaluation]:
        """Of each network as it was loaded."""
        return [Evaluation(part.network, points[:, part.inputs]) for part in self.parts]

    def difference(self, region: Region, limits: Limits) -> Answer:
        """A point at which the classes differ in exact arithmetic, or a proof in the options' that there is none."""
        answer = self._search(region, limits, False)
        if not answer.refuted or limits.options.arithmetic != "float32":
            return answer
        answer = self._search(region, limits.named("float32"), True)
        return answer if answer.point is None else Answer(answer.engine, reason="rounding", borderline=answer.point)

    def _search(self, region: Region, limits: Limits, float32: bool) -> Answer:
        """With `float32`, a point is one at which runs may differ."""
        arithmetic: Arithmetic = "float32" if float32 else "exact"
        samples = self._samples(region, limits, float32)
        if self.parts[0].network.scores > _MOST_CLASSES:
            if not float32 and _repeats_itself(self.joint.network):
                return Answer(MERGING, refuted=True)
            return _first(samples) or Answer(SAMPLING, reason="incomplete")
        if float32 and (found := _first(itertools.islice(samples, _FIRST_BATCHES))):
            return found
        network = joined(self.parts, self.like, Sizes.of_region(region)).network if float32 else self.joint.network
        head = _head_alone(network)
        if head and (problem := posed(*head, self.goal, arithmetic)) and (answer := merging(problem, limits)).refuted:
            return answer._replace(engine=MERGING)
        if found := _first(itertools.islice(samples, _FIRST_BATCHES)):
            return found
        if (problem := posed(network, region, self.goal, arithmetic)) is None:
            return Answer("bounds", Problem(network, region, self.goal).any_point())
        if (answer := merging(problem, limits)).decided:
            return answer
        if not limits.proof and (answer := decide(problem, limits.within(_FIRST_SLICE))).decided:
            return answer
        sampling = limits.within(_SAMPLING_SHARE * limits.remaining() * (not limits.proof))
        return _first(itertools.takewhile(lambda _: not sampling.expired(), samples)) or decide(problem, limits)

    def _samples(self, region: Region, limits: Limits, float32: bool) -> Iterator[Answer | None]:
        """For each batch, a point of it at which the classes differ, or with `float32` may."""
        for points in _batches(Grid(self.like, region), batch_of(self.joint.network), limits):
            evaluations = self.evaluations(points)
            if float32:
                runs = list(map(Runs, evaluations))
                found = [at for at in range(len(points)) if not all(one.agree(at) for one in runs)]
            else:
                classes = [_classes(evaluation) for evaluation in evaluations]
                found = np.flatnonzero(classes[0] != classes[1]).tolist()
                runs = list(map(Runs, evaluations)) if found[1:] else []
                found = sorted(found[:_CHECKED], key=lambda at: not all(one.agree(at) for one in runs))
            inside = (points[at] for at in found if region.contains(points[at]))
            yield next((Answer(SAMPLING, point) for point in inside), None)


def _first(answers: Iterator[Answer | None]) -> Answer | None:
    return next(filter(None, answers), None)


def _classes(evaluation: Evaluation) -> Array:
    return np.array([Outcome(evaluation, at).label for at in range(len(evaluation.points))])


def _batches(grid: Grid, size: int, limits: Limits) -> Iterator[Rationals]:
    """Uniform samples, and in a box also corners that lean low or high in every degree."""
    rng, sampler, variables = np.random.default_rng(limits.options.seed), Sampler(grid), grid.variables
    if variables.real and variables.budget and variables.budget.power:
        return
    for number in itertools.takewhile(lambda _: not limits.expired(), itertools.count()):
        if variables.budget or number % 4 == 1:
            points = sampler.draw(rng, size)
        else:
            highs = rng.random((size, len(variables.top)), dtype=np.float32) < rng.random((size, 1))
            points = grid_points(grid, highs * variables.top)
        if len(points):
            yield points


def _head_alone(network: Network) -> tuple[Network, Region] | None:
    """The last sum on any levels that it could read. If both networks read the same, that settles most pairs."""
    last, codings = network.nodes[-1], lower(network).codings
    if not (isinstance(last, Sum) and len(last.terms) == 1 and (coding := codings.get(last.terms[0].source))):
        return None
    size, ends = last.terms[0].linear.inputs, sorted([coding.base, coding.base + coding.gain * coding.top])
    nodes = Input(size), replace(last, terms=(replace(last.terms[0], source=0),))
    each = np.zeros(size, dtype=np.int64)
    box = Region.box(*(Rationals.from_fractions([value])[each] for value in (*ends, abs(coding.gain))))
    return Network((size,), nodes, output=network.output), box


def _repeats_itself(network: Network) -> bool:
    """Whether the second half of the scores is the first, term by term."""
    last, half = network.nodes[-1], network.scores // 2
    if not (isinstance(last, Sum) and len(last.terms) == 1):
        return False
    (term,) = last.terms
    halves = [
        (*term.linear.rows(rows), term.scale[rows], last.shift[rows]) for rows in np.arange(2 * half).reshape(2, -1)
    ]
    return all(map(np.array_equal, *halves))
