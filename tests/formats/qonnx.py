"""Run a QONNX file without the tracer: its own operators in NumPy, and each standard one in onnxruntime."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.formats.graphs import session


def quant(x, scale, zero, bits, signed, narrow, rounding_mode=b"ROUND"):
    assert rounding_mode == b"ROUND"
    scaled, zero, bits = x / scale + np.float32(zero), np.float32(zero), int(bits.item())
    low, high = (narrow - 2 ** (bits - 1), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1 - narrow)
    return (np.where(scaled >= 0, 1, -1) if signed and bits == 1 else np.rint(scaled.clip(low, high)) - zero) * scale


def multi_threshold(x, thresholds, out_dtype, out_scale=1.0, out_bias=0.0):
    assert x.ndim == 2
    return (x[:, :, None] >= thresholds).sum(axis=2) * out_scale + out_bias


OWN = {
    "BipolarQuant": lambda x, scale: np.where(x >= 0, 1, -1) * scale,
    "MultiThreshold": multi_threshold,
    "Quant": quant,
    "XnorPopcountMatMul": lambda x, weights: (x[:, :, None] == weights).sum(axis=1),
}


def run_qonnx(path, given):
    model = onnx.load(path)
    values = {model.graph.input[0].name: given}
    values |= {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for node in model.graph.node:
        inputs = {name: values[name] for name in node.input}
        if node.op_type in OWN:
            attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
            results = [np.float32(OWN[node.op_type](*map(inputs.get, node.input), **attributes))]
        else:
            types = {name: helper.np_dtype_to_tensor_dtype(value.dtype) for name, value in inputs.items()}
            ends = [helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()]
            graph = helper.make_graph([node], "node", ends, [*map(helper.make_empty_tensor_value_info, node.output)])
            alone = helper.make_model(graph, opset_imports=model.opset_import, ir_version=10)
            results = session(alone.SerializeToString()).run(None, inputs)
        values |= zip(node.output, results, strict=True)
    return values[model.graph.output[0].name]
