"""Marabou and a plain CP-SAT model on an L∞ box of a dense network. Each runs in a child that can be killed.

Both take pixels in 0..255 for a network over [0, 1], and count ties as violations. They return the verdict and the
seconds that the solver took, without the building of its model.
"""

import time

import numpy as np

from bnnverify.model.chain import Layer, layers_of
from bnnverify.model.network import Network
from bnnverify.model.rationals import Array

Verdict = tuple[str, float]


def _affine(layer: Layer) -> tuple[Array, Array]:
    outputs = layer.linear.outputs
    return layer.linear.weights * layer.scale.reshape(-1, 1), np.broadcast_to(layer.shift, outputs)


def _thresholded(layer: Layer) -> tuple[Array, Array]:
    """±1 weights, and the sum from which each neuron fires."""
    weights, shifts = _affine(layer)
    return np.sign(weights).astype(np.int64), -shifts / np.abs(weights).max(axis=1)


def marabou(network: Network, low: Array, high: Array, label: int) -> Verdict:
    """Pixels in 0..255, the rivals as one disjunction, and eager splitting: the fastest of the forms tried."""
    from maraboupy import MarabouCore

    def equation(kind: object, terms: list[tuple[float, int]], scalar: float) -> object:
        made = MarabouCore.Equation(kind)
        for weight, variable in terms:
            made.addAddend(weight, variable)
        made.setScalar(scalar)
        return made

    layers = layers_of(network) or ()
    query, given = MarabouCore.InputQuery(), range(len(low))
    rivals = [other for other in range(network.scores) if other != label]
    query.setNumberOfVariables(len(low) + sum(2 * layer.outputs for layer in layers[:-1]) + len(rivals))
    for variable in given:
        query.markInputVariable(variable, variable)
        query.setLowerBound(variable, low[variable])
        query.setUpperBound(variable, high[variable])
    for index, layer in enumerate(layers):
        if last := index == len(layers) - 1:
            weights, shifts = (part[rivals] - part[label] for part in _affine(layer))
        else:
            weights, thresholds = _thresholded(layer)
            shifts = -thresholds * (1 if index else 255)
        sums = range(given.stop, given.stop + len(weights))
        for row, shift, variable in zip(weights.tolist(), shifts.tolist(), sums, strict=True):
            terms = [*zip(row, given, strict=True), (-1, variable)]
            query.addEquation(equation(MarabouCore.Equation.EQ, terms, -shift))
        given = range(sums.stop, sums.stop + len(weights))
        for before, after in () if last else zip(sums, given, strict=True):
            MarabouCore.addSignConstraint(query, before, after)
    for index, variable in enumerate(sums):
        query.markOutputVariable(variable, index)
    MarabouCore.addDisjunctionConstraint(query, [[equation(MarabouCore.Equation.GE, [(1, lead)], 0)] for lead in sums])
    options = MarabouCore.Options()
    options._verbosity, options._splitThreshold, options._splittingStrategy = 0, 1, "earliest-relu"
    start = time.perf_counter()
    status = MarabouCore.solve(query, options, "")[0]
    return {"unsat": "robust", "sat": "non_robust"}.get(status, "unknown"), time.perf_counter() - start


def plain_cpsat(network: Network, low: Array, high: Array, label: int) -> Verdict:
    """An integer per pixel of 0..255, two enforced constraints per neuron, and scores rounded to 20 bits."""
    from ortools.sat.python import cp_model

    model, layers = cp_model.CpModel(), layers_of(network) or ()
    given = [model.new_int_var(a, b, "") for a, b in zip(low.tolist(), high.tolist(), strict=True)]
    for index, layer in enumerate(layers[:-1]):
        weights, thresholds = _thresholded(layer)
        cuts = np.ceil((thresholds + weights.sum(axis=1)) / 2 if index else 255 * thresholds)
        bits = [model.new_bool_var("") for _ in cuts]
        for row, cut, bit in zip(weights.tolist(), cuts.astype(int).tolist(), bits, strict=True):
            total = cp_model.LinearExpr.weighted_sum(given, row)
            model.add(total >= cut).only_enforce_if(bit)
            model.add(total < cut).only_enforce_if(~bit)
        given = bits
    weights, shifts = (np.rint(part * 2**20).astype(np.int64) for part in _affine(layers[-1]))
    wins = {other: model.new_bool_var("") for other in range(network.scores) if other != label}
    for other, win in wins.items():
        row = weights[other] - weights[label]
        lead = cp_model.LinearExpr.weighted_sum(given, (2 * row).tolist())
        model.add(lead >= int(row.sum() + shifts[label] - shifts[other])).only_enforce_if(win)
    model.add_bool_or(wins.values())
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    status = solver.solve(model)
    verdicts = {cp_model.INFEASIBLE: "robust", cp_model.OPTIMAL: "non_robust"}
    return verdicts.get(status, "unknown"), solver.wall_time
