"""A whole run of `certify`: easy images first, with a journal from which it can go on."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from bnnverify.api.census import Census
from bnnverify.api.task import Task
from bnnverify.formats.journal import read_journal
from bnnverify.model.errors import InputError
from bnnverify.model.images import Images
from bnnverify.model.network import Network
from bnnverify.model.queries import CertifyQuery
from bnnverify.model.results import Result
from bnnverify.model.version import VERSION

_FIRST_TIMEOUT, _GROWTH = 0.1, 8  # The rounds before the last take about a seventh of its time.
_PERIOD = 0.5  # Seconds between two calls of `progress`.


class _Finished(BaseModel):
    key: str
    offset: int
    result: Result


class CertifyRun:
    """Making one checks all input and reads the journal. `census` is whole after `finish`, and valid at any time."""

    def __init__(
        self,
        network: Network,
        query: CertifyQuery,
        images: Images,
        memory: Any = None,
        resume: Path | None = None,
        files: tuple[str | None, str | None] = (None, None),
    ) -> None:
        self._network, self._query, self._memory, self._resume = network, query, memory, resume
        self._images = images.fitted(network)
        self.census = Census(Task(network, query, images, memory=memory).question, *files)
        self._tried: dict[int, float] = {}  # The longest time-out that each image has had.
        if resume:
            asked = {
                name: value
                for name, value in self.census.question.statement().items()
                if name not in ("timeout", "threads")
            }
            self._key = hashlib.sha256(
                json.dumps([VERSION, network.digest, self.census.data_hash, asked]).encode()
            ).hexdigest()
            for entry in read_journal(resume, _Finished.model_validate_json, "certify"):
                if entry.key != self._key:
                    raise InputError(
                        f"resume: {resume} is of another network, data set, query or version; name a new file"
                    )
                self._add(entry.offset, entry.result)

    def _add(self, offset: int, result: Result) -> bool:
        self._tried[offset] = max(self._tried.get(offset, 0), result.query["timeout"])
        return self.census.add(offset, result)

    def _timeouts(self) -> Iterator[float]:
        """A sweep takes about as long on every image, so it gains nothing from rounds."""
        timeout = _FIRST_TIMEOUT
        while not self.census.question.mapped and timeout * _GROWTH / 2 <= self._query.timeout:
            yield timeout
            timeout *= _GROWTH
        yield self._query.timeout

    def finish(self, progress: Callable[[], None] = lambda: None) -> None:
        """Each round takes the images that the last one left for lack of time, and gives them more."""
        outcomes, told = self.census.outcomes, time.monotonic()
        for timeout in self._timeouts():
            offsets = [
                offset
                for offset in range(len(self._images))
                if offset not in self._tried
                or (self._tried[offset] < timeout and "timeout" in outcomes.get(offset, ()))
            ]
            if not offsets:
                continue
            query, images = self._query.model_copy(update={"timeout": timeout}), self._images.select(np.array(offsets))
            with closing(Task(self._network, query, images, memory=self._memory).results()) as results:
                for offset, result in zip(offsets, results, strict=True):
                    self._record(
                        offset, result if self._add(offset, result) else result.model_copy(update={"witness": None})
                    )
                    if time.monotonic() > told + _PERIOD:
                        progress()
                        told = time.monotonic()

    def _record(self, offset: int, result: Result) -> None:
        if self._resume:
            with self._resume.open("a", encoding="utf-8") as file:
                file.write(_Finished(key=self._key, offset=offset, result=result).model_dump_json() + "\n")
