"""What the routes answer. Results are stored as JSON text and spliced in, never parsed and written again."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from bnnverify.app.service.store.jobs import JobState, Row
from bnnverify.app.service.store.packing import unpack_text
from bnnverify.model.cnf import Cnf
from bnnverify.model.results import Progress, Result
from bnnverify.model.summary import Summary


class JobEntry(BaseModel):
    """A job without its result."""

    id: str
    kind: str = Field(description="The query, whose route made it.")
    state: JobState
    created: datetime
    finished: datetime | None
    total: int = Field(description="How many results it will have: one per image.")
    progress: Progress = Field(description="Images of a data set; else positions, cases or radii.")
    verdicts: dict[str, int] = Field(description="How many results there are so far of each verdict.")
    error: str | None = Field(description="Why it failed.")
    request: dict[str, Any] = Field(description='The body as it was sent, with {"omitted": true} for a long value.')


class Job(JobEntry):
    result: Result | None = Field(description="Once done, if there is just one. See /jobs/{id}/results for more.")


class JobPage(BaseModel):
    items: list[JobEntry]
    next: int | None = Field(description="The offset of the next page, or null after the last.")


class ResultPage(BaseModel):
    items: list[Result]
    next: int | None = Field(description="The offset to ask for next, or null once no more can come.")


class VerdictEntry(BaseModel):
    offset: int = Field(description="Of its image within the job.")
    verdict: str


class VerdictPage(BaseModel):
    items: list[VerdictEntry]
    next: int | None = Field(description="The offset of the next page, or null after the last so far.")


class Formula(BaseModel):
    variables: int
    clauses: int

    @classmethod
    def of(cls, cnf: Cnf) -> "Formula":
        return cls(variables=cnf.variables, clauses=len(cnf))


class StoredNetwork(BaseModel):
    id: str = Field(description="The SHA-256 of the file.")
    summary: Summary | Formula


class JobInput(BaseModel):
    """How to draw a job's inputs, and the image that it asks about."""

    shape: list[int] = Field(description="Height, width and channels. A flat input is one row.")
    channels_last: bool = Field(description="Whether flat inputs run pixel by pixel, not channel by channel.")
    image: list[float] | None = Field(description="The image as the network gets it, flat, as the nearest floats.")
    scores: int = Field(description="How many the network has. With one, its classes are -1 and 1.")
    formula: bool = Field(description="Whether the job is about a formula, not a network.")


class CheckedCertificate(BaseModel):
    valid: bool
    claim: str = Field(description="What the certificate states.")
    reason: str | None = Field(description="Why its proof does not show that.")


class Health(BaseModel):
    status: Literal["ok", "unavailable", "full"]
    version: str


class Error(BaseModel):
    detail: str = Field(description="The field and the cause.")


def entry(row: Row) -> JobEntry:
    verdicts = json.loads(row.verdicts)
    progress = Progress(done=sum(verdicts.values()), total=row.total)
    if row.progress and row.state != "done":
        progress = Progress.model_validate_json(row.progress)
    return JobEntry(
        id=row.id,
        kind=row.kind,
        state=row.state,
        created=datetime.fromtimestamp(row.created, UTC),
        finished=row.finished and datetime.fromtimestamp(row.finished, UTC),
        total=row.total,
        progress=progress,
        verdicts=verdicts,
        error=row.error,
        request=json.loads(row.request),
    )


def job(row: Row) -> str:
    return f'{entry(row).model_dump_json()[:-1]},"result":{unpack_text(row.result) if row.result else "null"}}}'


def result_page(results: Iterable[str], following: int | None) -> str:
    return f'{{"items":[{",".join(results)}],"next":{json.dumps(following)}}}'


def network(network_id: str, summary: str) -> str:
    return f'{{"id":"{network_id}","summary":{summary}}}'
