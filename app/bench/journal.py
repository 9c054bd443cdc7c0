"""Finished runs, one JSON line each, from which an interrupted suite goes on."""

import hashlib
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from bnnverify.app.bench.records import Instance, Record, Setting
from bnnverify.formats.journal import read_journal
from bnnverify.model.version import VERSION


class _Entry(BaseModel):
    key: str
    record: Record


class Journal:
    """The file is made if it is missing. Nothing is added to a file that holds anything else."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._records = {entry.key: entry.record for entry in read_journal(path, _Entry.model_validate_json, "bench")}

    def get(self, key: str) -> Record | None:
        return self._records.get(key)

    def add(self, key: str, record: Record) -> None:
        with self._lock, self._path.open("a", encoding="utf-8") as file:
            file.write(_Entry(key=key, record=record).model_dump_json() + "\n")


def fingerprint(instance: Instance, setting: Setting, options: dict[str, Any], memory: int) -> str:
    """All that a run depends on: a changed file, option, limit or version makes it another."""
    paths = filter(None, (instance.subject, instance.images, instance.labels, instance.property))
    files = [file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
    digests = [_digest(file, file.stat().st_mtime_ns) for file in files if file.is_file()]
    run = (instance.name, instance.kind, instance.select, setting.name, setting.solver, sorted(options.items()))
    return hashlib.sha256(repr((VERSION, run, memory, digests)).encode()).hexdigest()


@lru_cache(maxsize=1 << 14)
def _digest(path: Path, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
