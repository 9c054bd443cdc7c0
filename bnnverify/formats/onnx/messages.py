"""ONNX's protocol-buffer messages as plain values."""

from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from bnnverify.formats.files import decoding
from bnnverify.formats.onnx.external import Beside, stored_bytes
from bnnverify.formats.tracing.signal import check_size
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.rationals import Array

_NUMBERS = (
    "FLOAT",
    "FLOAT16",
    "DOUBLE",
    "BOOL",
    *(f"{u}INT{bits}" for u in ("", "U") for bits in (2, 4, 8, 16, 32, 64)),
)
TYPES = {name: np.dtype(helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(name))) for name in _NUMBERS}


def parse_model(data: bytes) -> onnx.ModelProto:
    """No other file is opened."""
    with decoding("ONNX file"):
        model = onnx.load_model_from_string(data)
    if not (model.graph.node and model.graph.output and model.opset_import):
        raise InputError("the ONNX file is damaged or truncated: it lacks nodes, outputs or an operator set")
    return model


def element_type(code: int) -> np.dtype:
    """The NumPy type for a TensorProto.DataType."""
    name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else str(code)
    if name not in TYPES:
        raise UnsupportedError(f"the type {name} is not supported")
    return TYPES[name]


def tensor(message: TensorProto, beside: Beside | None) -> Array:
    """The values of a tensor. The library would open any file that it names, so it is given the bytes instead."""
    dtype = element_type(message.data_type)
    check_size(list(message.dims))
    if min(message.dims, default=0) < 0:
        raise InputError(f"it has the shape {list(message.dims)}")
    if message.data_location or message.external_data:
        content = stored_bytes({entry.key: entry.value for entry in message.external_data}, beside)
        message = TensorProto(dims=message.dims, data_type=message.data_type, raw_data=content)
    with decoding("tensor"):
        return numpy_helper.to_array(message).astype(dtype, copy=False)


def attribute(message: AttributeProto, beside: Beside | None) -> Any:
    """The value of an attribute."""
    if message.type == message.TENSOR:
        return tensor(message.t, beside)
    if message.ref_attr_name or message.type not in (
        message.FLOAT,
        message.INT,
        message.STRING,
        message.FLOATS,
        message.INTS,
    ):
        raise UnsupportedError(f"its attribute {message.name!r:.60} is of a kind that is not supported")
    value = helper.get_attribute_value(message)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
