"""Child processes answer, stop when told, and never outlive their parent. Deadlines here only catch hangs."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bnnverify.model.errors import EngineError, InputError
from bnnverify.solvers.runtime import child
from tests.shared import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

JOBS = """
import os, re
from bnnverify.solvers.runtime import child

def count(up_to, progress):
    for number in range(up_to):
        progress(number)
    print("noise")
    return "done"

def hold_the_gil(progress):
    progress(os.getpid())
    re.match("(a*)*b", "a" * 99)

def nest(progress):
    progress(os.getpid())
    child.call("child_jobs:hold_the_gil", progress=progress)

def hoard():
    held = b"x" * (200 << 20)
    re.match("(a*)*b", "a" * 99)
"""


@pytest.fixture(autouse=True)
def jobs(tmp_path, monkeypatch):
    (tmp_path / "child_jobs.py").write_text(JOBS)
    monkeypatch.syspath_prepend(tmp_path)


def ends(pid):
    for _ in range(1000):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z"):
                return True
        except OSError:
            return True
        time.sleep(0.01)
    os.kill(pid, signal.SIGKILL)
    return False


def test_a_child_stays_warm_after_the_thread_that_made_it_ends():
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(child.call, "os:getpid").result()
    assert child.call("os:getpid") == first != os.getpid()


def test_progress_arrives_in_order_and_output_is_dropped(capfd):
    heard = []
    assert child.call("child_jobs:count", [50], progress=heard.append) == "done"
    assert heard == list(range(50))
    assert not capfd.readouterr().out


def test_threads_get_their_own_answers():
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda n: child.call("operator:neg", [n]), range(60))) == [-n for n in range(60)]


def test_a_stop_kills_native_code():
    heard = []
    with pytest.raises(child.Stopped):
        child.call("child_jobs:hold_the_gil", stop=lambda: bool(heard), progress=heard.append)
    assert not Path(f"/proc/{heard[0]}").exists()


def test_memory_is_limited():
    with pytest.raises(child.OutOfMemory, match="150 MiB"):
        child.call("child_jobs:hoard", memory=150 << 20)


def test_errors_cross_over():
    with pytest.raises(InputError, match="header"):
        child.call("bnnverify.formats.dimacs:parse_dimacs", [b"junk"])
    with pytest.raises(EngineError, match="ZeroDivisionError"):
        child.call("operator:truediv", [1, 0])
    with pytest.raises(child.Crashed, match="exit status 3"):
        child.call("os:_exit", [3])


def test_a_killed_child_is_a_crash_and_a_dead_idle_one_is_replaced():
    with pytest.raises(child.Crashed, match="signal 9"):
        child.call("child_jobs:hold_the_gil", progress=lambda pid: os.kill(pid, signal.SIGKILL))
    idle = child.call("os:getpid")
    os.kill(idle, signal.SIGKILL)
    assert ends(idle)
    assert child.call("os:getpid") != idle


def test_another_thread_can_kill_a_call():
    worker = child.Child()
    with pytest.raises(child.Crashed):
        worker.call("child_jobs:hold_the_gil", progress=lambda _: threading.Thread(target=worker.kill).start())
    assert not worker.alive


def test_a_module_in_the_working_directory_is_not_imported(tmp_path, monkeypatch):
    (folder := tmp_path / "elsewhere").mkdir()
    (folder / "pickle.py").write_text("raise SystemExit(9)")
    monkeypatch.chdir(folder)
    assert child.Child().call("operator:neg", [1]) == -1


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_no_descendant_outlives_a_script_without_a_main_guard(tmp_path, ending):
    script = tmp_path / "script.py"
    script.write_text(
        "import signal\nfrom bnnverify.solvers import child\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "child.call('child_jobs:nest', progress=lambda pid: print(pid, flush=True))"
    )
    command = [sys.executable, script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=ROOT) as parent:
        descendants = [int(parent.stdout.readline()) for _ in range(2)]
        parent.send_signal(ending)
    assert [ends(pid) for pid in descendants] == [True, True]


def test_a_warm_child_follows_the_working_directory(tmp_path, monkeypatch):
    child.call("os:getcwd")
    monkeypatch.chdir(tmp_path)
    assert child.call("os:getcwd") == str(tmp_path)
