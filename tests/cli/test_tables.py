"""Tables of samples and of features, from the file to the verdict."""

import itertools
import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import bnnverify
from bnnverify.formats.features import parse_features, parse_samples
from tests import generate
from tests.shared import SHARED, needs_shared

SAMPLES = "age,income,label\n30,1.5,1\n50,0.25,0\n40,2,1\n"
FEATURES = "name,low,high,unit\nage,18,90,0\nincome,0,4,0.5\n"
NETWORK = {"layers": [{"weights": [[0, 1], [1, 0]], "bias": [-1, 0]}, {"weights": [[2, 1]], "bias": [0]}]}


@pytest.fixture
def robustness(command):
    def call(options="--radius 1", samples=SAMPLES, features=FEATURES):
        for name, text in (("net.json", json.dumps(NETWORK)), ("data.csv", samples), ("features.csv", features)):
            Path(name).write_text(text, encoding="utf-8")
        return command(f"robustness net.json data.csv --features features.csv {options}")

    return call


@pytest.mark.parametrize(
    "text",
    [
        SAMPLES,
        "Survey,,\r\n\r\nage,income,label\r\n30,1.5,1\r\n,,\r\n50,.25,0\r\n40,2,1.0",
        "sep=;\nAge;Income;Label;\n30;1,5;1;\n50;0,25;0;\n40;2;1;\n",
        ",age,income,class\n0,30,1.5,TRUE\n1,50,2.5e-1,FALSE\n2,40,2,TRUE\n",
        'label\t"age"\tincome\n1\t30\t1.5\n0\t50\t0.25\n1\t40\t2\n',
        "0,1,target\n30,1.5,1\n50,0.25,0\n40,2,1\n",
    ],
)
def test_samples_are_read_as_people_save_them(text):
    images = parse_samples(text)
    assert (images.pixels.tolist(), images.labels.tolist()) == ([[30, 1.5], [50, 0.25], [40, 2]], [1, 0, 1])


def test_names_choose_the_columns():
    images = parse_samples("who,Y,x,label\nann,2,1,0\n", ["x", "y"])
    assert (images.pixels.tolist(), images.labels.tolist(), images.columns) == ([[1, 2]], [0], ["x", "Y"])
    assert parse_samples("1,2\n3,4\n").pixels.tolist() == [[1, 2], [3, 4]]


def test_features_are_exact():
    features = parse_features("Title\nLow;High;Levels;note\n0,1;1/3;;a\n−1;1;3;\n")
    assert features == {"range": [(Fraction(1, 10), Fraction(1, 3)), (-1, 1)], "levels": ["real", 3]}


def test_a_witness_names_what_it_moves(robustness):
    status, out, _ = robustness("--radius 1.5 --json --select 2,0")
    last, first = map(json.loads, out.splitlines())
    assert (status, last["index"], last["verdict"], first["verdict"]) == (1, 2, "robust", "non_robust")
    features, changes = first["witness"]["features"], first["witness"]["changes"]
    assert features["age"] == 30 and 0.75 <= features["income"] < 1
    assert changes == {"income": features["income"] - 1.5}
    assert "it moves income" in robustness("--radius 1.5 --select 0")[1]


def test_headings_name_the_inputs_by_default(tmp_path):
    (path := tmp_path / "data.csv").write_text(SAMPLES)
    result = next(bnnverify.robustness_each(NETWORK, path, radius=1))
    assert list(result.witness.features) == ["age", "income"]
    swapped = next(bnnverify.robustness_each(NETWORK, path, radius=0, names=["income", "age"], label=-1))
    assert swapped.witness.features == {"income": 1.5, "age": 30}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"samples": SAMPLES.replace("income", "wage")}, "data.csv: line 1: the header has no column 'income'"),
        ({"samples": SAMPLES.replace("0.25", "")}, "data.csv: line 3, column 'income': the cell is empty"),
        ({"samples": SAMPLES.replace("0.25", "NaN")}, "line 3, column 'income': 'NaN' is not a number"),
        ({"samples": SAMPLES.replace("0.25", '"1,250"')}, "line 3, column 'income': the comma in '1,250' may mark"),
        ({"samples": SAMPLES.replace(",0\n", "\n")}, "line 3 has 2 cells, but line 1 has 3"),
        ({"samples": SAMPLES.replace(",0\n", ",0.5\n")}, "line 3, column 'label': 0.5 is not a class"),
        ({"samples": SAMPLES.replace("50", "95")}, "line 3, column 'age' is 95.0, which is outside the range [18, 90]"),
        ({"samples": "a,b\nx,1\ny,2\n", "features": "low,high\n0,9\n"}, "line 2, column 'a': it holds no numbers"),
        ({"samples": "age,income\n"}, "no row of numbers"),
        ({"samples": "a,b,c\n1,2,3\n", "features": "low,high\n0,9\n0,9\n"}, "3 columns of inputs, 'a' to 'c'"),
        ({"features": FEATURES.replace("high", "top")}, "features.csv: line 1: the header has no column high"),
        ({"features": FEATURES.replace("unit", "units")}, "line 1: the column 'units' is none of"),
        ({"features": FEATURES.replace("0.5", "")}, "line 3, column unit: the cell is empty"),
        ({"features": FEATURES.replace("18", "91")}, "line 2: low is above high"),
        ({"features": "low,high\n0,99\n0,9\n0,9\n"}, "range: 3 pairs for 2 inputs"),
        ({"features": "low,high,levels\n0,99,100\n0,4,\n", "options": "--minimum"}, "some are real"),
        (
            {"features": "low,high,levels\n0,99,100\n0,4,9\n"},
            "line 3, column 'income' is 0.25, which is not one of the 9",
        ),
        ({"options": "--radius 1 --range 0 99"}, "range: given both as an option and in features.csv"),
        ({"options": "--radius 1 --select 0,3"}, "select: 3 takes none"),
        ({"options": "--radius 1 --select 0:2,1"}, "takes image 1 more than once"),
    ],
)
def test_bad_input_has_its_place(robustness, change, message):
    status, out, errors = robustness(**change)
    assert (status, out) == (2, "") and message in errors


def test_a_window_takes_no_range_per_input():
    with pytest.raises(bnnverify.InputError, match="range: 2 pairs for a window"):
        bnnverify.occlusion(NETWORK, [1, 1], size=(1, 1), range=[(0, 1), (0, 2)])


@generate.seeds(40)
def test_inputs_with_ranges_and_levels_of_their_own(seed):
    """The last input is real and frozen, off any grid."""
    rng = np.random.default_rng(seed)
    network = generate.network(rng, shape=(1, 1, 4), conv=False, kind="integer")
    lows, steps = (rng.choice([Fraction(1), Fraction(1, 4), Fraction(3, 10)], 3) for _ in range(2))
    grids = [[step * k - low for k in range(rng.integers(1, 5))] for low, step in zip(lows, steps, strict=True)]
    image, unit = [generate.pick(rng, grid) for grid in grids], rng.choice([0, 1, 1, 2], 3).tolist()
    radius = generate.pick(rng, [Fraction(1, 4), Fraction(7, 10), 1])
    near = [[x for x in grid if abs(x - at) <= radius * u] for grid, at, u in zip(grids, image, unit, strict=True)]
    result = bnnverify.robustness(
        network,
        np.array([*image, Fraction(3, 8)]),
        range=[*((grid[0], grid[-1]) for grid in grids), (0, 1)],
        levels=[*(max(len(grid), 2) for grid in grids), "real"],
        unit=[*unit, 0],
        radius=radius,
        threads=1,
    )
    points = np.array([[*point, Fraction(3, 8)] for point in itertools.product(*near)])
    labels = {prediction.label for prediction in bnnverify.predict(network, points)}
    assert result.verdict == ("robust" if len(labels) == 1 else "non_robust")


@generate.seeds(40)
def test_real_inputs_beside_inputs_with_levels(seed):
    """Against a real query for each choice of the levels."""
    rng = np.random.default_rng(seed)
    network = generate.network(rng, shape=(1, 1, 3), conv=False, kind="integer")
    image, radius = [rng.integers(-2, 3), rng.integers(2), rng.integers(-4, 5) / 4], generate.pick(rng, [0.5, 1, 2.5])
    options = {"range": [(-2, 2), (0, 1), (-1, 1)], "radius": radius, "threads": 1}
    result = bnnverify.robustness(network, image, levels=[5, 2, "real"], **options)
    choices = [
        pair for pair in itertools.product(range(-2, 3), (0, 1)) if np.abs(np.subtract(pair, image[:2])).max() <= radius
    ]
    parts = [
        bnnverify.robustness(network, [*pair, image[2]], unit=[0, 0, 1], label=result.label, **options)
        for pair in choices
    ]
    assert result.verdict == ("robust" if all(part.verdict == "robust" for part in parts) else "non_robust")
    assert not result.witness or tuple(result.witness.input[:2]) in choices


def test_a_violation_between_two_levels_is_none():
    band = {"layers": [{"weights": [[1, 1], [-1, -1]], "bias": [-0.4, 0.6]}, {"weights": [[1, 1]], "bias": [-1]}]}
    verdicts = [bnnverify.sat(band, range=[(0, 1), (0, top)], levels=[2, "real"]).verdict for top in (0.25, 0.5)]
    assert verdicts == ["unsat", "sat"]


@needs_shared
def test_a_table_agrees_with_the_same_query_in_vnnlib(command):
    data, network = SHARED / "public/tabular/wdbc.csv", SHARED / "networks/tabular-sigmoid.onnx"
    table = np.loadtxt(data, delimiter=",", skiprows=1)[:, :-1]
    low, high, unit = table.min(axis=0), table.max(axis=0), table.std(axis=0).round(6) * (np.arange(30) > 1)
    np.savetxt("f.csv", np.c_[low, high, unit], "%.10g", ",", header="low,high,unit", comments="")
    out = command(f"robustness {network} {data} --features f.csv --radius 0.1 --select 0,13,40,41 --json")[1]
    results = [json.loads(line) for line in out.splitlines()]
    assert {result["verdict"] for result in results} == {"robust", "non_robust"}
    for result in results:
        row = table[result["index"]]
        ends = zip(np.maximum(row - unit / 10, low), np.minimum(row + unit / 10, high), strict=True)
        lines = [
            f"(declare-const X_{i} Real) (assert (>= X_{i} {a:.9f})) (assert (<= X_{i} {b:.9f}))"
            for i, (a, b) in enumerate(ends)
        ]
        goal = f"(declare-const Y_0 Real) (assert ({'<' if result['label'] > 0 else '>='} Y_0 0.5))"
        verdict = bnnverify.verify(network, "\n".join([*lines, goal])).verdict
        assert verdict == {"robust": "unsat", "non_robust": "sat"}[result["verdict"]]


def test_compare_takes_the_columns_that_are_named(tmp_path):
    """The networks agree where the first input is below 10, so on income and not on age."""
    (path := tmp_path / "data.csv").write_text(SAMPLES)
    first, second = ({"layers": [{"weights": [[1, 0]], "bias": [bias]}]} for bias in (-10, -100))
    options = {"radius": 0, "names": ["income", "age"]}
    assert [result.verdict for result in bnnverify.compare_each(first, second, path, **options)] == ["equivalent"] * 3
    path.write_text("age,income\n30,1.5\n")
    assert bnnverify.compare(first, second, path, **options).verdict == "equivalent"
