"""A circuit as a CP-SAT model. Integer inputs stay integers, and a gate is two enforced linear constraints."""

import itertools

import numpy as np

# The module behind `cp_model`, which would import pandas and take ten times as long to load.
from ortools.sat.python.cp_model_helper import CpModelProto

from bnnverify.encoders.boolean import without_bands, without_budget
from bnnverify.encoders.circuit import Circuit
from bnnverify.encoders.constraints import TRUE, constraints


def cpsat_model(circuit: Circuit) -> CpModelProto:
    """A model whose first variables are the circuit's inputs, and whose solutions are those that it accepts."""
    system = constraints(without_bands(without_budget(circuit)))
    model = CpModelProto()
    for top in system.top.tolist():
        model.variables.add().domain.extend([0, top])

    rows = system.rows
    variables, negated = np.abs(rows.columns) - 1, rows.columns < 0
    tops = system.top[variables]
    least = -rows.fold(np.add, rows.weights * tops * negated)
    is_clause = (system.outputs == TRUE) & (system.bounds == 1) & (rows.fold(np.maximum, tops) <= 1)
    coefficients = np.where(negated, -rows.weights, rows.weights)
    references = np.where(negated, rows.columns, variables)  # CP-SAT negates variable i as -i - 1.
    table = np.stack([is_clause, system.outputs, least, least + system.bounds, least + system.totals], axis=1)
    for (start, end), row in zip(itertools.pairwise(rows.starts.tolist()), table.tolist(), strict=True):
        clause, output, low, threshold, high = row
        if clause:
            model.constraints.add().bool_or.literals.extend(references[start:end].tolist())
            continue
        sides = [([] if output == TRUE else [output - 1], threshold, max(high, threshold))]
        if output != TRUE:
            sides.append(([-output], min(low, threshold - 1), threshold - 1))
        for enforcement, *domain in sides:
            constraint = model.constraints.add()
            constraint.enforcement_literal.extend(enforcement)
            constraint.linear.vars.extend(variables[start:end].tolist())
            constraint.linear.coeffs.extend(coefficients[start:end].tolist())
            constraint.linear.domain.extend(domain)
    return model
