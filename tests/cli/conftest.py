import shlex

import pytest

from bnnverify.app.cli.main import run
from tests.shared import ROOT


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Run a command line in a scratch folder that has the examples. Returns status, output and errors."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)

    def call(line):
        status = run(shlex.split(line))
        return status, *capsys.readouterr()

    return call
