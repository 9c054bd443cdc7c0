"""An upload of several files: a model, and those that hold its external data."""

import math
import re
from pathlib import PureWindowsPath
from typing import Any

from python_multipart import create_form_parser

from bnnverify.app.service.store.networks import NetworkFile
from bnnverify.formats.files import decoding
from bnnverify.model.errors import InputError

_MODEL = re.compile(r"\.onnx(\.(gz|bz2|xz))?$", re.IGNORECASE)


def uploaded(body: bytes, content_type: str) -> NetworkFile:
    """Of several files, the model is the one that is named as ONNX, or else the first."""
    if not content_type.lower().startswith("multipart/form-data"):
        return NetworkFile.of_file("stored", body)
    parts: list[Any] = []
    with decoding("form"):
        headers = {"Content-Type": content_type.encode("latin-1")}
        parser = create_form_parser(headers, None, parts.append, {"MAX_MEMORY_FILE_SIZE": math.inf})
        parser.write(body)
        parser.finalize()
        files = {PureWindowsPath(part.file_name.decode()).name: part.file_object.getvalue() for part in parts}
    models = [name for name in files if _MODEL.search(name)] or list(files)[:1]
    if len(models) != 1 or len(files) < len(parts):
        raise InputError("network: send one model, with the files of its external data, each under its own name")
    return NetworkFile.of_file("stored", files.pop(models[0]), files)
