"""The ASGI application: the routes, the page, the OpenAPI document, and the status of each error."""

import json
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, Response
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from pydantic.json_schema import models_json_schema
from starlette.requests import ClientDisconnect

from bnnverify.app.service.errors import Busy, Conflict, Full, NotFound, Unavailable
from bnnverify.app.service.logs import log
from bnnverify.app.service.web.access import Access
from bnnverify.app.service.web.desk import Desk
from bnnverify.app.service.web.observe import Observe
from bnnverify.app.service.web.requests import REQUESTS
from bnnverify.app.service.web.routes import router
from bnnverify.model.errors import BnnVerifyError, InputError, LimitError
from bnnverify.model.version import VERSION
from bnnverify.solvers.runtime.pool import Closed

_STATUSES = {NotFound: 404, Conflict: 409, LimitError: 413, InputError: 422, Busy: 429}
_STATUSES |= {Unavailable: 503, Closed: 503, Full: 507}


def application(desk: Desk, token: str | None) -> FastAPI:
    app = FastAPIOffline(
        title="bnnverify",
        summary="An exact verifier for binarized neural networks.",
        version=VERSION,
        redoc_url=None,
        static_url="/docs/files",
        swagger_ui_oauth2_redirect_url="/oauth2-redirect",
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys((BnnVerifyError, RequestValidationError, ClientDisconnect), _refuse),
    )
    app.state.desk = desk
    app.include_router(router)
    app.add_middleware(Access, token=token)
    app.add_middleware(Observe)

    page = Path(str(files("bnnverify.app.page")))
    app.mount("/page", StaticFiles(directory=page))
    app.mount("/examples", StaticFiles(directory=str(files("bnnverify.examples"))))
    app.add_api_route("/", lambda: FileResponse(page / "index.html"), include_in_schema=False)

    generate = app.openapi
    app.openapi = cache(lambda: _completed(generate(), token is not None))  # type: ignore[method-assign]
    return app


async def _refuse(request: Request, error: Exception) -> Response:
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)
    detail = str(error)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        status, detail = 422, f"{first['loc'][1]}: {first['msg']}"
    elif isinstance(error, ClientDisconnect):
        status, detail = 400, "body: the connection closed before its end"
    elif status >= 500:
        log.error("%s", "\n".join([detail, *getattr(error, "__notes__", ())]))
    headers = {"Retry-After": "1"} if status in (429, 503) else None
    # Escaping keeps a reply valid when the message repeats a lone surrogate from the request.
    return Response(json.dumps({"detail": detail}), status, headers, "application/json")


def _completed(document: dict[str, Any], with_token: bool) -> dict[str, Any]:
    """Add what FastAPI cannot see: the bodies of the queries, and the token."""
    models = [(model, "validation") for model in REQUESTS.values()]
    _, schemas = models_json_schema(models, ref_template="#/components/schemas/{model}")  # type: ignore[arg-type]
    document["components"]["schemas"] |= schemas["$defs"]
    if with_token:
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
        document["paths"]["/health"]["get"]["security"] = []
    return document
