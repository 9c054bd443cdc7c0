"""Exported formulas and proofs, read by programs that share nothing with the product."""

import itertools
import json
import re
import shutil
import subprocess
import tempfile
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import dratify
import pytest

import bnnverify
from bnnverify.api.task import Task
from bnnverify.app.cli.main import run
from bnnverify.encoders.cnf.plan import TECHNIQUES
from bnnverify.encoders.decoding import input_map
from bnnverify.encoders.export import circuit_of, export
from bnnverify.model.errors import InputError, LimitError
from bnnverify.model.queries import Options, SatQuery
from bnnverify.model.rationals import Rationals
from bnnverify.solvers.outside.cnf import solve_cnf
from bnnverify.solvers.runtime.limits import Limits
from tests import certified, generate, reference
from tests.cnf.formulas import pigeons

needs_cadical = pytest.mark.skipif(not shutil.which("cadical"), reason="Debian's cadical is not installed")

# Class 1 needs at least three of the four pixels to be high.
MAJORITY = {
    "input_shape": [2, 2],
    "range": [0, 1],
    "layers": [{"weights": [[1, 1, 1, 1]], "bias": [-2.5]}, {"weights": [[-1], [1]], "bias": [0, 0]}],
}


def by_cadical(path):
    """The true variables of a model, or None."""
    ended = subprocess.run(["cadical", "-q", "--strict", path], capture_output=True, text=True, check=False)
    assert ended.returncode in (10, 20), ended.stderr
    return {int(word) for word in re.findall(r" (\d+)", ended.stdout)} if ended.returncode == 10 else None


def by_exact(path):
    solver = pytest.importorskip("exact").Exact([("verbosity", "0")])
    header, *lines = path.read_text().splitlines()
    variables, count = map(int, re.fullmatch(r"\* #variable= (\d+) #constraint= (\d+)", header).groups())
    assert count == len(lines)
    names = [f"x{number}" for number in range(1, variables + 1)]
    for name in names:
        solver.addVariable(name)
    for line in lines:
        terms, bound = re.fullmatch(r"((?:[+-]\d+ x\d+ )+)>= (-?\d+) ;", line).groups()
        solver.addConstraint([(int(w), x) for w, x in re.findall(r"(\S+) (\S+) ", terms)], True, int(bound))
    if solver.runFull(optimize=False) == "UNSAT":
        return None
    return {number for number, value in enumerate(solver.getLastSolutionFor(names), 1) if value}


def by_trying_all(path, inputs):
    """MiniSatCS's dialect, in which a gate's line comes after those of the gates that it reads."""
    header, *lines = (line.split() for line in path.read_text().splitlines())
    assert int(header[3]) == len(lines)

    def holds(true):
        for words in lines:
            if "#" in words:
                output, reached = int(words[-1]), sum(int(word) in true for word in words[:-4]) >= int(words[-3])
                true.add(output if reached else -output)
            elif not any(int(word) in true for word in words[:-1]):
                return False
        return -int(header[2]) not in true

    candidates = ({*signed, int(header[2])} for signed in itertools.product(*((v, -v) for v in range(1, inputs + 1))))
    return next(filter(holds, candidates), None)


def decoded(legend, true):
    point = [Fraction(value) for value in legend["base"]]
    for group in legend["groups"]:
        level = sum(w for v, w in zip(group["variables"], group["weights"], strict=True) if v in true)
        for index in group["inputs"]:
            listed = group.get("values")
            point[index] = Fraction(
                listed[level] if listed else Fraction(group["low"]) + level * Fraction(group["step"])
            )
    return point


@pytest.mark.parametrize("form", [pytest.param("dimacs", marks=needs_cadical), "opb", "minisatcs"])
@generate.seeds(100)
def test_other_solvers_agree_and_their_models_decode_to_witnesses(form, seed):
    problem = generate.problem(seed) if seed % 6 == 0 else generate.open_problem(seed)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "formula")
        try:
            digits = export(circuit_of(problem), path, form, list(TECHNIQUES)[seed % 4])
        except LimitError:
            assert form == "minisatcs"
            assert not path.exists()
            return
        solve = {"dimacs": by_cadical, "opb": by_exact}.get(form)
        true = solve(path) if solve else by_trying_all(path, len(digits.columns))
    if true is None:
        assert not reference.satisfiable(problem.network, problem.region, problem.goal)
    else:
        point = decoded(input_map(problem, digits), true)
        assert problem.region.contains(Rationals.from_fractions(point))
        assert reference.meets(problem.network, problem.goal, point)


@needs_cadical
def test_encode_command(tmp_path, capsys):
    (network := tmp_path / "n.json").write_text(json.dumps(MAJORITY))
    (image := tmp_path / "i.json").write_text("[[1, 1], [1, 1]]")
    output = tmp_path / "f.cnf"

    def witness(*words):
        assert run(["encode", *map(str, words), "--levels", "2", "-o", str(output)]) == 0
        true = by_cadical(output)
        return None if true is None else decoded(json.loads((tmp_path / "f.cnf.map.json").read_text()), true)

    assert sum(witness("sat", network, "--target", 1, "--encoding", "sorter")) >= 3
    assert sum(witness("robustness", network, image, "--norm", "l0", "--radius", 2)) == 2
    assert witness("robustness", network, image, "--norm", "l0", "--radius", 1) is None
    assert witness("occlusion", network, image, "--size", "1x2", "--position", "1,0") == [1, 1, 0, 0]
    for words, message in [
        (["robustness", network, image, "--radius", 1], "levels"),
        (["occlusion", network, image, "--size", 1, "--levels", 2], "position"),
        (["robustness", network, "--radius", 1], "image"),
        (["sat", network, "--radius", 1], "radius"),
    ]:
        assert run(["encode", *map(str, words), "-o", str(output)]) == 2
        assert message in capsys.readouterr().err


def checks(formula, proof):
    return dratify.check_proof(dratify.parse_dimacs(formula), proof).ok


@generate.seeds(120)
def test_every_refutation_has_a_proof_that_checks(seed):
    kind = ["binary", "ternary", "integer"][seed % 3]
    problem = (generate.problem if seed % 7 == 0 else generate.open_problem)(seed, kind=kind)
    with tempfile.TemporaryDirectory() as folder:
        limits = replace(Limits.start(Options(encoding=list(TECHNIQUES)[seed % 4])), proof=Path(folder, "q.1"))
        answer = certified.answer(problem, solve_cnf(problem, limits))
        assert sorted(Path(folder).iterdir()) == list(answer.files)
        assert [path.name for path in answer.files] == ["q.1.cnf", "q.1.drat"] * answer.refuted
        assert not answer.refuted or checks(*(path.read_text() for path in answer.files))


@pytest.mark.parametrize("backend", ["auto", "glucose42", "maplechrono"])
def test_a_damaged_proof_fails(tmp_path, backend):
    (result,) = Task(pigeons(6, 5), SatQuery(backend=backend), proof=tmp_path).results()
    formula, proof = (Path(name).read_text() for name in result.proofs)
    assert result.verdict == "unsat"
    assert checks(formula, proof)
    steps = proof.splitlines(keepends=True)
    assert not checks(formula, "".join(steps[: len(steps) // 4]) + "0\n")
    assert not checks(formula, "1 0\n" + proof)
    assert not checks(formula.replace("\n1 2 3 4 5 0\n", "\n1 -1 0\n"), proof)


def test_no_stale_proof_stays_beside_a_witness(tmp_path):
    list(Task(pigeons(3, 2), SatQuery(), proof=tmp_path).results())
    assert len(list(tmp_path.iterdir())) == 2
    list(Task(pigeons(2, 2), SatQuery(), proof=tmp_path).results())
    assert not list(tmp_path.iterdir())


def test_a_backend_without_proofs_is_refused(tmp_path):
    with pytest.raises(InputError, match="minisat22 writes no proofs"):
        bnnverify.sat(MAJORITY, levels=2, target=1, backend="minisat22", proof=tmp_path)
