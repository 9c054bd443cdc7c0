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
from bnnverify.solvers.runtime import child, pool
from bnnverify.solvers.runtime.watchdog import Overdue, watched
from tests.shared import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

JOBS = """
import os, re, sys, time
from bnnverify.solvers.runtime import clock, pool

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
    pool.call("child_jobs:hold_the_gil", progress=progress)

def overrun(holding, watch):
    watch.due(0.1)
    watch.tell("so far")
    re.match("(a*)*b", "a" * 99) if holding else time.sleep(600)

def compile_for_long(watch):
    watch.due(0.1)
    clock.pause()
    time.sleep(0.8)
    clock.resume()
    watch.tell("compiled")
    return "done"

def wait_for_a_stop(watch):
    return watch.stop.wait(600)

def hang_in_a_message(progress):
    progress("whole")
    os.write(int(sys.argv[1]), (99).to_bytes(8) + b"half")
    time.sleep(600)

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
    with ThreadPoolExecutor(1) as threads:
        first = threads.submit(pool.call, "os:getpid").result()
    assert pool.call("os:getpid") == first != os.getpid()


def test_progress_arrives_in_order_and_output_is_dropped(capfd):
    heard = []
    assert pool.call("child_jobs:count", [50], progress=heard.append) == "done"
    assert heard == list(range(50))
    assert not capfd.readouterr().out


def test_threads_get_their_own_answers():
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(lambda n: pool.call("operator:neg", [n]), range(60))) == [-n for n in range(60)]


def test_a_stop_kills_native_code():
    heard = []
    with pytest.raises(child.Stopped):
        pool.call("child_jobs:hold_the_gil", stop=lambda: bool(heard), progress=heard.append)
    assert not Path(f"/proc/{heard[0]}").exists()


@pytest.mark.parametrize("holding", [False, True], ids=["pulsing", "silent"])
def test_a_child_that_overruns_is_killed(holding):
    worker, news = child.Child(), []
    with pytest.raises(Overdue) as overdue:
        watched(worker, "child_jobs:overrun", [holding], 0.2, 1 << 30, lambda pulse: news.extend(pulse.news))
    assert overdue.value.seconds >= 0.3 and not worker.alive and (holding or news == ["so far"])


def test_compiling_is_no_overrun_and_a_stop_keeps_the_child():
    worker, news = child.Child(), []
    assert watched(worker, "child_jobs:compile_for_long", [], 0.4, 1 << 30, lambda p: news.extend(p.news)) == "done"
    assert news == ["compiled"]
    assert watched(worker, "child_jobs:wait_for_a_stop", [], 60, 1 << 30, stop=lambda: True) is True
    assert worker.alive


def test_a_pool_replaces_the_dead_and_closing_it_ends_its_calls():
    children = pool.ChildPool(1)
    with children.borrow() as first:
        first.kill()
    with pytest.raises(pool.Closed), children.borrow() as second:
        second.call("child_jobs:hold_the_gil", progress=lambda _: children.close())
    assert first.pid != second.pid and not second.alive


def test_memory_is_limited():
    with pytest.raises(child.OutOfMemory, match="150 MiB"):
        pool.call("child_jobs:hoard", memory=150 << 20)


def test_errors_cross_over():
    with pytest.raises(InputError, match="header"):
        pool.call("bnnverify.formats.dimacs:parse_dimacs", [b"junk"])
    with pytest.raises(EngineError, match="ZeroDivisionError"):
        pool.call("operator:truediv", [1, 0])
    with pytest.raises(child.Crashed, match="exit status 3"):
        pool.call("os:_exit", [3])


def test_a_killed_child_is_a_crash_and_a_dead_idle_one_is_replaced():
    with pytest.raises(child.Crashed, match="signal 9"):
        pool.call("child_jobs:hold_the_gil", progress=lambda pid: os.kill(pid, signal.SIGKILL))
    idle = pool.call("os:getpid")
    os.kill(idle, signal.SIGKILL)
    assert ends(idle)
    assert pool.call("os:getpid") != idle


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
        "import signal\nfrom bnnverify.solvers.runtime import child, pool\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "pool.call('child_jobs:nest', progress=lambda pid: print(pid, flush=True))"
    )
    command = [sys.executable, script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=ROOT) as parent:
        descendants = [int(parent.stdout.readline()) for _ in range(2)]
        parent.send_signal(ending)
    assert [ends(pid) for pid in descendants] == [True, True]


def test_a_warm_child_follows_the_working_directory(tmp_path, monkeypatch):
    pool.call("os:getcwd")
    monkeypatch.chdir(tmp_path)
    assert pool.call("os:getcwd") == str(tmp_path)


def test_a_child_that_hangs_halfway_through_a_message_is_stopped():
    heard = []

    def stop():
        return bool(heard) and time.monotonic() > heard[0] + 0.3

    with pytest.raises(child.Stopped):
        pool.call("child_jobs:hang_in_a_message", stop=stop, progress=lambda _: heard.append(time.monotonic()))
