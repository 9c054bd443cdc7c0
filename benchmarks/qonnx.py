"""QONNX files in standard operators with a free batch size, which is how onnxruntime runs them fastest."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def standard_onnx(data: bytes) -> bytes:
    """Write out each `Quant` of several bits, and the signs of weights. A file without one stays as it is."""
    model = onnx.load_from_string(data)
    graph = model.graph
    if all(node.op_type != "Quant" for node in graph.node):
        return data
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        if node.op_type == "Reshape":
            constants[f"{node.output[0]}/shape"] = np.array([0, -1])
            node.input[1] = f"{node.output[0]}/shape"
        if node.op_type == "BipolarQuant":
            constants[node.output[0]] = (
                np.where(constants[node.input[0]] < 0, -1, 1).astype(np.float32) * constants[node.input[1]]
            )
        else:
            nodes += _written_out(node, constants) if node.op_type == "Quant" else [node]
    needed = {graph.output[0].name}
    for node in reversed(nodes):
        needed.update(node.input if needed.intersection(node.output) else ())
    nodes = [node for node in nodes if needed.intersection(node.output)]
    ends = (
        [helper.make_tensor_value_info(part[0].name, onnx.TensorProto.FLOAT, None)]
        for part in (graph.input, graph.output)
    )
    tensors = [numpy_helper.from_array(values, name) for name, values in constants.items() if name in needed]
    standard = helper.make_graph(nodes, graph.name, next(ends), next(ends), tensors)
    return helper.make_model(standard, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def _written_out(node: onnx.NodeProto, constants: dict[str, np.ndarray]) -> list[onnx.NodeProto]:
    (value, scale, zero, bits), name = node.input, node.output[0]
    settings = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    count, narrow = 2 ** int(constants[bits].item()), settings["narrow"]
    assert count > 2 and not constants[zero].any() and settings.get("rounding_mode", b"ROUND") == b"ROUND"
    low, high = (narrow - count // 2, count // 2 - 1) if settings["signed"] else (0, count - 1 - narrow)
    constants[f"{name}/low"], constants[f"{name}/high"] = (np.array(end, dtype=np.float32) for end in (low, high))
    return [
        helper.make_node("Div", [value, scale], [f"{name}/scaled"]),
        helper.make_node("Clip", [f"{name}/scaled", f"{name}/low", f"{name}/high"], [f"{name}/clipped"]),
        helper.make_node("Round", [f"{name}/clipped"], [f"{name}/level"]),
        helper.make_node("Mul", [f"{name}/level", scale], [name]),
    ]
