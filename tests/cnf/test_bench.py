"""`bench`, through the command line."""

import csv
import gzip
import json

import pytest

from bnnverify.app.bench import runner
from bnnverify.app.bench.records import Instance, Record, Setting
from bnnverify.app.bench.report import scores
from bnnverify.app.bench.suite import read_suite
from bnnverify.app.cli.main import run
from bnnverify.model.errors import InputError
from tests.cnf.formulas import pigeons, random_clauses, saved
from tests.shared import SHARED, needs_shared

NETWORK = {
    "range": [0, 1],
    "layers": [{"weights": [[1, 1, 1, 1]], "bias": [-2.5]}, {"weights": [[-1], [1]], "bias": [0, 0]}],
}
PROPERTY = "".join(f"(declare-const X_{i} Real)(assert (>= X_{i} 0.9))(assert (<= X_{i} 1))" for i in range(4))
PROPERTY += "(declare-const Y_0 Real)(declare-const Y_1 Real)(assert (>= Y_0 Y_1))"
QUERIES = """kind,network,images,select,range,levels,norm,radius,mode,size,position,target,expected
robustness,n.json,i.json,0,0 1,2,l0,1,,,,,robust
robustness,n.json,i.json,0,"0,1",2,l0,2,,,,,non_robust
occlusion,n.json,i.json,,,2,,,free,1x2,"0,0",,non_robust
sat,n.json,,,,2,,,,,,1,sat
"""
SOLVERS = """
import os, re
def lying(instance, options, memory): return "unsat", "liar"
def hanging(instance, options, memory): re.match("(a*)*b", "a" * 99)
def crashing(instance, options, memory): os._exit(1)
"""


@pytest.fixture
def bench(capsys):
    """Gives the exit status and the runs."""

    def command(*words):
        status = run(["bench", *map(str, words), "--json", "--threads", "1"])
        return status, [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return command


@pytest.fixture
def formulas(tmp_path):
    folder = tmp_path / "suite"
    saved(pigeons(3, 3), folder / "=fits.cnf")
    (folder / "deep").mkdir()
    (folder / "deep/full.CNF.gz").write_bytes(gzip.compress(saved(pigeons(4, 3), tmp_path / "full").read_bytes()))
    (folder / "torn.cnf").write_text("p cnf 1 2\n1 0\n")
    (folder / "answers.csv").write_text("file,answer\n=fits.cnf,SAT\ndeep/full.CNF,UNSATISFIABLE\n")
    return folder


@pytest.fixture
def networks(tmp_path):
    (tmp_path / "n.json").write_text(json.dumps(NETWORK | {"input_shape": [2, 2]}))
    (tmp_path / "i.json").write_text("[[1, 1], [1, 1]]")
    (tmp_path / "p.vnnlib.gz").write_bytes(gzip.compress(PROPERTY.encode()))
    return tmp_path


def test_settings_are_compared_and_written(bench, formulas, tmp_path):
    files = "-o", tmp_path / "runs.csv", "--plot", tmp_path / "cactus.svg"
    status, runs = bench(formulas, "--engine", "cnf,cpsat", "--backend", "minisat22,glucose42", "--jobs", 2, *files)
    assert status == 0
    assert [run["setting"] for run in runs] == ["cnf/minisat22", "cnf/glucose42", "cpsat"] * 3
    outcomes = [(run["status"], run["verdict"], run["expected"]) for run in runs]
    assert outcomes == [("solved", "sat", "sat")] * 3 + [("solved", "unsat", "unsat")] * 3 + [outcomes[-1]] * 3
    assert runs[-1]["status"] == "refused"
    assert "declares 2 clauses" in runs[-1]["message"]
    with (tmp_path / "runs.csv").open() as file:
        assert [row["instance"] for row in csv.DictReader(file)][::3] == ["'=fits.cnf", "deep/full.CNF.gz", "torn.cnf"]
    assert "cpsat (2)" in (tmp_path / "cactus.svg").read_text()


def test_a_mismatch_fails_the_run(bench, formulas, tmp_path):
    (answers := tmp_path / "other.csv").write_text("File;Answer\r\n=fits.cnf;unsat\r\n")
    status, runs = bench(formulas, "--engine", "cnf", "--answers", answers, "-o", tmp_path / "runs.json")
    assert (status, [run["status"] for run in runs]) == (1, ["wrong", "solved", "refused"])
    assert json.loads((tmp_path / "runs.json").read_text())["scores"][0]["wrong"] == 1
    answers.write_text("file,answer\nelse.cnf,sat\n")
    assert bench(formulas, "--answers", answers) == (2, [])


def test_resuming_repeats_only_what_is_new(bench, formulas, tmp_path):
    journal = tmp_path / "journal"
    words = formulas, "--engine", "cnf", "--resume", journal
    first = bench(*words)
    journal.write_bytes(journal.read_bytes()[:-20])
    assert bench(*words) == first
    saved(pigeons(3, 2), formulas / "=fits.cnf")
    status, runs = bench(*words)
    assert (status, runs[0]["status"], runs[1:]) == (1, "wrong", first[1][1:])
    assert len(journal.read_text().splitlines()) == 4
    assert bench(formulas, "--resume", formulas / "torn.cnf") == (2, [])
    assert (formulas / "torn.cnf").read_text() == "p cnf 1 2\n1 0\n"


def test_a_time_out_is_unsolved(bench, tmp_path):
    status, (record,) = bench(saved(random_clauses(600), tmp_path / "hard.cnf"), "--engine", "cnf", "--timeout", 0.3)
    assert (status, record["status"], record["verdict"]) == (0, "unsolved", "unknown")


def test_solvers_that_lie_hang_or_crash(tmp_path, monkeypatch):
    (tmp_path / "bad_solvers.py").write_text(SOLVERS)
    monkeypatch.syspath_prepend(tmp_path)
    bad = [Setting(name, {"timeout": 0.1}, f"bad_solvers:{name}") for name in ("lying", "hanging", "crashing")]
    instance = Instance("fits", "sat", saved(pigeons(3, 3), tmp_path / "fits.cnf"), {})
    records = runner.run([instance], [Setting("ours", {"engine": "cnf"}), *bad])
    assert [record.status for record in records] == ["solved", "wrong", "unsolved", "failed"]


def test_par2_charges_twice_the_time_out():
    common = {"instance": "a", "setting": "s", "timeout": 10}
    records = [Record(status="solved", verdict="sat", seconds=4, **common), Record(status="unsolved", **common)]
    assert [(score.solved, score.seconds, score.par2) for score in scores(records)] == [(1, 4, 12)]


def test_a_table_of_queries(bench, networks):
    (networks / "queries.csv").write_text(QUERIES)
    status, runs = bench(networks, "--engine", "cnf")
    assert (status, [run["status"] for run in runs]) == (0, ["solved"] * 4)
    assert [run["verdict"] for run in runs] == ["robust", "non_robust", "non_robust", "sat"]


def test_a_title_above_the_header_is_skipped(networks):
    (table := networks / "queries.csv").write_text(QUERIES)
    clean = read_suite(table)
    table.write_text(f"sep=,\nOne kind of query; and another; and a third\n\n{QUERIES}", newline="\r\n")
    assert read_suite(table) == clean


def test_the_competitions_table_omits_gz(bench, networks):
    (networks / "instances.csv").write_text("n.json,p.vnnlib,480.0\n")
    status, (record,) = bench(networks / "instances.csv")
    assert (status, record["verdict"], record["timeout"]) == (0, "unsat", 480)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kind,", "type,", "line 1: the header has no column kind"),
        ("mode", "norm", "line 1: .* 'norm' twice"),
        ("radius", "raduis", "line 2: raduis: robustness has no such option"),
        ('"0,0"', "0,0", "line 4: a cell is under no heading"),
        ("sat,n.json", "sat,m.json", "line 5: there is no file"),
        (",robust\n", ",safe\n", "line 2: 'safe' is not an answer"),
        ("0 1", "0 1 2", "line 2: range"),
        ("occlusion,n.json,i.json", "occlusion,n.json,", "line 4: images"),
    ],
)
def test_slips_in_a_table_are_named_before_the_run(networks, old, new, message):
    (networks / "queries.csv").write_text(QUERIES.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_suite(networks)


def test_the_generated_suite_has_its_stated_answers(bench):
    status, runs = bench("--engine", "cnf")
    assert (status, {run["status"] for run in runs}) == (0, {"solved"})
    assert {run["expected"] for run in runs} == {"sat", "unsat"}


@needs_shared
def test_published_suites_are_listed_whole():
    assert len(read_suite(SHARED / "public/traffic-signs")) == 45
    assert sum(instance.expected is not None for instance in read_suite(SHARED / "public/satlib")) == 146


def test_different_queries_cannot_share_a_name(networks):
    (networks / "queries.csv").write_text("name,kind,network,target\na,sat,n.json,0\na,sat,n.json,1\n")
    with pytest.raises(InputError, match="two different queries have the name 'a'"):
        read_suite(networks)
