"""No run of a file, in onnxruntime or in a hostile order, contradicts a proof or a marked witness."""

import itertools
from collections import Counter
from fractions import Fraction

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import bnnverify
from bnnverify.formats.networks import parse_network
from bnnverify.model import ends, rounding
from tests import generate
from tests.float32 import simulate

F = np.float32
INPUTS = 4


class File:
    """A small ONNX file that is built to tie."""

    def __init__(self, rng):
        self.rng, self.nodes, self.constants, self.layers = rng, [], [], []
        value, size, self.end = "x", INPUTS, generate.pick(rng, [None, None, "Softmax", "Sigmoid"])
        widths = [int(rng.integers(2, 9)) for _ in range(generate.pick(rng, [1, 1, 2]))]
        for index, width in enumerate([*widths, 3]):
            last = index == len(widths)
            alpha = generate.pick(rng, [0.1, 0.1, 1, rng.random(), rng.random(width)])
            if last and self.end and rng.random() < 0.6:
                alpha = rng.uniform(20, 120, width)
            weights = (rng.choice([-1, 1], (size, width)) * alpha).astype(F)
            value, size = self.add("MatMul", value, weights), width
            gamma = None
            if rng.random() < 0.4:
                gamma, zero = np.full(width, rng.normal(), F), np.zeros(width, F)
                value = self.add("BatchNormalization", value, gamma, zero, zero, zero + 3)
                gamma = gamma / np.sqrt(F(3) + F(1e-5))
            self.layers.append((weights, gamma))
            if not last:
                value = self.add("Where", self.add("GreaterOrEqual", value, F(0)), F(1), F(-1))
        value = self.add(self.end, value) if self.end else value
        given = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", INPUTS])
        result = helper.make_tensor_value_info(value, TensorProto.FLOAT, ["N", 3])
        graph = helper.make_graph(self.nodes, "ties", [given], [result], self.constants)
        data = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()
        self.network, self.sessions = parse_network(data), []
        for level in ("ORT_DISABLE_ALL", "ORT_ENABLE_ALL"):
            options = onnxruntime.SessionOptions()
            options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
            options.intra_op_num_threads = 1
            self.sessions.append(onnxruntime.InferenceSession(data, options))

    def add(self, operator, *inputs):
        names = []
        for value in inputs:
            names.append(value if isinstance(value, str) else f"c{len(self.constants)}")
            if not isinstance(value, str):
                self.constants.append(numpy_helper.from_array(np.asarray(value), names[-1]))
        self.nodes.append(helper.make_node(operator, names, [f"v{len(self.nodes)}"]))
        return self.nodes[-1].output[0]

    def _in_order(self, values, order, folded):
        for index, (weights, gamma) in enumerate(self.layers):
            values = np.where(values >= 0, F(1), F(-1)) if index else values
            terms = values[:, None, :] * (weights * gamma if folded and gamma is not None else weights).T
            values = simulate.add_up(terms, order, self.rng)
            values = values if folded or gamma is None else values * gamma
        with np.errstate(over="ignore"):
            powers = np.exp(values - values.max(axis=1, keepdims=True))
            softmax, sigmoid = powers / powers.sum(axis=1, keepdims=True), 1 / (1 + np.exp(-values))
        return {None: values, "Softmax": softmax, "Sigmoid": sigmoid}[self.end]

    def outputs(self, points):
        """[runs, points, 3]."""
        points = np.array(points, dtype=F).reshape(-1, INPUTS)
        runs = [session.run(None, {"x": points})[0] for session in self.sessions]
        return np.array(runs + [self._in_order(points, *way) for way in itertools.product(simulate.ORDERS, (0, 1))])


def contradictions(seed, seen):
    """What the runs contradict of each query's answer on one file."""
    rng = np.random.default_rng(seed)
    file = File(rng)
    image = rng.integers(1, 4, INPUTS) * generate.pick(rng, [1, 7, 51])
    ties = generate.pick(rng, ["first", "first", "violate"])
    common = {"threads": 1, "timeout": 20}
    classes = common | {"range": (0, 1), "ties": ties}
    on_image = classes | {"pixels": "bytes", "levels": generate.pick(rng, [256, "real"])}
    near = (image + np.array(list(itertools.product((-1, 0, 1), repeat=INPUTS)))) / 255
    covered = np.where(np.arange(INPUTS) == 0, np.arange(256)[:, None], image) / 255
    window = on_image | {"size": (1, 1), "position": (0, 0)}

    def keeps(label):
        def test(outputs):
            alone = (outputs == outputs.max(axis=-1, keepdims=True)).sum(axis=-1) == 1
            return (outputs.argmax(axis=-1) == label) & (alone | (ties == "first"))

        return test

    pixels, answers = image.astype(np.uint8), []
    for result, points in (
        (bnnverify.robustness(file.network, pixels, radius="1/255", **on_image), near),
        (bnnverify.robustness(file.network, pixels, radius=0, **on_image), image / 255),
        (bnnverify.robustness(file.network, pixels, radius=1, norm="l0", **on_image), covered),
        (bnnverify.robustness(file.network, pixels, minimum=True, **on_image, tolerance="1/10000"), near),
        (bnnverify.occlusion(file.network, pixels, **window), covered),
        (bnnverify.occlusion(file.network, pixels, mode="free", **window), covered),
    ):
        proved = result.verdict == "robust" or (result.radius and result.radius.lower > Fraction(1, 255))
        answers.append((result, points if proved else None, lambda y, label=result.label: ~keeps(label)(y)))
    result = bnnverify.sat(file.network, target=1, levels=4, **classes)
    grid = np.array(list(itertools.product(range(4), repeat=INPUTS))) / 3
    answers.append((result, grid if result.verdict == "unsat" else None, keeps(1)))
    text = "".join(f"(declare-const {v}_{at} Real)" for v, size in (("X", INPUTS), ("Y", 3)) for at in range(size))
    for at, pixel in enumerate(image):
        text += f"(assert (>= X_{at} (/ {pixel - 1} 255)))(assert (<= X_{at} (/ {pixel + 1} 255)))"
    result = bnnverify.verify(file.network, text + "(assert (>= Y_2 Y_1))", **common)
    answers.append((result, near if result.verdict == "unsat" else None, lambda y: y[..., 2] >= y[..., 1]))
    found = []
    for result, proved, meets in answers:
        marked = bool(result.witness and result.witness.replays_in_float32)
        seen["marked" if marked else result.reason or result.verdict] += 1
        assert (result.borderline is not None) == (result.reason == "rounding")
        if (proved is not None and meets(file.outputs(proved)).any()) or (
            marked and not meets(file.outputs(result.witness.input)).all()
        ):
            found.append((seed, result.query))
    return found


@generate.seeds(40)
def test_no_run_contradicts_a_proof_or_a_marked_witness(seed):
    assert not contradictions(seed, Counter())


def test_the_files_give_every_kind_of_answer():
    seen = Counter()
    for seed in range(15):
        contradictions(seed, seen)
    assert seen.keys() >= {"robust", "unsat", "marked", "rounding"}
    assert not seen.keys() & {"timeout", "incomplete"}


@pytest.mark.parametrize("dropped", ["sums", "ends"])
def test_without_bands_the_runs_do_contradict(monkeypatch, dropped):
    if dropped == "sums":
        monkeypatch.setattr(rounding, "_rounded", lambda size, grain, error: (np.zeros_like(error), 0.0))
    else:
        monkeypatch.setattr(ends, "_SIGMOID_SATURATION", 1e30)
        monkeypatch.setattr(ends, "_SOFTMAX_UNDERFLOW", 1e30)
    assert any(contradictions(seed, Counter()) for seed in range(100))
