"""Who may call: whoever has the token. Without one, any program on this machine, but no other site's page."""

import os
import secrets
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from bnnverify.app.service.logs import log
from bnnverify.model.errors import InputError

# These hold nothing of any user's, and a browser must load them before it can send a token.
_OPEN_PATHS = ("/", "/health", "/docs", "/openapi.json")
_OPEN_FOLDERS = ("/page/", "/examples/", "/docs/")


def stored_token(directory: Path) -> str:
    """The token in a private file. A new one is shown once, and never through the log."""
    path = directory / "token"
    directory.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError), os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        print(token := secrets.token_urlsafe(32), file=file)
        print(f"Requests need the header  Authorization: Bearer {token}", flush=True)
    log.info("Requests need the bearer token in %s", path)
    if not (token := path.read_text().strip()):
        raise InputError(f"{path} is empty; delete it to get a new token")
    return token


class Access:
    """ASGI middleware that refuses a request before any of its body is read."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path = Headers(scope=scope), scope["path"]
        is_open = scope["method"] in ("GET", "HEAD") and (path in _OPEN_PATHS or path.startswith(_OPEN_FOLDERS))
        if self._token is None:
            refusal = _check_local(headers, is_open)
        else:
            refusal = None if is_open else _check_token(headers, self._token)
        await (refusal or self._app)(scope, receive, send)


def _check_token(headers: Headers, token: str) -> Response | None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and secrets.compare_digest(given.strip().encode("latin-1"), token.encode()):
        return None
    detail = "Authorization: send this service's token as `Bearer TOKEN`"
    return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})


def _check_local(headers: Headers, is_open: bool) -> Response | None:
    """A foreign Host is how DNS rebinding looks. Browsers name the calling site in Origin and Sec-Fetch-Site."""
    host = headers.get("host", "")
    if not _is_loopback(host):
        detail = "Host: without a token only localhost is served; set BNNVERIFY_TOKEN to use another name"
        return JSONResponse({"detail": detail}, 403)
    own = f"http://{host}"
    foreign = headers.get("origin", own) != own or headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    if foreign and not is_open:
        return JSONResponse({"detail": "Origin: requests from other sites are refused"}, 403)
    return None


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False
