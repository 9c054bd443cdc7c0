"""The kernel cache, in processes of their own. These tests also use each private name that `jit.py` takes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

CALLEE = """
from typing import NamedTuple
from bnnverify.solvers.runtime.jit import lean

STEP = 1

class Pair(NamedTuple):
    left: int
    right: int

@lean
def advance(value):
    return value + STEP
"""
KERNEL = """
import callee
from callee import advance
from bnnverify.solvers.runtime.jit import kernel

@kernel
def run(pair):
    return advance(pair.left)

(kind,) = (value for value in vars(callee).values() if hasattr(value, "_fields"))
print(run(kind(10, 20)), "reused" if run._cache_hits else "compiled")
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "main.py").write_text(KERNEL)

    def call(callee=CALLEE, folder=tmp_path / "cache"):
        (tmp_path / "callee.py").write_text(callee)
        done = subprocess.run(
            [sys.executable, "-B", "-c", "import main"],
            cwd=tmp_path,
            env=os.environ | {"NUMBA_CACHE_DIR": str(folder)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip(), done.stderr

    return call


def test_a_kernel_is_reused_until_what_it_reads_changes(run, tmp_path):
    output, said = run()
    assert output == "11 compiled"
    assert "Compiling kernels" in said
    assert run("# A comment.\n" + CALLEE) == ("11 reused", "")
    assert run(CALLEE.replace("value + STEP", "value - STEP"))[0] == "9 compiled"
    assert run(CALLEE.replace("STEP = 1", "STEP = 2"))[0] == "12 compiled"
    assert run(CALLEE.replace("left: int\n    right", "right: int\n    left"))[0] == "21 compiled"
    assert run(CALLEE.replace("Pair", "Couple"))[0] == "11 compiled"
    for file in (tmp_path / "cache").iterdir():
        file.write_bytes(file.read_bytes()[:100])
    assert run()[0] == "11 compiled"


def test_a_kernel_runs_where_no_cache_can_be_written(run, tmp_path):
    output, said = run(folder=tmp_path / "main.py" / "cache")
    assert output == "11 compiled"
    assert "NUMBA_CACHE_DIR" in said


def test_the_clock_stands_still_under_the_compiler_lock():
    from numba.core.compiler_lock import global_compiler_lock

    from bnnverify.solvers.runtime import clock, jit

    assert jit.cgutils.get_or_insert_function and jit.cgutils.true_bit and jit.templates.infer_global
    with global_compiler_lock:
        assert clock.now() == clock.now()


def test_only_one_file_names_the_insides_of_numba():
    sources = [file for folder in ("app", "bnnverify", "encoders", "solvers") for file in (ROOT / folder).rglob("*.py")]
    private = [file.name for file in sources if re.search(r"numba\.core|\b_nrt\b|no_cpython_wrapper", file.read_text())]
    assert private == ["jit.py"]
