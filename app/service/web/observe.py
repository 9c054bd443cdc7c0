"""What every reply gets: security headers, a count, and a line in the log."""

import logging
import time
from http import HTTPMethod

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bnnverify.app.service import metrics
from bnnverify.app.service.logs import log

_POLICY = (
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "style-src 'self' 'unsafe-inline'"  # A report holds its own styles.
)
_DOCS_POLICY = _POLICY + "; script-src 'self' 'unsafe-inline'"  # For Swagger UI.
_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"referrer-policy", b"same-origin")]


class Observe:
    """ASGI middleware. Labels name routes, not paths, so a caller cannot make them grow."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status = time.perf_counter(), 500

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, policy = message["status"], _DOCS_POLICY if scope["path"] == "/docs" else _POLICY
                message["headers"] = [*message["headers"], *_HEADERS, (b"content-security-policy", policy.encode())]
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        finally:
            seconds = time.perf_counter() - start
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
            route = getattr(scope.get("route"), "path", "other")
            metrics.REQUESTS.labels(method, route, status).inc()
            metrics.SECONDS.labels(route).observe(seconds)
            fields = {"method": method, "route": route, "status": status, "seconds": round(seconds, 4)}
            level = logging.DEBUG if method == "GET" and status < 400 else logging.INFO  # Pages and probes poll.
            log.log(level, "%s %s %d", method, route, status, extra=fields)
