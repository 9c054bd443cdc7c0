"""ONNX graphs built a node at a time, and their comparison with onnxruntime."""

import itertools

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from bnnverify.formats.networks import parse_network
from bnnverify.model.evaluate import evaluate_batch
from bnnverify.model.rationals import Rationals

QONNX = "qonnx.custom_op.general"


class Graph:
    """`graph.Add(x, 1.0)` adds a node and gives its output's name. Floats become float32 initializers."""

    def __init__(self, shape, batch="N", opset=17, element=TensorProto.FLOAT):
        self.shape, self.opset = tuple(shape), opset
        self.input = helper.make_tensor_value_info("x", element, [batch, *shape] if batch else shape)
        self.nodes, self.constants = [], []

    def constant(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            name = f"{operator.lower()}{len(self.nodes)}"
            names = [name + "'" * index for index in range(outputs)]
            self.nodes.append(helper.make_node(operator, list(map(self.constant, inputs)), names, name, **attributes))
            return names[-1]

        return add

    def bipolar(self, x):
        return self.Where(self.GreaterOrEqual(x, 0.0), 1.0, -1.0)

    def model(self, *outputs):
        infos = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "graph", [self.input], infos, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def data(self, *outputs):
        return self.model(*outputs).SerializeToString()

    def network(self, *outputs):
        return parse_network(self.data(*outputs))


def signs(*shape, seed=0):
    return np.random.default_rng(seed).choice([-1.0, 1.0], shape)


def corners(size):
    return np.array(list(itertools.product([-1.0, 1.0], repeat=size)))


def session(data, optimized=False):
    """onnxruntime's optimiser would fold batch norms into weights, and round them."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(data, options)


def run(data, inputs, optimized=False):
    """The first output in onnxruntime."""
    opened = session(data, optimized)
    return opened.run(None, {opened.get_inputs()[0].name: inputs})[0]


def outcomes(network, inputs, batch=50):
    points = inputs.reshape(len(inputs), -1)
    for start in range(0, len(points), batch):
        yield from evaluate_batch(network, Rationals.from_floats(points[start : start + batch]))


def scores(network, inputs):
    return np.array([outcome.scores() for outcome in outcomes(network, inputs)], dtype=float)


def assert_agrees(graph, output, inputs, unquantized=False):
    """Every score matches onnxruntime's, far more closely than one flipped sign would allow."""
    inputs = np.asarray(inputs, dtype=np.float32).reshape(-1, *graph.shape)
    network = parse_network(graph.data(output), unquantized=unquantized)
    expected = run(graph.data(output), inputs).reshape(len(inputs), -1)
    np.testing.assert_allclose(scores(network, inputs), expected, rtol=1e-5, atol=1e-4)
    return network
