"""Logs go to standard error: one JSON object a line, or plain text on a terminal."""

import logging
import sys

from pythonjsonlogger.core import RESERVED_ATTRS
from pythonjsonlogger.json import JsonFormatter

log = logging.getLogger("bnnverify.service")


def configure(level: str) -> None:
    """Send this process's logs, and its libraries' warnings, to one handler."""
    handler = logging.StreamHandler()
    if sys.stderr.isatty():
        handler.setFormatter(logging.Formatter("{asctime} {levelname:7} {message}", "%H:%M:%S", "{"))
    else:
        names = {"levelname": "level", "name": "logger"}
        hidden = [*RESERVED_ATTRS, "color_message"]
        handler.setFormatter(
            JsonFormatter([*names, "message"], rename_fields=names, reserved_attrs=hidden, timestamp="time")
        )
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("bnnverify").setLevel(level.upper())
    queue = logging.getLogger("dbos")  # It installs a handler of its own unless it finds one.
    queue.handlers, queue.propagate = [handler], False
