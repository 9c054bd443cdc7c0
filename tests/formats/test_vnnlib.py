"""VNN-LIB properties against their direct evaluation."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest

from bnnverify.formats.json_network import network_from_json
from bnnverify.formats.vnnlib import cases_of, read_property
from bnnverify.formats.vnnlib.witness import assignment_text
from bnnverify.model.errors import InputError, LimitError, UnsupportedError
from bnnverify.model.rationals import Rationals
from tests import generate

DECLARED = "".join(f"(declare-const {name} Real)\n" for name in ("X_0", "X_1", "Y_0", "Y_1"))
BOUNDED = DECLARED + "(assert (>= X_0 -1))\n(assert (<= X_0 1))\n(assert (and (>= X_1 -1) (<= X_1 1)))\n"
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
COMPARISONS |= {"=": operator.eq, "==": operator.eq, "!=": operator.ne}
HALVES = [Fraction(k, 2) for k in range(-3, 4)]


def version_2(*parts):
    return f"(vnnlib-version <2.0>)\n(declare-network f {' '.join(parts)})\n"


def network(**fields):
    return network_from_json({"layers": [{"weights": [[1, 0], [0, 1]]}]} | fields)


def satisfied(prop, inputs, outputs):
    def inside(box):
        sides = zip(box.low.fractions(), box.high.fractions(), box.open_low, box.open_high, inputs, strict=True)
        return all((low < x if a else low <= x) and (x < high if b else x <= high) for low, high, a, b, x in sides)

    return any(inside(box) and box.goal.holds(outputs) for box in prop.boxes)


def term(rng, names):
    """Text, and its value as a function of the variables."""
    kind, number = rng.integers(8), generate.pick(rng, ["0", "1", "-0.5", "5e-1", "2"])
    if kind < 4:
        name = generate.pick(rng, names)
        return (name, lambda values: values[name]) if kind < 2 else (number, lambda _: Fraction(number))
    (left, first), (right, second) = term(rng, names), term(rng, names) if kind == 4 else ("", None)
    return [
        (f"(- {left} {right} {number})", lambda values: first(values) - second(values) - Fraction(number)),
        (f"(* {number} {left})", lambda values: Fraction(number) * first(values)),
        (f"(+ (- {left}) {number})", lambda values: Fraction(number) - first(values)),
        (f"(/ {left} -2)", lambda values: first(values) / -2),
    ][kind - 4]


def condition(rng, depth):
    if not depth or rng.random() < 0.3:
        names, word = generate.pick(rng, [["X_0"], ["X_1"], ["Y_0", "Y_1"]]), generate.pick(rng, list(COMPARISONS))
        (left, first), (right, second) = term(rng, names), term(rng, names)
        return f"({word} {left} {right})", lambda values: COMPARISONS[word](first(values), second(values))
    word = generate.pick(rng, ["and", "or", "or", "not", "=>"])
    parts = [condition(rng, depth - 1) for _ in range({"not": 1, "=>": 2}.get(word, rng.integers(1, 4)))]
    join = {"and": all, "or": any, "not": lambda held: not held[0], "=>": lambda held: held[1] or not held[0]}[word]
    return f"({word} {' '.join(text for text, _ in parts)})", lambda values: join([test(values) for _, test in parts])


@generate.seeds(200)
def test_random_properties_keep_their_meaning(seed):
    rng = np.random.default_rng(seed)
    assertions = [condition(rng, 3) for _ in range(rng.integers(1, 3))]
    prop = read_property(BOUNDED + "\n".join(f"(assert {text})" for text, _ in assertions))
    for inputs in itertools.product(HALVES, repeat=2):
        outputs = [generate.pick(rng, HALVES), generate.pick(rng, HALVES)]
        values = dict(zip(("X_0", "X_1", "Y_0", "Y_1"), [*inputs, *outputs], strict=True))
        expected = max(map(abs, inputs)) <= 1 and all(test(values) for _, test in assertions)
        assert satisfied(prop, inputs, outputs) == expected


def test_decimals_are_exact_and_the_tightest_bound_counts():
    (box,) = read_property(BOUNDED + "(assert (<= X_0 0.1))(assert (<= X_0 0.5))(assert (<= 1e-30 X_1 .7))").boxes
    assert box.low.fractions() == [-1, Fraction(1, 10**30)] and box.high.fractions() == [
        Fraction(1, 10),
        Fraction(7, 10),
    ]
    assert box.goal.holds([0, 0])


@pytest.mark.parametrize("empty", ["(>= X_0 2)", "(> X_0 1)", "(<= 1 0)", "false", "(or)", "(> (- Y_0 Y_0) 0)"])
def test_an_empty_box_is_no_case(empty):
    assert read_property(f"{BOUNDED}(assert {empty})").boxes == []


def test_alternatives_share_an_equal_box():
    options = "(and (>= X_0 0) (>= Y_0 1)) (and (<= X_0 -0.5) (>= Y_1 1)) (and (>= X_0 0.0) (<= Y_0 -1))"
    assert [len(list(box.goal.atoms())) for box in read_property(f"{BOUNDED}(assert (or {options}))").boxes] == [2, 1]


def test_conditions_on_outputs_are_not_multiplied_out():
    (box,) = read_property(BOUNDED + "(assert (or (>= Y_0 1) (>= Y_1 1)))" * 100).boxes
    assert len(list(box.goal.atoms())) == 200


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_layout_and_comments_change_nothing(newline):
    text = "\ufeff; (assert false) é\n(set-logic QF_LRA)" + BOUNDED + "( assert\t(<= Y_0 ; )\n -3) )\n(check-sat) ; end"
    (box,) = read_property(text.replace("\n", newline)).boxes
    assert box.goal.holds([-3, 0]) and not box.goal.holds([-2, 0])


def test_version_2_indexes_tensors_row_by_row():
    bounds = "".join(f"(assert (== A[0, {i},{j}] {10 * i + j}))" for i in range(2) for j in range(3))
    prop = read_property(version_2("(declare-input A real [1, 2, 3])", "(declare-output B Real [])") + bounds)
    assert prop.declarations.networks[0].name == "f" and prop.boxes[0].low.fractions() == [0, 1, 2, 10, 11, 12]
    assert assignment_text(prop, list("abcdef"), ["g"]) == "A real [1,2,3]\na\nb\nc\nd\ne\nf\nB Real []\ng"
    with pytest.raises(InputError, match=r"shape \[1, 2, 3\], but the network's \[3, 2\]"):
        cases_of(prop, network(input_shape=[3, 2], layers=[{"weights": [[1] * 6]}]))


def test_version_1_prints_pairs():
    assert (
        assignment_text(read_property(BOUNDED), ["1", "0.5"], ["2", "3"]) == "((X_0 1)\n (X_1 0.5)\n (Y_0 2)\n (Y_1 3))"
    )


IN, OUT = "(declare-input X real [1])", "(declare-output Y real [1])"
MANY_BOXES = "".join(f"(assert (or (<= X_0 {k}) (<= X_1 {k})))" for k in range(2, 40))


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        (BOUNDED + "(assert (<= (* Y_0 Y_1) 1))", UnsupportedError, r"line 8: \(\* Y_0 Y_1\) is a nonlinear term"),
        (BOUNDED + "(assert (or true (<= (/ 1 X_0) 1)))", UnsupportedError, "nonlinear term"),
        (BOUNDED + "(assert (<= (abs Y_0) 1))", UnsupportedError, "not a linear term"),
        (BOUNDED + "(assert (<= X_0 Y_1))", UnsupportedError, "joins inputs with outputs"),
        (DECLARED + "(assert (<= 0 X_0 1))(assert (>= X_1 0))", UnsupportedError, "X_1 has no upper bound"),
        (DECLARED + "(assert (or (= X_0 0) (>= Y_0 0)))(assert (= X_1 0))", UnsupportedError, "X_0 has no lower"),
        (BOUNDED + "(declare-const N_1_0 Real)", UnsupportedError, "line 8: N_1_0 .*hidden node"),
        (BOUNDED + "(declare-const X_2 Int)", UnsupportedError, "X_2 is Int"),
        (version_2(IN.replace("real", "float16"), OUT), UnsupportedError, "proof for float16 arithmetic"),
        (version_2(IN, IN.replace("X", "Z"), OUT), UnsupportedError, "several inputs"),
        (version_2(IN, '(declare-hidden H real [1] "a;b")', OUT), UnsupportedError, "hidden node"),
        (version_2(IN, OUT) * 2, InputError, "f is declared twice"),
        (version_2(IN[:-1] + " initialized)", OUT) + "(assert (= X[0] 0))", UnsupportedError, "initialized"),
        (version_2(IN, OUT).replace("2.0", "3.0"), UnsupportedError, "only 1.0 and 2.x"),
        (version_2(IN, OUT) + "(assert (<= X[1] 0))", InputError, r"line 3: X\[1\] does not fit the shape"),
        ("", InputError, "must declare inputs"),
        (BOUNDED + "(declare-const X_3 Real)", InputError, "X_2 is not declared"),
        (BOUNDED + "(declare-const X_1 Real)", InputError, "X_1 is declared twice"),
        (BOUNDED + "(assert (<= X_2 1))", InputError, "line 8: X_2 is neither"),
        (BOUNDED + "(assert (<= X_0 1.2.3))", InputError, "line 8: '1.2.3'"),
        (BOUNDED + "(assert (<= X_0 0,5))", InputError, "line 8: '0,5'"),
        (BOUNDED + "(assert (<= X_0 nan))", InputError, "nan is neither"),
        (BOUNDED + "(assert (<= X_0 1e999999999))", InputError, "line 8"),
        (BOUNDED + "(assert (<= X_0 1) (<= X_1 0))", InputError, "one condition"),
        (BOUNDED + "(assert (or (<= X_0 1)\n(assert (<= X_0 1))))", InputError, "line 8: .*never closed"),
        (BOUNDED + "(assert (<= Y_0", InputError, "line 8: .*never closed"),
        (BOUNDED + ")", InputError, "outside all parentheses"),
        (BOUNDED + "(asert (<= Y_0 1))", InputError, "neither a declaration nor an assert"),
        (BOUNDED + "(assert " + "(not " * 10_000, LimitError, "nested deeper"),
        (BOUNDED + "(assert (<= Y_0 (* " + "1e300 " * 50 + ")))", LimitError, "longer than the limit"),
        (version_2(IN.replace("[1]", "[99999,99999]"), OUT), LimitError, "more values"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else None,
)
def test_refusals_name_the_place_and_the_cause(text, error, message):
    with pytest.raises(error, match=message):
        read_property(text)


def test_multiplying_out_is_limited(monkeypatch):
    monkeypatch.setattr("bnnverify.formats.vnnlib.assertions.MAX_ALTERNATIVES", 100)
    with pytest.raises(LimitError, match="more boxes than the limit"):
        read_property(BOUNDED + MANY_BOXES)


def test_the_property_must_fit_the_network():
    with pytest.raises(InputError, match=r"declares 2 output\(s\), but the network has 1"):
        cases_of(read_property(BOUNDED), network(layers=[{"weights": [[1, 1]]}]))


@pytest.mark.parametrize("refused", ["(>= Y_0 0.5)", "(>= Y_0 (+ Y_1 0.1))", "(>= Y_0 (* 2 Y_1))"])
def test_after_a_softmax_only_two_outputs_are_compared(refused):
    (case,), _ = cases_of(read_property(BOUNDED + "(assert (< (- Y_0 Y_1) 0))"), network(output="softmax"))
    assert case.goal.holds([1, 2]) and not case.goal.holds([2, 2])
    with pytest.raises(UnsupportedError, match=r"Y_0 is nonlinear.*softmax"):
        cases_of(read_property(f"{BOUNDED}(assert {refused})"), network(output="softmax"))


def test_after_an_argmax_the_output_is_the_class():
    text = BOUNDED.replace("(declare-const Y_1 Real)", "") + "(assert (>= Y_0 0.5))"
    (case,), _ = cases_of(read_property(text), network(output="argmax"))
    assert case.goal.holds([1, 2]) and not case.goal.holds([2, 2])


def test_a_strict_bound_gives_a_case_inside_and_a_closure():
    (case,), (closure,) = cases_of(read_property(BOUNDED + "(assert (> X_0 0))"), network())
    edge, corner = Rationals(np.array([0, 1])), Rationals(np.array([1, -1]))
    assert closure.region.contains(edge) and not case.region.contains(edge) and case.region.contains(corner)


@pytest.mark.parametrize(("low", "high"), [("0", "0.5"), ("-1e-40", "1e-40"), ("0.1", "0.50000000000000000001")])
def test_behind_a_quantiser_a_strict_bound_loses_no_level(low, high):
    thresholds = [0, 1e-20, 0.1, math.nextafter(0.5, 0), 0.5]
    quantized = network(quantizer={"thresholds": thresholds, "values": list(range(6))})
    (case,), closures = cases_of(read_property(f"{BOUNDED}(assert (< {low} X_0 {high}))"), quantized)
    inner = [end.fraction(0) for end in (case.region.low, case.region.high)]
    assert not closures and Fraction(low) < inner[0] < inner[1] < Fraction(high)
    assert [t for t in thresholds if inner[0] < t <= inner[1]] == [
        t for t in thresholds if Fraction(low) < t < Fraction(high)
    ]
