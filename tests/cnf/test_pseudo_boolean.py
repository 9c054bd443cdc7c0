"""Cardinality lines and OPB, against their meaning worked out on every assignment."""

import itertools
import shlex

import numpy as np
import pytest

import bnnverify
from bnnverify.app.cli.main import run
from bnnverify.encoders.reduction import network_from_cnf
from bnnverify.formats.formulas import parse_formula
from bnnverify.model.errors import InputError
from tests import generate

VARIABLES = 4


def literals(rng, least=0):
    count = rng.integers(least, 6)
    return (rng.integers(1, VARIABLES + 1, count) * rng.choice([-1, 1], count)).tolist()


def words(*parts):
    return " ".join(map(str, parts))


def true(literal, values):
    return values[abs(literal) - 1] == (literal > 0)


def dimacs_line(rng):
    """A line, and whether an assignment satisfies it."""
    lits, bound, out = literals(rng, 1), int(rng.integers(-1, 5)), literals(rng, 1)[0]

    def count(values):
        return sum(true(literal, values) for literal in lits)

    forms = [
        (words(*lits, 0), lambda v: count(v) > 0),
        (words("b", *lits, 0, bound), lambda v: count(v) >= bound),
        (words("b", *lits, 0, bound, out, 0), lambda v: (count(v) >= bound) == true(out, v)),
        (words(*lits, ">=", bound, "#", out), lambda v: (count(v) >= bound) == true(out, v)),
        (words(*lits, "<=", bound, "#", out), lambda v: (count(v) <= bound) == true(out, v)),
    ]
    return generate.pick(rng, forms)


def opb_line(rng):
    terms = [(int(rng.integers(-4, 5)), literal) for literal in literals(rng)]
    bound, relation = generate.pick(rng, [-3, -1, 0, 1, 2, 10**17, -(10**17)]), generate.pick(rng, [">=", "<=", "="])
    allowed = {">=": (0, 1), "<=": (-1, 0), "=": (0,)}[relation]
    text = words(
        *(f"{weight:+} {'~' * (literal < 0)}x{abs(literal)}" for weight, literal in terms), relation, bound, ";"
    )
    return text, lambda v: np.sign(sum(weight * true(literal, v) for weight, literal in terms) - bound) in allowed


@generate.seeds(150)
def test_the_network_accepts_just_the_models(seed):
    rng = np.random.default_rng(seed)
    line, header = generate.pick(rng, [(dimacs_line, "p cnf {} {}"), (opb_line, "* #variable= {} #constraint= {}")])
    lines = [line(rng) for _ in range(rng.integers(0, 4))]
    text = generate.pick(rng, ["\n", "\r\n", "\r"]).join([header.format(VARIABLES, len(lines)), *(t for t, _ in lines)])
    formula = parse_formula(text.encode())
    assignments = list(itertools.product([False, True], repeat=VARIABLES))
    models = [all(holds(values) for _, holds in lines) for values in assignments]
    assert [formula.satisfied_by(np.array(values)) for values in assignments] == models
    predictions = bnnverify.predict(network_from_cnf(formula), np.where(assignments, 1, -1))
    assert [prediction.label > 0 for prediction in predictions] == models


@pytest.mark.parametrize("form", ["opb", "minisatcs"])
@pytest.mark.parametrize(("target", "status"), [(0, 10), (1, 20)])
def test_sat_reads_what_encode_writes(tmp_path, form, target, status):
    hidden = '{"weights": [[1, 1, 1], [-1, -1, -1], [1, -1, 2]]}, {"weights": [[0, 0, 0], [1, 1, 1]], "bias": [2, 0]}'
    (network := tmp_path / "net.json").write_text(f'{{"layers": [{hidden}]}}')
    assert run(shlex.split(f"encode sat {network} --target {target} --format {form} -o {tmp_path}/f")) == 0
    assert run(["sat", f"{tmp_path}/f", "--engine", "cnf"]) == status


def test_opb_has_its_competitions_output(tmp_path, capsys):
    (path := tmp_path / "f").write_text("+2 x1 +1 ~x2\n = 3;\n")
    assert run(["sat", str(path), "--engine", "cnf"]) == 10
    assert capsys.readouterr().out.splitlines()[-2:] == ["s SATISFIABLE", "v x1 -x2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("p cnf 2 1\nc >= x\nb 1 2 0\n", "line 3: expected `b LITERALS"),
        ("p cnf 2 1\n1 2 >= 1\n", "line 2: expected `b LITERALS"),
        ("p cnf 2 1\nb 1 2 0 1 3\n", "line 2: the header declares 2 variables, but this names variable 3"),
        ("p cnf 2 3\nb 1 2 0 1\n1 0\n", "declares 3 clauses, but the file has 2"),
        ("p cnf 2 1\nx1 2 0\n", "line 2: XOR"),
        ("* c\nmin: +1 x1 ;\n", "line 2: it has an objective"),
        ("+1 x1 x2 >= 1 ;", "line 1: .*only linear"),
        ("+1 x1 >= 1 ;\n+1 x2 >= 1", "line 2: expected a term .* found '>='"),
        ("+1 x0 >= 1 ;", "numbered from x1"),
        ("* #variable= 1 #constraint= 2\n+1 x1 >= 1 ;", "declares 2 constraints, but the file has 1"),
        ("* #variable= 1 #constraint= 1\n+1 x2 >= 1 ;", "names x2"),
        ("+1 x30000000 >= 1 ;", "are not used"),
        (f"+{2**49} x1 >= 1 ;", "add up to more than"),
    ],
)
def test_bad_input_names_the_place_and_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_formula(text.encode())
