"""VNN-LIB about two networks or two copies of one, and with sums of inputs."""

import itertools
import json
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import bnnverify
from bnnverify.app.cli.main import run
from tests import generate, reference
from tests.api.test_compare import varied, wide


def declared(name, given, result, network, more=""):
    outputs = 1 if network.output == "argmax" else network.scores
    tensors = f"(declare-input {given} real [{network.inputs}]) (declare-output {result} real [{outputs}])"
    return f"(declare-network {name} {more} {tensors})"


def two(first, second, *assertions, equal=(), copy=False, high=1):
    """Both inputs lie in [0, high], and some are equal."""
    lines = ["(vnnlib-version <2.0>)", declared("f", "X", "Y", first)]
    lines.append(declared("g", "U", "V", second, "(equal-to f)" * copy))
    for at in range(first.inputs):
        lines.append(f"(assert (<= 0 X[{at}] {high}))")
        lines.append(f"(assert (== X[{at}] U[{at}]))" if at in equal else f"(assert (<= 0 U[{at}] {high}))")
    return "\n".join([*lines, *(f"(assert {text})" for text in assertions)])


@generate.seeds(40)
def test_agrees_with_brute_force_on_integer_inputs(seed):
    rng = np.random.default_rng(seed)
    first = generate.network(rng, (1, 1, 3), kind=generate.pick(rng, ["binary", "ternary", "integer"]), width=4)
    first = replace(first, integers=(0, 255), output=generate.pick(rng, ["scores", "argmax"]))
    copy, summed = (rng.random(2) < 0.5).tolist()
    second, equal = first if copy else varied(rng, first), np.flatnonzero(rng.random(3) < 0.6).tolist()
    sums = ["(< (+ X[0] (* 0.5 X[1])) (- U[2] 0.25))"] * int(summed)
    text = two(first, second, "(> Y[0] V[0])", *sums, equal=equal, copy=copy, high=2)

    def output(network, point):
        scores = reference.scores(network, point)
        return reference.label(scores) if network.output == "argmax" else scores[0]

    def holds(x, u):
        inside = all(x[at] == u[at] for at in equal) and not (summed and x[0] + x[1] / 2 >= u[2] - 0.25)
        return inside and output(first, x) > output(second, u)

    result = bnnverify.verify(first, text, None if copy else second, threads=1)
    points = list(itertools.product(map(Fraction, range(3)), repeat=3))
    assert result.verdict == ("sat" if any(holds(x, u) for x in points for u in points) else "unsat")
    if result.witness:
        values = list(map(Fraction, result.witness.input))
        assert holds(values[:3], values[3:])


CREDIT = {"layers": [{"weights": [[1, 1, 0], [1, -1, 1]], "bias": [-1, -0.5]}, {"weights": [[1, 1]], "bias": [-1]}]}


@pytest.mark.parametrize("arithmetic", ["exact", "float32"])
def test_fairness_and_monotonicity_over_the_reals(arithmetic):
    network = bnnverify.load(CREDIT)

    def verdict(*assertions, equal):
        result = bnnverify.verify(
            network, two(network, network, *assertions, equal=equal, copy=True), arithmetic=arithmetic
        )
        return result.reason or result.verdict

    proved = "unsat" if arithmetic == "exact" else "rounding"
    assert verdict("(!= Y[0] V[0])", equal=[0, 1]) == "sat"
    assert verdict("(<= X[0] U[0])", "(> Y[0] V[0])", equal=[1, 2]) == proved
    assert verdict("(<= X[1] U[1])", "(> Y[0] V[0])", equal=[0, 2]) == "sat"
    assert verdict("(!= Y[0] V[0])", equal=[0, 1, 2]) == proved


def test_a_sum_of_inputs_cuts_the_box_exactly():
    names = (
        "".join(f"(declare-const X_{at} Real)(assert (<= 0 X_{at} 1))" for at in range(3)) + "(declare-const Y_0 Real)"
    )
    for order, verdict in (("<", "unsat"), ("<=", "sat")):
        text = f"{names}(assert ({order} (+ X_0 X_1) 1))(assert (>= Y_0 1))"
        result = bnnverify.verify(CREDIT, text)
        assert result.verdict == verdict
    assert result.witness.input[0] + result.witness.input[1] == 1
    text = f"{names}(assert (<= (+ X_0 X_1) 0.99999999999999999999))(assert (>= Y_0 1))"
    assert bnnverify.verify(CREDIT, text).verdict == "unsat"


def test_equal_networks_on_equal_inputs_need_no_search():
    first, second = wide(0)[1](), wide(0)[1]()
    differ = "(or " + " ".join(f"(!= Y[{at}] V[{at}])" for at in range(5)) + ")"
    result = bnnverify.verify(first, two(first, second, differ, equal=range(100)), second)
    assert (result.verdict, result.query["second_hash"]) == ("unsat", second.digest)
    assert result.engine in ("merging", "bounds")


def test_the_command_takes_files_by_name_and_prints_each_network(tmp_path, capsys):
    other = {"layers": [CREDIT["layers"][0], {"weights": [[1, -1]], "bias": [0]}]}
    for name, content in (("f", CREDIT), ("g", other)):
        (tmp_path / name).write_text(json.dumps(content))
    (tmp_path / "p").write_text(two(*map(bnnverify.load, (CREDIT, other)), "(== V[0] 2)", equal=range(3)))
    words = ["verify", str(tmp_path / "p"), f"--network=g={tmp_path / 'g'}"]
    assert run([*words, f"--network=f={tmp_path / 'f'}"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [lines[at] for at in (0, 1, 5, 6, 7, 11, 12)] == [
        "sat",
        "X real [3]",
        "Y real [1]",
        "-1.0",
        "U real [3]",
        "V real [1]",
        "2.0",
    ]
    assert lines[2:5] == lines[8:11]
    assert run(words) == 2 and "about two networks, f and g" in capsys.readouterr().err
    assert run([*words, f"--network=h={tmp_path / 'f'}"]) == 2 and "NAME=FILE" in capsys.readouterr().err
