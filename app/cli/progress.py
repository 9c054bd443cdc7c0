"""A progress bar on standard error, with the command's own lines printed above it."""

import sys
import threading
from types import TracebackType
from typing import Self

from bnnverify.model.results import Progress

_PERIOD = 0.2  # Seconds between redraws. A command that ends sooner shows no bar and never imports rich.


class Display:
    """Only a terminal gets a bar. It is drawn by a thread of its own, so results pay nothing for it."""

    def __init__(self, total: int) -> None:
        self._total, self._done, self._text = total, 0, ""
        self._within: Progress | None = None
        self._lines: list[str] = []
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._draw, daemon=True) if sys.stderr.isatty() else None

    def __enter__(self) -> Self:
        if self._thread:
            self._thread.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._finished.set()
        if self._thread:
            self._thread.join()
        self._flush()

    def report(self, progress: Progress) -> None:
        """Take the progress within one query."""
        self._within = progress

    def show(self, done: int, text: str) -> None:
        """Set the count, with a text beside the bar."""
        self._done, self._text = done, text

    def advance(self, line: str | None = None) -> None:
        """Count one result, and print its line if it has one."""
        self._done += 1
        if line is not None:
            self._lines.append(line + "\n")
            if not self._thread:
                self._flush()

    def _flush(self) -> None:
        count = len(self._lines)
        sys.stdout.write("".join(self._lines[:count]))
        sys.stdout.flush()
        del self._lines[:count]

    def _draw(self) -> None:
        if self._finished.wait(_PERIOD):
            return
        from rich import progress
        from rich.console import Console

        columns: list[progress.ProgressColumn | str] = [
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            "{task.description}",
        ]
        with progress.Progress(
            *columns, console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
        ) as bar:
            task = bar.add_task("", total=self._total if self._total > 1 else None)
            while not self._finished.wait(_PERIOD):
                within = self._within if self._total == 1 else None
                if self._lines:
                    bar.stop()
                    self._flush()
                    bar.start()
                if within:
                    radius = within.radius
                    text = f"radius from {radius.lower} to {radius.upper or '?'}" if radius else ""
                    bar.update(task, completed=within.done, total=within.total, description=text, refresh=True)
                else:
                    bar.update(task, completed=self._done, description=self._text, refresh=True)
