"""The report of a `certify` job, which a reader process adds up from the stored results."""

import json
from contextlib import suppress
from functools import lru_cache

from bnnverify.api.census import Census, Certification
from bnnverify.app.service.errors import Full, NotFound
from bnnverify.app.service.store import files, inputs
from bnnverify.app.service.store.database import Database
from bnnverify.app.service.store.jobs import Jobs
from bnnverify.model.results import Result

_KEPT = "report.json"


def report(database: Database, job: str, memory: int, form: str) -> str:
    """What is known so far. That of a done job has the stickers, whose search takes seconds, so it is kept."""
    jobs = Jobs(database)
    if (row := jobs.read(job)).kind != "certify":
        raise NotFound(f"id: only a job of certify has a report, and this is one of {row.kind}")
    if kept := files.read(database, job, _KEPT):
        found = Certification.model_validate_json(kept)
    else:
        census = _census(database, job, memory)
        for place, text in jobs.other_results(job, census.labels):
            census.add(place, Result.model_validate_json(text))
        found = census.report(stickers=row.state == "done")
        if row.state == "done":
            with suppress(Full):
                files.save(database, job, {_KEPT: found.model_dump_json().encode()})
    return {"json": found.model_dump_json, "html": found.html, "csv": found.csv}[form]()


@lru_cache(maxsize=1)
def _census(database: Database, job: str, memory: int) -> Census:
    """Following a running job then costs only its new results."""
    names = json.loads(Jobs(database).read(job).request).get("file_names") or {}
    return Census(inputs.whole(database, job).task(memory).question, names.get("network"), names.get("images"))
