"""The manual's examples run, and its links lead somewhere.

A `console` block has commands after `$`, each followed by its output, in which `...` stands for anything. The
service's tests run the `curl` examples.
"""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.shared import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    found = re.findall(rf"^( *)```{language}\n(.*?)^ *```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    return [re.sub(f"(?m)^{indent}", "", text) for indent, text in found]


# The page on exporting needs the training libraries.
RUNNABLE = [page for page in PAGES if page.name != "export.md" and blocks(page, "(?:console|python)")]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_commands_and_then_python_run_as_shown(page):
    for step in "".join(blocks(page, "console")).split("$ ")[1:]:
        command, _, shown = step.replace("\\\n", "").partition("\n")
        ran = subprocess.run(command, shell=True, capture_output=True, text=True)
        assert ran.returncode in (0, 1, 10, 20), ran.stderr
        assert doctest.OutputChecker().check_output(shown, ran.stdout, doctest.ELLIPSIS), (command, ran.stdout)
    Path("script.py").write_text("".join(blocks(page, "python")), encoding="utf-8")
    ran = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
