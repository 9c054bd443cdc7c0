"""`reduce`: from a formula to its network."""

from pathlib import Path
from typing import Annotated

import typer

from bnnverify.api.sources import save
from bnnverify.encoders.reduction import network_from_cnf
from bnnverify.formats.files import located, read_bytes
from bnnverify.formats.formulas import parse_formula
from bnnverify.model.errors import InputError


def reduce(
    formula: Annotated[Path, typer.Argument(metavar="FORMULA.cnf", help="A DIMACS or OPB file; may be compressed.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="NETWORK.json", help="Where to write.")],
) -> None:
    """Write the network that gives class +1 to exactly the models of a formula."""
    data = read_bytes(formula)
    if output.resolve() == formula.resolve():
        raise InputError(f"output: {output} is also the input")
    with located(formula):
        network = network_from_cnf(parse_formula(data))
    save(network, output)
    print(f"wrote {output}: {network.inputs} inputs, {network.nodes[1].size} hidden neurons, one score")
