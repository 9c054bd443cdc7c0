"""The reader, the reduction, and the trip from a formula back to its own clauses."""

import bz2
import csv
import gzip
import itertools
import lzma

import numpy as np
import pytest

import bnnverify
from bnnverify.api.task import Task
from bnnverify.app.cli.main import run
from bnnverify.encoders.cnf.plan import plan
from bnnverify.encoders.constraints import constraints
from bnnverify.encoders.reduction import network_from_cnf
from bnnverify.formats.dimacs import parse_dimacs
from bnnverify.model.cnf import Cnf
from bnnverify.model.errors import InputError, LimitError
from bnnverify.model.queries import SatQuery
from tests import generate, reference
from tests.shared import SHARED, needs_shared

PLAIN = b"c example\np cnf 3 2\n1 -3 0\n2 3 -1 0\n"
SATLIB = SHARED / "public/satlib"


@pytest.mark.parametrize(
    "data",
    [
        PLAIN,
        PLAIN.rstrip(),
        PLAIN.replace(b"\n", b"\r\n"),
        PLAIN.replace(b"\n", b"\r"),
        PLAIN.replace(b" ", b" \t"),
        b"\xef\xbb\xbf" + PLAIN,
        b"c caf\xe9 p cnf 9 9\n\n p  cnf 3 2 c why\n1\nc 7 0\n-3 0 2 +3 c 5\n -1\n0\nc end",
        PLAIN + b"%\n0\n\n",
        PLAIN + b"0\n",
        gzip.compress(PLAIN, mtime=0),
        bz2.compress(PLAIN),
        lzma.compress(PLAIN),
    ],
    ids=range(12),
)
def test_spellings_of_one_formula(data):
    cnf = parse_dimacs(data)
    assert (cnf.variables, list(cnf)) == (3, [[1, -3], [2, 3, -1]])


@pytest.mark.parametrize(
    ("data", "clauses"),
    [(b"p cnf 0 0", []), (b"p cnf 1 0\n\n", []), (b"p cnf 0 1\n0", [[]]), (b"p cnf 1 3\n0 1 1 0 0", [[], [1, 1], []])],
)
def test_declared_empty_clauses_are_kept(data, clauses):
    assert list(parse_dimacs(data)) == clauses


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "line 1: expected the header .* the end of the file"),
        (b"c\n1 2 0\n", "line 2: expected the header"),
        (b"p wcnf 1 1\n1 1 0\n", "expected the header"),
        (b"p cnf 1 1 1\n1 0\n", "expected the header"),
        (b"p cnf -1 1\n1 0\n", "expected the header"),
        (PLAIN + b"1 0\n", "declares 2 clauses, but the file has 3"),
        (PLAIN + b"0\n0\n", "declares 2 clauses, but the file has 4"),
        (PLAIN[:-3], "declares 2 clauses, but the file has 1, and then literals without a closing 0"),
        (PLAIN + b"3", "without a closing 0"),
        (PLAIN.replace(b"-3 0", b"-3"), "declares 2 clauses, but the file has 1"),
        (PLAIN.replace(b"2 3", b"2 -4"), "declares 3 variables, but clause 2 names variable 4"),
        (PLAIN + PLAIN, "line 6: expected a literal, but found 'p'"),
        (PLAIN + b"%\n1 0\n", "line 6: expected nothing after `%`"),
        *((PLAIN.replace(b"-3", word), "line 3: expected a literal") for word in (b"1.5", b"2-3", b"-0", b"-", b"3c")),
        (PLAIN.replace(b"-3", b"18446744073709551617"), "line 3"),
        (PLAIN.decode().encode("utf-16"), "UTF-16"),
        (gzip.compress(PLAIN, mtime=0)[:-9], "truncated"),
    ],
)
def test_damage_is_named(data, message):
    with pytest.raises(InputError, match=message):
        parse_dimacs(data)


def test_a_huge_header_is_refused():
    with pytest.raises(LimitError):
        parse_dimacs(b"p cnf 99999999999 1\n1 0\n")


@generate.seeds(200)
def test_the_network_accepts_exactly_the_models(seed):
    rng = np.random.default_rng(seed)
    variables = int(rng.integers(0, 5))
    lengths = rng.choice([0, 1, 2, 3, 6], rng.integers(0, 9), p=[0.02, 0.28, 0.4, 0.2, 0.1]) * (variables > 0)
    clauses = [(rng.integers(1, max(variables, 1) + 1, k) * rng.choice([-1, 1], k)).tolist() for k in lengths]
    cnf = Cnf.of(clauses, variables)
    network, models = network_from_cnf(cnf), []
    for signs in itertools.product((-1, 1), repeat=network.inputs):
        literals = [sign * variable for variable, sign in enumerate(signs, 1)]
        holds = all(set(clause) & set(literals) for clause in clauses)
        assert holds == cnf.satisfied_by(np.array(signs) > 0) == (reference.scores(network, signs)[0] > 0)
        models += [literals[:variables]] * holds
    (result,) = Task(cnf, SatQuery(engine=generate.pick(rng, ["cnf", "cnf", "cpsat"]), threads=1)).results()
    assert result.verdict == ("sat" if models else "unsat")
    assert not models or result.witness.assignment in models


def test_a_formula_comes_back_as_its_own_clauses():
    clauses = [[3, -1, 5], [-2], [4, 4, -3], [1, -1], [5, 4, 3, 2, 1], [4], [-5, -4]]
    circuit = Task(Cnf.of(clauses, 6), SatQuery()).problem().residual.circuit
    back = plan(constraints(circuit)).build()
    assert (back.variables, list(back)) == (6, [[3, -1, 5], [-2], [4, -3], [5, 4, 3, 2, 1], [4], [-5, -4]])


def test_reduce_writes_a_network_that_loads(tmp_path):
    (formula := tmp_path / "f.cnf").write_bytes(PLAIN)
    assert run(["reduce", str(formula), "-o", str(tmp_path / "n.json")]) == 0
    network = bnnverify.load(tmp_path / "n.json")
    assert network.digest == network_from_cnf(parse_dimacs(PLAIN)).digest
    assert bnnverify.sat(network, engine="cnf").verdict == "sat"
    assert run(["reduce", str(formula), "-o", str(formula)]) == 2


@needs_shared
def test_published_files():
    """All are read, and all are solved but for the three slow families."""
    with (SATLIB / "answers.csv").open() as file:
        answers = {row["file"]: row["answer"].lower() for row in csv.DictReader(file)}
    with pytest.raises(InputError, match="declares 800 clauses, but the file has 598"):
        parse_dimacs((SATLIB / "unsat/dubois/dubois100.cnf").read_bytes())
    del answers["unsat/dubois/dubois100.cnf"]
    for name, answer in answers.items():
        cnf = parse_dimacs((SATLIB / name).read_bytes())
        if not any(family in name for family in ("uf2", "hole", "bmc")):
            assert [result.verdict for result in Task(cnf, SatQuery(engine="cnf")).results()] == [answer], name
