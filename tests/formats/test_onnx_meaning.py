"""Every type, attribute and name in an ONNX file counts: it is read as its runtime reads it, or refused by cause."""

import json
from fractions import Fraction

import numpy as np
import pytest
from onnx import TensorProto, helper

import bnnverify
from bnnverify.formats.json_network import network_to_json
from bnnverify.formats.networks import parse_network
from bnnverify.model.errors import InputError
from tests.formats.graphs import QONNX, Graph, assert_agrees, corners, run, scores, signs

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64
Y = "(declare-const X_0 Real) (declare-const Y_0 Real) (declare-const Y_1 Real) (assert (>= Y_1 Y_0))"


def narrow(low=3.25, high=3.75, element=TensorProto.UINT8):
    """Class 1 only for an input between the two numbers."""
    g = Graph([1], element=element)
    hidden = g.Sign(g.Add(g.MatMul(g.Cast("x", to=FLOAT), [[1.0, -1]]), [-low, high]))
    return g.network(g.Add(g.MatMul(hidden, [[0.0, 1], [0, 1]]), [1.5, 0]))


def within(low, high, strict=""):
    less = "<" if strict else "<="
    return f"{Y} (assert ({less} {low} X_0)) (assert ({less} X_0 {high}))"


@pytest.mark.parametrize("element", [TensorProto.UINT8, TensorProto.INT8, TensorProto.INT64])
def test_an_integer_input_has_no_value_between_whole_numbers(element):
    network, image, span = narrow(element=element), np.array([3.0]), {"range": (0, 100)}
    network = parse_network(json.dumps(network_to_json(network)).encode())
    assert bnnverify.verify(network, within(0, 100)).verdict == "unsat"
    assert bnnverify.sat(network, target=1, **span).verdict == "unsat"
    assert bnnverify.sat(network, target=1, levels="real", **span).verdict == "unsat"
    assert bnnverify.robustness(network, image, radius=2, **span).verdict == "robust"
    assert bnnverify.robustness(network, image, norm="l0", radius=1, **span).verdict == "robust"
    assert bnnverify.occlusion(network, image, size=(1, 1), **span).verdict == "robust"
    assert bnnverify.occlusion(network, image, size=(1, 1), color_range=(2, 9), **span).verdict == "robust"
    assert bnnverify.verify(narrow(element=FLOAT), within(0, 100)).verdict == "sat"


def test_a_witness_for_an_integer_input_is_whole():
    network = narrow(3.25, 4.75)
    assert bnnverify.verify(network, within(0.5, 300)).witness.input == [4]
    assert bnnverify.robustness(network, np.array([9.0]), minimum=True, range=(0, 255)).witness.input == [4]
    for text in (within(4, 9, "strict"), within(0, 4, "strict"), within(3.3, 3.9), within(4.1, 7)):
        assert bnnverify.verify(network, text).verdict == "unsat"
    assert bnnverify.verify(narrow(255.5, 300), within(0, 400)).verdict == "unsat"


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        ([3.5], {}, r"pixel \[0\] is 3.5.*integer"),
        (np.uint8([200]), {"range": (0, 1)}, "is 0.78.*integer"),
        ([3], {"range": (0, 256)}, "range:.*0 to 255"),
        ([3], {"range": (0.5, 9)}, "range:.*whole"),
        ([3], {"levels": 511}, "levels:.*whole"),
        ([3], {"color": Fraction(7, 2)}, "color:.*whole"),
    ],
)
def test_what_an_integer_input_cannot_take_is_refused(image, options, message):
    with pytest.raises(InputError, match=message):
        bnnverify.occlusion(narrow(), np.array(image), size=(1, 1), **{"range": (0, 255)} | options)


def test_predict_takes_only_whole_values_for_an_integer_input():
    assert [found.label for found in bnnverify.predict(narrow(3.25, 4.75), np.array([[4], [5]]))] == [1, 0]
    with pytest.raises(InputError, match="integer"):
        bnnverify.predict(narrow(), np.array([3.5]))


@pytest.mark.parametrize(
    ("kind", "limits"), [("UINT8", (0, 255)), ("INT4", (-8, 7)), ("BINARY", (0, 1)), ("FLOAT32", None)]
)
def test_a_float_input_that_qonnx_notes_as_an_integer_is_one(kind, limits):
    g = Graph([2])
    model = g.model(g.MatMul("x", np.eye(2)))
    model.graph.quantization_annotation.add(tensor_name="x").quant_parameter_tensor_names.add(
        key="finn_datatype", value=kind
    )
    assert parse_network(model.SerializeToString()).integers == limits


def test_a_quantiser_may_follow_an_integer_input():
    g = Graph([1], element=TensorProto.UINT8)
    levels = g.Round(g.Clip(g.Div(g.Cast("x", to=FLOAT), 255 / 3), 0.0, 3.0))
    network = g.network(g.Add(g.MatMul(levels, [[0.0, 1]]), [1.5, 0]))
    result = bnnverify.robustness(network, np.uint8([3]), range=(0, 255), minimum=True, arithmetic="float32")
    assert result.witness.input == [128]


def test_an_integer_input_may_be_dequantized():
    g, inputs = Graph([2], element=TensorProto.INT8), np.int8([[-128, 127], [3, 4], [5, 3]])
    output = g.MatMul(g.Sign(g.MatMul(g.DequantizeLinear("x", 0.25, np.int8(3)), np.eye(2))), np.eye(2))
    assert (scores(g.network(output), inputs) == run(g.data(output), inputs)).all()


def test_integer_operators_compute_in_integers():
    g = Graph([4])
    sums = g.MatMul(g.Cast(g.Sign(g.MatMul("x", signs(4, 5))), to=INT64), signs(5, 5).astype(np.int64))
    hidden = g.Cast(g.Div(g.Mul(g.Sign(sums), 3), 2), to=FLOAT)
    assert set(scores(assert_agrees(g, g.MatMul(hidden, np.eye(5)), corners(4)), corners(4)).ravel()) == {-1, 0, 1}


def test_a_cast_to_an_integer_cuts_fractions_off():
    g = Graph([1])
    hidden = g.Cast(g.Cast(g.Clip(g.MatMul("x", [[1.0]]), -2.5, 3.0), to=TensorProto.INT8), to=FLOAT)
    assert_agrees(g, g.MatMul(hidden, [[1.0]]), np.arange(-16, 17) / 4)


@pytest.mark.parametrize("to", [TensorProto.INT8, TensorProto.INT32, FLOAT])
def test_a_class_number_may_be_cast_to_a_type_that_holds_it(to):
    g = Graph([2])
    assert g.network(g.Cast(g.ArgMax(g.MatMul("x", signs(2, 3)), axis=1), to=to)).output == "argmax"


def huge_sums(g, x):
    return g.MatMul(g.Cast(g.Sign(x), to=TensorProto.INT32), np.full((300, 2), 1 << 24, np.int32))


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (lambda g, x: g.Cast(g.ArgMax(x, axis=1), to=TensorProto.BOOL), "bool cannot hold"),
        (lambda g, x: g.Cast(g.ArgMax(x, axis=1), to=TensorProto.UINT8), "uint8 cannot hold"),
        (lambda g, x: g.Cast(g.Softmax(x), to=TensorProto.FLOAT16), "float16 cannot hold"),
        (lambda g, x: g.Cast(g.Mul(g.Sign(x), 200.0), to=TensorProto.INT8), "does not fit into int8"),
        (huge_sums, "may overflow"),
        (lambda g, x: g.Div(g.Cast(g.Sign(x), to=INT64), 0), "divides by zero"),
        (lambda g, x: g.Div(g.MatMul(g.Cast(g.Sign(x), to=INT64), np.ones((300, 2), int)), 2), "neither piecewise"),
        (lambda g, x: g.Add(g.Sign(x), 1), "cannot take int64 together with float32"),
        (lambda g, x: g.Add(g.Greater(x, 0.0), g.Greater(x, 1.0)), "cannot take bool"),
        (lambda g, x: g.TopK(x, [3], sorted=0, outputs=2), "in no order"),
        (lambda g, x: g.TopK(x, [0], outputs=2), "cannot pick 0"),
        (lambda g, x: g.Gemm(x, np.eye(300), transb=1), "no attribute 'transb'"),
        (lambda g, x: g.Gemm(x, np.eye(300), alpha=2), "'alpha' is of the wrong kind"),
        (lambda g, x: g.Clip(x, min=0.0), "no attribute 'min'"),
        (lambda g, x: g.Quant(x, 1.0, 0.0, 2.0, sign=0, domain=QONNX), "no attribute 'sign'"),
        (lambda g, x: g.Concat(x, x), "'axis' is missing"),
        (lambda g, x: g.Sign(x, x), "cannot have 2 inputs"),
        (lambda g, x: g.Sub(x, 1.0, 2.0), "cannot have 3 inputs"),
        (lambda g, x: g.Reshape(x, [1, -2]), r"shape \[1, -2\]"),
    ],
)
def test_a_type_or_an_attribute_that_changes_the_meaning_is_refused(ending, message):
    g = Graph([2])
    with pytest.raises(InputError, match=message):
        g.network(ending(g, g.MatMul("x", signs(2, 300))))


def test_a_half_precision_input_is_refused():
    with pytest.raises(InputError, match="input is float16"):
        narrow(element=TensorProto.FLOAT16)


def test_an_operator_that_the_operator_set_lacks_is_refused():
    g = Graph([2], opset=9)
    with pytest.raises(InputError, match="not in the file's operator set"):
        g.network(g.MatMul(g.Round("x"), np.eye(2)))


@pytest.mark.parametrize(("domain", "name"), [(QONNX, "BipolarQuant"), ("", "Add")])
def test_a_function_of_the_file_does_not_get_the_meaning_of_its_name(domain, name):
    g = Graph([2])
    model = g.model(g.MatMul(getattr(g, name)("x", 1.0, domain=domain), np.eye(2)))
    body = [helper.make_node("Mul", ["a", "b"], ["c"])]
    model.functions.append(helper.make_function(domain, name, ["a", "b"], ["c"], body, model.opset_import))
    with pytest.raises(InputError, match="function of its own"):
        parse_network(model.SerializeToString())


@pytest.mark.parametrize("twice", ["initializer", "node", "operator set"])
def test_a_name_with_two_meanings_is_refused(twice):
    g = Graph([2])
    model = g.model(g.MatMul("x", np.eye(2)))
    if twice == "operator set":
        model.opset_import.append(helper.make_opsetid("ai.onnx", 11))
    else:
        getattr(model.graph, twice).append(getattr(model.graph, twice)[0])
    with pytest.raises(InputError, match=r"two values|several versions"):
        parse_network(model.SerializeToString())


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("operator", ["Conv", "AveragePool"])
def test_same_padding_agrees_with_onnxruntime_or_is_refused(mode, operator):
    refused = []
    for size, stride, side in np.ndindex(2, 5, 3):
        g, options = Graph([1, 6 + side], opset=19), {"auto_pad": mode, "strides": [stride + 1]}
        if operator == "Conv":
            output = g.Conv("x", np.ones((1, 1, size + 1)), **options)
        else:
            output = g.AveragePool(g.Conv("x", [[[1.0]]]), kernel_shape=[size + 1], **options)
        try:
            assert_agrees(g, output, 2.0 ** np.arange(6 + side))
        except InputError as error:
            assert "runtimes disagree" in str(error)
            refused.append(stride - size)
    assert refused and min(refused) >= 1


@pytest.mark.parametrize("domain", ["", "finn", "finn.custom_op.general", "onnx.brevitas", QONNX])
def test_qonnx_operators_load_in_each_domain_that_exporters_use(domain):
    g = Graph([1])
    marked = g.DebugMarker(g.MatMul("x", [[1.0]]), export_debug_name="first", domain=domain)
    hidden = g.MultiThreshold(g.Quant(marked, 1, 0, 3, domain=domain), [[0.0, 2]], out_dtype="UINT2", domain=domain)
    inputs = np.array([[-0.75], [-0.25], [1.25], [1.5]])
    assert scores(g.network(g.MatMul(hidden, [[1.0]])), inputs).ravel().tolist() == [0, 1, 1, 2]


def test_a_matrix_is_thresholded_by_column_whatever_its_layout():
    g = Graph([3])
    bits = g.MultiThreshold("x", [[0.0], [1], [2]], data_layout="NHWC", domain=QONNX)
    assert scores(g.network(g.MatMul(bits, np.eye(3))), np.ones((1, 3))).tolist() == [[1, 1, 0]]


def test_xnor_popcount_counts_the_bits_that_agree():
    g, weights, bits = Graph([3]), (signs(3, 2) + 1) / 2, (corners(3) + 1) / 2
    output = g.XnorPopcountMatMul(g.MultiThreshold("x", [[0.0]], domain=QONNX), weights, domain=QONNX)
    assert (scores(g.network(output), corners(3)) == (bits[:, :, None] == weights).sum(axis=1)).all()


@pytest.mark.parametrize(
    "build",
    [lambda g: g.Reshape("x", [1, 5]), lambda g: g.Transpose("x", perm=[0, 7]), lambda g: g.Add("x", [1.0] * 3)],
)
def test_no_message_quotes_a_python_exception(build):
    g = Graph([2])
    with pytest.raises(InputError, match=r"^node '\w+' \(\w+\): its inputs or settings are malformed[a-z, ]*$"):
        g.network(g.MatMul(build(g), np.eye(2)))
