"""Check a node against its operator's definition, so that no attribute, input or type goes unnoticed."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, NodeProto, defs

from bnnverify.formats.onnx.messages import TYPES
from bnnverify.model.errors import InputError, UnsupportedError

_INT, _INTS, _FLOAT, _TEXT = AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.STRING


class Signature(NamedTuple):
    """`types` has, per input, the name of its type variable and the types allowed. The last one may repeat."""

    inputs: range
    attributes: dict[str, int]
    required: Sequence[str] = ()
    outputs: int = 1
    types: Sequence[tuple[str, set[np.dtype]]] = ()


_QUANT = Signature(range(4, 5), {"signed": _INT, "narrow": _INT, "rounding_mode": _TEXT})
_WINDOW = dict.fromkeys(("stride", "kernel_size", "pad_amount", "dilations"), _INTS)
_POOL = dict.fromkeys(("kernel_shape", "pads", "strides", "dilations"), _INTS)
QONNX = {
    "BipolarQuant": Signature(range(2, 3), {}),
    "DebugMarker": Signature(range(1, 2), {"export_debug_name": _TEXT}),
    "Im2Col": Signature(
        range(1, 2), _WINDOW | {"input_shape": _TEXT, "pad_value": _INT, "depthwise": _INT}, ("stride", "kernel_size")
    ),
    "IntQuant": _QUANT,
    "MaxPoolNHWC": Signature(range(1, 2), _POOL | {"ceil_mode": _INT, "auto_pad": _TEXT}, ("kernel_shape",)),
    "MultiThreshold": Signature(
        range(2, 3), {"out_dtype": _TEXT, "out_scale": _FLOAT, "out_bias": _FLOAT, "data_layout": _TEXT}
    ),
    "Quant": _QUANT,
    "XnorPopcountMatMul": Signature(range(2, 3), {}),
}


@cache
def standard(operator: str, opset: int) -> Signature:
    """The signature that the onnx package has for an operator."""
    if not defs.has(operator, opset):
        raise UnsupportedError(f"this operator is not in the file's operator set, which is {opset}")
    schema: Any = defs.get_schema(operator, opset)  # Its stubs lack the members of its enumerations.
    types = [
        (given.type_str, {dtype for name, dtype in TYPES.items() if f"tensor({name.lower()})" in given.types})
        for given in schema.inputs
    ]
    attributes = {name: entry.type.value for name, entry in schema.attributes.items()}
    required = [name for name, entry in schema.attributes.items() if entry.required]
    return Signature(range(schema.min_input, schema.max_input + 1), attributes, required, schema.max_output, types)


def check(message: NodeProto, signature: Signature, dtypes: Iterable[np.dtype | None]) -> None:
    """`dtypes` are those of the inputs, where they are known."""
    names = [entry.name for entry in message.attribute]
    for entry in message.attribute:
        if entry.name not in signature.attributes:
            raise UnsupportedError(f"this operator has no attribute {entry.name!r:.60}")
        if entry.type != signature.attributes[entry.name] or names.count(entry.name) > 1:
            raise InputError(f"its attribute {entry.name!r} is of the wrong kind, or is given twice")
    if missing := [name for name in signature.required if name not in names]:
        raise InputError(f"its attribute {missing[0]!r} is missing")
    if len(message.input) not in signature.inputs or len(message.output) > signature.outputs:
        raise InputError(f"this operator cannot have {len(message.input)} inputs and {len(message.output)} outputs")
    bound: dict[str, np.dtype] = {}
    for position, dtype in enumerate(dtypes if signature.types else ()):
        variable, allowed = signature.types[min(position, len(signature.types) - 1)]
        if dtype is not None and (dtype not in allowed or bound.setdefault(variable, dtype) != dtype):
            other = f" together with {bound[variable]}" if dtype in allowed else ""
            raise UnsupportedError(f"it cannot take {dtype}{other}; export the network in float32")
