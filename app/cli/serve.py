"""`serve` and `worker`. Their other settings come from the environment."""

from pathlib import Path
from typing import Annotated

from typer import Option

DataDir = Annotated[Path | None, Option(help="Where jobs and networks are kept. Default: your user data folder.")]
Threads = Annotated[int | None, Option(help="Cores for solving. Default: all.")]


def serve(
    host: Annotated[str | None, Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, Option(help="The port to listen on.", show_default="8000")] = None,
    data_dir: DataDir = None,
    threads: Threads = None,
    worker: Annotated[bool | None, Option(help="Also solve jobs in this process.", show_default="worker")] = None,
) -> None:
    """Serve the HTTP API and the page."""
    from bnnverify.app.service import run
    from bnnverify.app.service.settings import Settings

    run.serve(Settings.load(host=host, port=port, data_dir=data_dir, threads=threads, worker=worker))


def worker(data_dir: DataDir = None, threads: Threads = None) -> None:
    """Solve the jobs of a service. Set BNNVERIFY_DATABASE_URL to its PostgreSQL database."""
    from bnnverify.app.service import run
    from bnnverify.app.service.settings import Settings

    run.work(Settings.load(data_dir=data_dir, threads=threads, worker=True))
