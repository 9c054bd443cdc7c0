"""ONNX's protocol-buffer messages as plain values."""

import importlib.util
import math
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from bnnverify.formats.files import decoding
from bnnverify.formats.tracing.signal import check_size
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.rationals import Array

# TensorProto.DataType: the NumPy type, and the field that holds the values if raw_data does not.
_TYPES = {
    1: ("float32", "float_data"),
    2: ("uint8", "int32_data"),
    3: ("int8", "int32_data"),
    4: ("uint16", "int32_data"),
    5: ("int16", "int32_data"),
    6: ("int32", "int32_data"),
    7: ("int64", "int64_data"),
    9: ("bool", "int32_data"),
    10: ("float16", "int32_data"),
    11: ("float64", "double_data"),
    12: ("uint32", "uint64_data"),
    13: ("uint64", "uint64_data"),
}


@cache
def _schema() -> ModuleType:
    """The onnx package's generated message classes alone. Importing the package takes over half a second."""
    package = importlib.util.find_spec("onnx")
    if not (package and package.origin):
        raise ModuleNotFoundError("No module named 'onnx'")
    spec = importlib.util.spec_from_file_location("onnx.onnx_ml_pb2", Path(package.origin).with_name("onnx_ml_pb2.py"))
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def parse_model(data: bytes) -> Any:
    """A ModelProto. No other file is opened."""
    model_type = _schema().ModelProto
    with decoding("ONNX file"):
        model = model_type.FromString(data)
    if not (model.graph.node and model.graph.output and model.opset_import):
        raise InputError("the ONNX file is damaged or truncated: it lacks nodes, outputs or an operator set")
    return model


def element_type(code: int) -> np.dtype:
    """The NumPy type for a TensorProto.DataType."""
    if code not in _TYPES:
        names = _schema().TensorProto.DataType
        raise UnsupportedError(f"the type {names.Name(code) if code in names.values() else code} is not supported")
    return np.dtype(_TYPES[code][0])


def tensor(message: Any) -> Array:
    """The values of a TensorProto."""
    if message.data_location or message.external_data:
        raise UnsupportedError(
            "its values are in another file (external data), which is never read; save the model as one file"
        )
    dtype, shape = element_type(message.data_type), tuple(message.dims)
    check_size(shape)
    with decoding("tensor"):
        if message.HasField("raw_data"):
            values = np.frombuffer(message.raw_data, dtype.newbyteorder("<"))
        else:
            values = np.array(getattr(message, _TYPES[message.data_type][1]))
            values = values.astype(np.uint16).view(dtype) if dtype == np.float16 else values
    if min(shape, default=0) < 0 or values.size != math.prod(shape):
        raise InputError(f"it has {values.size} values for the shape {list(shape)}")
    return values.astype(dtype, copy=False).reshape(shape)


def attribute(message: Any) -> Any:
    """The value of an AttributeProto."""
    match message.type:
        case message.FLOAT:
            return message.f
        case message.INT:
            return message.i
        case message.STRING:
            return message.s.decode(errors="replace")
        case message.TENSOR:
            return tensor(message.t)
        case message.FLOATS:
            return list(message.floats)
        case message.INTS:
            return list(message.ints)
    raise UnsupportedError(f"its attribute {message.name!r:.60} is of a kind that is not supported")
