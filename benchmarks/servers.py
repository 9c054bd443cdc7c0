"""Throw-away services, workers and PostgreSQL clusters on loopback, for the benchmark and the tests."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import httpx
import psutil

_MAIN = "from bnnverify.app.cli.main import main; main()"


class Process:
    """`bnnverify serve` or `worker`, ready once it has been made. Keywords are its settings."""

    def __init__(self, command: str, directory: Path, **settings: Any) -> None:
        self.command, self.directory, self.settings = command, directory, settings
        self.log = directory / f"{command}.log"
        self.start()

    def start(self) -> None:
        settings = {"data_dir": self.directory / "data", "port": 0, "warm": False} | self.settings
        environment = {name: value for name, value in os.environ.items() if not name.startswith("BNNVERIFY_")}
        environment |= {
            f"BNNVERIFY_{name.upper()}": str(value) for name, value in settings.items() if value is not None
        }
        with self.log.open("a") as log:
            self.process = psutil.Popen(
                [sys.executable, "-c", _MAIN, self.command],
                env=environment,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.output = ""
        while not (line := self.process.stdout.readline()).startswith(("Serving", "Working")):
            if not line:
                raise RuntimeError(f"exit status {self.process.wait()}: {self.log.read_text()[-2000:]}")
            self.output += line
        if self.command == "serve":
            self.settings["port"] = int(line.rpartition(":")[2])  # A restart takes the same.
            self.url = f"http://127.0.0.1:{self.settings['port']}"

    def client(self, **options: Any) -> httpx.Client:
        return httpx.Client(base_url=self.url, timeout=300, trust_env=False, **options)

    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def cpu_times(self) -> dict[psutil.Process, float]:
        """The seconds that the process and each of its living descendants have used."""
        found = {}
        for member in self.family():
            with suppress(psutil.Error):
                found[member] = sum(member.cpu_times()[:2])
        return found

    def cpu_seconds(self) -> float:
        return sum(self.cpu_times().values())

    def busy(self) -> list[psutil.Process]:
        """The descendants that use a core. One that only answers polls is below the bar."""
        before = self.cpu_times()
        time.sleep(0.3)
        used = {member: after - before.get(member, 0) for member, after in self.cpu_times().items()}
        return [member for member, seconds in used.items() if seconds > 0.025 and member != self.process]

    def kill(self) -> None:
        if self.process.poll() is None:
            self.process.kill()
            self.process.communicate()

    def stop(self) -> int:
        """Shut down gracefully, and return the exit status."""
        if self.process.poll() is None:
            self.process.terminate()
            try:
                self.process.communicate(timeout=60)
            except subprocess.TimeoutExpired:
                self.kill()
        return self.process.returncode

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def postgres_programs() -> Path | None:
    """The folder of PostgreSQL's server programs, which Debian keeps off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


def pgbouncer() -> str | None:
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


class Cluster:
    """A PostgreSQL server that listens only on a socket in its own private folder."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._databases = directory, 0
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        if self._user:
            shutil.chown(directory, self._user)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=bnn", "--encoding=UTF8", "--locale=C")

    def control(self, action: str) -> None:
        """`start`, `stop` or `restart`. Stopping is as abrupt as a crash."""
        options = f"-k {self._directory} -c listen_addresses='' -c max_connections=200"
        self._run("pg_ctl", action, "--wait", "--mode=immediate", "--log=log", "-o", options)

    def new_database(self) -> str:
        """The URL of an empty database."""
        self._databases += 1
        self._run("createdb", "--username=bnn", f"--host={self._directory}", f"jobs{self._databases}")
        return f"postgresql://bnn:not-for-logs@/jobs{self._databases}?host={self._directory}"

    @contextmanager
    def pooler(self, url: str) -> Iterator[str]:
        """The URL of a database behind PgBouncer in transaction mode, with fewer connections than clients."""
        settings = f"unix_socket_dir={self._directory}\nlisten_port=6432\nauth_type=any\npool_mode=transaction"
        path = self._directory / "pgbouncer.ini"
        path.write_text(f"[databases]\n*=host={self._directory} user=bnn\n[pgbouncer]\n{settings}\ndefault_pool_size=4")
        with subprocess.Popen([str(pgbouncer()), "--quiet", path], user=self._user) as process:
            try:
                while process.poll() is None and not (self._directory / ".s.PGSQL.6432").exists():
                    time.sleep(0.02)
                yield f"{url}&port=6432"
            finally:
                process.kill()

    def _run(self, program: str, *arguments: str) -> None:
        command = [f"{postgres_programs()}/{program}", *arguments]
        environment = {"PGDATA": str(self._directory / "data"), "PATH": os.defpath}
        subprocess.run(command, cwd=self._directory, env=environment, user=self._user, check=True, capture_output=True)


@contextmanager
def postgres() -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory() as directory:
        cluster = Cluster(Path(directory))
        cluster.control("start")
        try:
            yield cluster
        finally:
            cluster.control("stop")
