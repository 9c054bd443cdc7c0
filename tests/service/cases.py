"""Requests with known answers, and ways to watch a service's processes."""

import base64
import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import httpx
import psutil

from benchmarks.servers import Process
from benchmarks.service import pigeonhole
from tests.shared import ROOT

T = TypeVar("T")

EXAMPLES = ROOT / "examples"
PAPER = json.loads((EXAMPLES / "paper.json").read_text())
IMAGE = json.loads((EXAMPLES / "paper-image.json").read_text())
SMALL = {"network": PAPER, "image": IMAGE, "size": [2, 2]}  # non_robust, at [1, 0] only.
ENDLESS = {"dimacs": pigeonhole(16), "engine": "cnf", "timeout": 600}


def file(data: bytes) -> dict[str, str]:
    return {"base64": base64.b64encode(data).decode()}


def until(condition: Callable[[], T], seconds: float = 120) -> T:
    """The condition's first true value. The limit is generous, so that a loaded machine fails no test."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def solve(client: httpx.Client, kind: str, body: dict[str, Any]) -> dict[str, Any]:
    """The finished job."""
    reply = client.post(f"/{kind}?wait=240", json=body)
    assert reply.status_code == 200 and reply.json()["state"] == "done", reply.text
    return reply.json()


def started(client: httpx.Client, body: dict[str, Any] = ENDLESS) -> str:
    """The path of a `sat` job that is running."""
    path = client.post("/sat?wait=0", json=body).headers["Location"]
    until(lambda: client.get(path).json()["state"] == "running")
    return path


def gone(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def solver_of(service: Process) -> psutil.Process:
    """The solver process that runs the only `ENDLESS` job: the one whose own child is busy."""

    def find() -> psutil.Process | None:
        with suppress(psutil.Error):
            return next((member.parent() for member in service.busy() if member.ppid() != service.process.pid), None)

    return until(find)
