"""Formulas of known answer and chosen difficulty."""

import itertools

import numpy as np

from bnnverify.encoders.export import dimacs_lines, write_lines
from bnnverify.model.cnf import Cnf


def pigeons(count, holes):
    """Satisfiable if the pigeons fit."""
    places = [[pigeon * holes + hole + 1 for hole in range(holes)] for pigeon in range(count)]
    apart = [[-a, -b] for column in zip(*places, strict=True) for a, b in itertools.combinations(column, 2)]
    return Cnf.of(places + apart)


def random_clauses(variables):
    """3-SAT well past the threshold. With 600 variables no solver ends in a test's time."""
    rng = np.random.default_rng(variables)
    shape = (variables * 9 // 2, 3)
    return Cnf.of((rng.integers(1, variables + 1, shape) * rng.choice([-1, 1], shape)).tolist(), variables)


def saved(cnf, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_lines(path, dimacs_lines(cnf))
    return path
