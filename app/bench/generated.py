"""A small suite of classic formula families, made with CNFgen. Each answer is a theorem or is planted."""

import random
from collections.abc import Iterator
from pathlib import Path

import cnfgen
import networkx

from bnnverify.app.bench.records import Instance
from bnnverify.model.results import Verdict


def generated_suite(folder: Path) -> list[Instance]:
    """Write the formulas into the folder. They are the same each time."""
    instances = []
    for name, formula, satisfiable in _formulas():
        path = folder / f"{name}.cnf"
        path.write_text(formula.to_dimacs(), encoding="utf-8")
        instances.append(Instance(path.name, "sat", path, {}, Verdict.SAT if satisfiable else Verdict.UNSAT))
    return instances


def _formulas() -> Iterator[tuple[str, cnfgen.CNF, bool]]:
    for holes in (6, 7, 8):
        for pigeons in (holes, holes + 1):
            yield f"pigeons-{pigeons}-{holes}", cnfgen.PigeonholePrinciple(pigeons, holes), pigeons <= holes
    for size in (10, 20):
        yield f"ordering-{size}", cnfgen.OrderingPrinciple(size), False
    for side in (4, 5, 6):  # One odd charge on a grid.
        grid = networkx.convert_node_labels_to_integers(networkx.grid_2d_graph(side, side), first_label=1)
        yield f"tseitin-{side}x{side}", cnfgen.TseitinFormula(cnfgen.Graph.from_networkx(grid)), False
    for size in (34, 35):  # The van der Waerden number W(4, 4) is 35.
        yield f"waerden-{size}", cnfgen.VanDerWaerden(size, 4, 4), size < 35
    for size in (150, 200, 250):
        signs = random.Random(size).choices((-1, 1), k=size)
        model = [sign * variable for variable, sign in enumerate(signs, 1)]
        yield f"planted-{size}", cnfgen.RandomKCNF(3, size, size * 17 // 4, size, [model]), True
