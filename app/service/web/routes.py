"""The API. Bodies are passed on unparsed, so their schemas are given to OpenAPI by hand."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Path, Query, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from bnnverify.app.service import metrics
from bnnverify.app.service.errors import NotFound
from bnnverify.app.service.store import files, networks
from bnnverify.app.service.store.jobs import ACTIVE_STATES, JobState
from bnnverify.app.service.web import reader, replies
from bnnverify.app.service.web.desk import Desk
from bnnverify.app.service.web.requests import REQUESTS
from bnnverify.model.certification import CertificationRecord
from bnnverify.model.results import Verdict
from bnnverify.model.version import VERSION

Id = Annotated[str, Path(pattern="^[ -~]+$", max_length=200)]
Wait = Annotated[float, Query(ge=0, le=3600, description="Seconds to wait for the job to end.")]
Offset = Annotated[int, Query(ge=0, lt=1 << 30)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Key = Annotated[
    str | None,
    Header(alias="Idempotency-Key", pattern="^[ -~]+$", max_length=200, description="Makes a retry safe."),
]

_BINARY = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": {"type": "array", "items": _BINARY}}}
_MEANINGS = {
    401: "The token is missing or wrong.",
    403: "A foreign Host, or a request from another site.",
    404: "No such job or network.",
    409: "The network is in use, or the Idempotency-Key was used for another request.",
    413: "Past a limit of size, nesting or memory.",
    422: "Bad input.",
    429: "The queue is full.",
    503: "The database is unavailable.",
    507: "The store's disk is full.",
}


def _errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": replies.Error, "description": _MEANINGS[status]} for status in statuses}


def _body(schemas: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {kind: {"schema": each} for kind, each in schemas.items()}}}


def _desk(request: Request) -> Desk:
    return request.app.state.desk


def _json(text: str) -> Response:
    return Response(text, media_type="application/json")


router = APIRouter(responses=_errors(401, 403, 422, 503))


def _add_query(kind: str) -> None:
    @router.post(
        f"/{kind}",
        name=kind,
        tags=["queries"],
        description=REQUESTS[kind].__doc__,
        response_model=replies.Job,
        response_description="The job has ended.",
        responses={202: {"model": replies.Job, "description": "Follow Location."}, **_errors(404, 409, 413, 429, 507)},
        openapi_extra=_body({"application/json": {"$ref": f"#/components/schemas/{REQUESTS[kind].__name__}"}}),
    )
    async def submit(request: Request, wait: Wait = 10, key: Key = None) -> Response:
        row = await _desk(request).submit(request, kind, key, wait)
        status = 202 if row.state in ACTIVE_STATES else 200
        return Response(replies.job(row), status, {"Location": f"/jobs/{row.id}"}, "application/json")


for _kind in REQUESTS:
    _add_query(_kind)


@router.post(
    "/check",
    tags=["queries"],
    response_model=replies.CheckedCertificate,
    responses=_errors(413, 429),
    openapi_extra=_body({"application/octet-stream": _BINARY}),
)
async def check(request: Request) -> Response:
    """Is this certificate valid? The answer comes directly, and nothing is stored."""
    return _json(await _desk(request).read(request, reader.check, slow=True))


@router.get("/jobs", tags=["jobs"])
async def list_jobs(
    request: Request, state: JobState | None = None, offset: Offset = 0, limit: Limit = 100
) -> replies.JobPage:
    """Jobs without their results, newest first."""
    desk = _desk(request)
    rows = await desk.call(desk.replica.jobs.newest, state, offset, limit + 1)
    return replies.JobPage(items=list(map(replies.entry, rows[:limit])), next=offset + limit if rows[limit:] else None)


@router.get("/jobs/{id}", tags=["jobs"], response_model=replies.Job, responses=_errors(404))
async def get_job(request: Request, id: Id, wait: Wait = 0) -> Response:
    """A job, once it has ended or `wait` has passed."""
    return _json(replies.job(await _desk(request).wait(id, wait)))


@router.get("/jobs/{id}/results", tags=["jobs"], response_model=replies.ResultPage, responses=_errors(404))
async def get_results(request: Request, id: Id, offset: Offset = 0, limit: Limit = 100) -> Response:
    """The results so far, in the order of the images."""
    desk = _desk(request)
    return _json(replies.result_page(*await desk.call(desk.replica.jobs.results, id, offset, limit)))


@router.get("/jobs/{id}/verdicts", tags=["jobs"], responses=_errors(404))
async def get_verdicts(
    request: Request, id: Id, verdict: Verdict | None = None, offset: Offset = 0, limit: Limit = 100
) -> replies.VerdictPage:
    """Which images have which verdict so far, without the evidence."""
    desk = _desk(request)
    rows = await desk.call(desk.replica.jobs.verdicts, id, verdict and verdict.value, offset, limit + 1)
    items = [replies.VerdictEntry(offset=row.place, verdict=row.verdict) for row in rows[:limit]]
    return replies.VerdictPage(items=items, next=rows[limit].place if rows[limit:] else None)


@router.get("/jobs/{id}/input", tags=["jobs"], response_model=replies.JobInput, responses=_errors(404, 413))
async def get_input(request: Request, id: Id, offset: Offset = 0) -> Response:
    """One of a job's images, decoded, and the layout that it shares with a witness."""
    return _json(await _desk(request).read(None, reader.show, id, offset))


@router.get(
    "/jobs/{id}/report",
    tags=["jobs"],
    response_model=CertificationRecord,
    responses={200: {"content": {"text/html": {}, "text/csv": {}}}, **_errors(404, 413)},
)
async def get_report(request: Request, id: Id, format: Literal["json", "html", "csv"] = "json") -> Response:
    """The report of a job of certify, as far as that has come."""
    text = await _desk(request).read(None, reader.report, id, format, slow=True)
    return _json(text) if format == "json" else Response(text, media_type=f"text/{format}")


@router.get(
    "/jobs/{id}/files/{name}",
    tags=["jobs"],
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": {"schema": _BINARY}}}, **_errors(404)},
)
async def get_file(request: Request, id: Id, name: Id) -> Response:
    """A certificate, at the address that its result gives."""
    desk = _desk(request)
    if (content := await desk.call(files.read, desk.replica.database, id, name)) is None:
        raise NotFound(f"name: there is no such job, or it has no file {name!r}")
    return Response(content, media_type="application/octet-stream")


@router.post("/jobs/{id}/cancel", tags=["jobs"], response_model=replies.Job, responses=_errors(404))
async def cancel_job(request: Request, id: Id) -> Response:
    """Stop a job and keep the results that it has. A job that has ended stays as it is."""
    desk = _desk(request)
    if await desk.call(desk.replica.jobs.end, id, "cancelled"):
        metrics.JOBS.labels("cancelled").inc()
        desk.replica.bell.ring(id)
    return _json(replies.job(await desk.wait(id, 0)))


@router.delete("/jobs/{id}", tags=["jobs"], status_code=204, responses=_errors(404))
async def delete_job(request: Request, id: Id) -> None:
    """Stop a job, and delete it with its inputs and results."""
    desk = _desk(request)
    await desk.call(desk.replica.jobs.delete, id)
    desk.replica.bell.ring(id)


@router.post(
    "/networks",
    tags=["networks"],
    response_model=replies.StoredNetwork,
    responses=_errors(413, 429, 507),
    openapi_extra=_body({"application/octet-stream": _BINARY, "multipart/form-data": _FORM}),
)
async def upload_network(request: Request) -> Response:
    """Store a network's or a formula's file, compressed or not. The same file always gets the same id.

    A model with external data is sent as a form, together with those files.
    """
    return _json(await _desk(request).read(request, reader.upload, request.headers.get("content-type", "")))


@router.get("/networks/{id}", tags=["networks"], response_model=replies.StoredNetwork, responses=_errors(404))
async def get_network(request: Request, id: Id) -> Response:
    """A stored network's summary."""
    desk = _desk(request)
    return _json(replies.network(id, await desk.call(networks.summary, desk.replica.database, id)))


@router.delete("/networks/{id}", tags=["networks"], status_code=204, responses=_errors(404, 409))
async def delete_network(request: Request, id: Id) -> None:
    """Delete a network that no unfinished job needs."""
    desk = _desk(request)
    await desk.call(networks.delete, desk.replica.database, id)


@router.get("/health", tags=["service"], responses={503: {"model": replies.Health}})
async def health(request: Request, response: Response) -> replies.Health:
    """Whether this process has reached its database lately, and that has room. It needs no token."""
    replica = _desk(request).replica
    status = "full" if replica.database.full else "ok" if replica.janitor.healthy else "unavailable"
    response.status_code = 200 if status == "ok" else 503
    return replies.Health(status=status, version=VERSION)


@router.get("/metrics", tags=["service"], response_class=PlainTextResponse)
async def get_metrics(request: Request) -> Response:
    """Metrics for Prometheus."""
    desk = _desk(request)
    for state, count in (await desk.call(desk.replica.jobs.count_active)).items():
        metrics.ACTIVE.labels(state).set(count)
    return Response(await desk.call(generate_latest), media_type=CONTENT_TYPE_LATEST)
