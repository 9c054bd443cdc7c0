"""The condition on the scores that no run may meet, as further nodes. The last has one value, which is 1 if it is met.

A formula is `{"all": […]}`, `{"any": […]}`, or an atom, which says that `Σ factor × score + constant` is at least 0.
"""

import re
from fractions import Fraction
from typing import Any

import numpy as np

from .network import Json, TappedTerm, Vertex, append, identity, naturals, staircase
from .whole import Array, Matrix, common, exact, need, room, times, whole

_BIT = {"thresholds": np.zeros((2, 1)), "strict": [[0], [1]], "values": np.array([[0.0, 1.0]] * 2)}


def number(text: Any) -> Fraction:
    need(re.fullmatch(r"-?\d{1,1300}(/\d{1,1300})?", str(text)), "a number must be whole, or a fraction")
    return Fraction(text)


def negated(formula: Json) -> Json:
    if "terms" not in formula:
        ((word, parts),) = formula.items()
        return {"any" if word == "all" else "all": list(map(negated, parts))}
    return {"terms": [(score, -factor) for score, factor in formula["terms"]], "strict": not formula["strict"]}


def leads(label: int, scores: int, strict: bool | None, first: int = 0) -> Json:
    """The label wins among so many scores from `first` on. A tie is as `strict` says, or else goes to the earlier."""
    need(label in ((-1, 1) if scores == 1 else range(scores)), "the label is not a class")
    rivals = [([(first + label, 1), (first + other, -1)], other < label) for other in range(scores) if other != label]
    rivals = rivals if scores > 1 else [([(first, label)], label < 0)]
    return {"all": [{"terms": terms, "strict": later if strict is None else strict} for terms, later in rivals]}


def _pair(atom: Json) -> list[int]:
    """The score that an atom wants higher and the one that it wants lower, if it only compares two."""
    terms = sorted(((number(factor), score) for score, factor in atom.get("terms", ())), reverse=True)
    two = len(terms) == 2 and terms[0][0] == -terms[1][0] != 0 and not number(atom.get("constant", 0))
    return [score for _, score in terms] if two and terms[0][1] != terms[1][1] else []


class GoalGraph:
    """Networks on one input, and a goal on their scores, which are numbered in turn. `ends` has their last nodes."""

    def __init__(self, networks: list[Json], float32: bool) -> None:
        self.nodes = [Vertex("input", int(naturals(networks[0]["input_shape"].prod(), 1)), {}, [])]
        self.networks, self.float32, self.ends, self.outputs = networks, float32, list[int](), list[str]()
        for network in networks:
            append(self.nodes, network)
            self.ends.append(len(self.nodes) - 1)
            output = network.get("output", "scores")
            self.outputs.append(network.get("argmax_of", "scores") if output == "argmax" else output)
        self.formula: Json | None = None
        (self.scores,) = {self.nodes[end].size for end in self.ends}

    def aim(self, formula: Json) -> None:
        """Add the goal. Node `atoms` is its comparisons, and `factors` has each one's factor for each score."""
        if formula == self.formula:
            return
        self.formula = formula
        self.nodes, self.atoms, atoms = self.nodes[: self.ends[-1] + 1], self.ends[-1] + 2, list[Json]()
        tree = self._listed({"all": [formula]}, atoms, False)
        width = self.scores * len(self.ends)
        table = np.zeros((max(len(atoms), 1), width + 1), dtype=object)
        for row, atom in zip(table, atoms, strict=False):
            row[-1] = number(atom.get("constant", 0))
            for score, factor in atom["terms"]:
                row[naturals(score, 0, width)] += number(factor)
        below = common(*(factor.denominator for factor in table.flat))
        rows, self.factors = whole(table * below // 1), abs(table[:, :-1]).astype(float)
        constants = [rows[:, -1], 0 * rows[:, -1]]  # They go with the first network.
        parts = zip(self.ends, np.split(rows[:, :-1], len(self.ends), axis=1), constants, strict=False)
        terms = [term for end, factors, own in parts for term in self._composed(end, factors, own, below)]
        strict = [bool(atom.get("strict")) for atom in atoms] or [False]
        self._add_bits(terms, np.zeros(len(rows)), strict)
        self._add_junction(*tree)

    def _listed(self, formula: Json, atoms: list[Json], leading: bool) -> Any:
        """An atom's number, or how many of some parts must hold. Float32 may tie two outputs at the ends of a file."""
        if "terms" not in formula:
            ((word, parts),) = formula.items()
            need(word in ("all", "any"), "a formula is malformed")
            pairs = {tuple(_pair(part)[:: 1 if word == "all" else -1]) for part in parts if "terms" in part}
            leading = len(pairs) == self.scores - 1 and all(pairs) and len({pair[0] for pair in pairs}) == 1
            leading = leading and len({score // self.scores for pair in pairs for score in pair}) == 1
            return len(parts) if word == "all" else 1, [self._listed(part, atoms, leading) for part in parts]
        others: list[Json] = []
        if self.float32 and (pair := _pair(formula)):
            high, low = pair
            if "sigmoid" in (output := {self.outputs[score // self.scores] for score in pair}):
                others = [{"terms": [term], "constant": -10} for term in ((high, 1), (low, -1))]
            if output - {"scores", "sigmoid"} and not leading:
                tops = np.arange(self.scores) + low // self.scores * self.scores
                others += [{"terms": [(top, 1), (low, -1)], "constant": -80} for top in tops if top not in pair]
        atoms += [formula, *others]
        room(16, len(atoms), self.scores * len(self.ends) + 1)
        return (1, list(range(len(atoms) - len(others) - 1, len(atoms)))) if others else len(atoms) - 1

    def _composed(self, end: int, factors: Array, constants: Array, below: int) -> list[TappedTerm]:
        """Differences of scores are bounded far better from the last sum's own sources."""
        node = self.nodes[end]
        if node.kind != "sum" or any(term.form == "padded" for term in node.terms):
            node = Vertex("sum", node.size, {}, [identity(end, node.size)], np.zeros(node.size))
        terms, (bias, bias_below) = [], exact(node.bias)
        constants = Matrix(factors).apply(bias).astype(object) + times(constants, bias_below)
        for term in node.terms:
            (scale, scale_below), width = exact(term.scale), self.nodes[term.source].size
            room(len(factors), width)
            rows = Matrix(times(factors, scale)).apply(term.rows(np.arange(node.size), np.arange(width), width))
            both = common(own := scale_below * term.below, bias_below)
            rows = whole(np.hstack([times(rows, both // own), times(constants[:, None], both // bias_below)]))
            taps, constants = np.append(np.arange(width), width + 2)[None, :, None], 0 * constants
            terms.append(TappedTerm(term.source, "dense", rows[None], both * below, taps))
        return terms

    def _add_bits(self, terms: list[TappedTerm], bias: Array, strict: Any) -> int:
        self.nodes.append(Vertex("sum", len(bias), {}, terms, bias))
        self.nodes.append(staircase(len(self.nodes) - 1, len(bias), _BIT | {"table": strict}))
        return len(self.nodes) - 1

    def _add_junction(self, count: int, parts: list[Any]) -> int:
        if len(parts) == 1 and isinstance(parts[0], tuple):
            return self._add_junction(*parts[0])
        terms = [identity(self._add_junction(*part), 1) for part in parts if isinstance(part, tuple)]
        taps = np.array([part for part in parts if isinstance(part, int)], dtype=np.int64)
        ones = np.ones((1, 1, len(taps)), dtype=np.int64)
        terms.append(TappedTerm(self.atoms, "sparse", ones, 1, taps[None, :, None]))
        return self._add_bits(terms, np.array([0.5 - count]), 0)
