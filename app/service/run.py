"""The two long-running commands, from start to graceful shutdown."""

import logging
import os
import signal
import socket
import threading
from contextlib import closing, suppress
from ipaddress import ip_address
from typing import NoReturn

import uvicorn

from bnnverify.app.service import logs
from bnnverify.app.service.logs import log
from bnnverify.app.service.replica import running
from bnnverify.app.service.settings import Settings
from bnnverify.app.service.web.access import stored_token
from bnnverify.app.service.web.application import application
from bnnverify.app.service.web.desk import Desk
from bnnverify.model.errors import InputError

_DRAIN = 5  # Seconds for requests in flight at a shutdown.


def serve(settings: Settings) -> None:
    """Answer HTTP until SIGINT or SIGTERM."""
    logs.configure(settings.log_level)
    with (
        _listen(settings.host, settings.port) as listener,
        running(settings) as replica,
        closing(Desk(replica)) as desk,
    ):
        address, port = listener.getsockname()[:2]
        token = settings.token.get_secret_value() if settings.token else None
        if token is None and not ip_address(address).is_loopback:
            token = stored_token(settings.data_dir)
        config = uvicorn.Config(
            application(desk, token),
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            http="httptools",
            loop="uvloop",
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=_DRAIN,
        )
        server = uvicorn.Server(config)
        desk.draining = lambda: server.should_exit
        for number in (signal.SIGINT, signal.SIGTERM):  # Uvicorn passes the signal on to this after its own shutdown.
            signal.signal(number, server.handle_exit)
        print(f"Serving on http://{f'[{address}]' if ':' in address else address}:{port}", flush=True)
        server.run([listener])
        log.info("Shutting down")
    _exit()


def work(settings: Settings) -> None:
    """Solve jobs until SIGINT or SIGTERM."""
    logs.configure(settings.log_level)
    with running(settings), suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(f"Working with {settings.threads} thread(s)", flush=True)
        threading.Event().wait()
    _exit()


def _exit() -> NoReturn:
    """Python would join DBOS's threads, and one whose workflow went to another worker waits there for its end."""
    logging.shutdown()
    os._exit(0)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
