"""`supports`, by which the VNN-LIB standard lets other tools ask what a solver can do."""

from typing import Annotated

import typer

from bnnverify.formats.onnx.operators import OPERATORS, OPSETS
from bnnverify.formats.vnnlib.declarations import ELEMENT_TYPES
from bnnverify.model.errors import InputError

_ANSWERS = {
    "--onnx-opset-versions": [str(version) for version in OPSETS],
    "--onnx-element-types": list(ELEMENT_TYPES),
    "--onnx-operators": sorted(OPERATORS),
    "--vnnlib-versions": ["1.0", "2.0"],
    "--hidden-node-theories": ["NH"],
    "--multiple-input-output-theories": ["SIO"],
    "--multiple-network-theories": ["SNET", "MENET"],
    "--multiple-node-comparison-theories": ["SNC"],
    "--arithmetic-complexity-theories": ["BND", "OUTC"],  # LIN would also promise inputs compared with outputs.
    "--optimised-disjunctive-reasoning": ["true"],
    "--serialise-assignments": ["false"],
}


def supports(capability: Annotated[str, typer.Argument(help=", ".join(_ANSWERS))]) -> None:
    """Answer one of the VNN-LIB standard's questions about a solver."""
    if capability not in _ANSWERS:
        raise InputError(f"capability: {capability} is not one of {', '.join(_ANSWERS)}")
    print("\n".join(_ANSWERS[capability]))
