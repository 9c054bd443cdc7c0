"""How values are stored: fitted images as a .npz file of plain arrays, results compressed, and requests abridged."""

import io
import json
import zlib
from dataclasses import fields
from fractions import Fraction
from typing import Any

import numpy as np

from bnnverify.model.images import Images

OMITTED = {"omitted": True}
_LONG = 4000  # Characters of JSON.


def pack(images: Images) -> bytes:
    arrays = {name: np.asarray(value) for name, value in vars(images).items() if value is not None}
    if images.pixels.dtype == object:
        arrays["pixels"] = np.frombuffer(" ".join(map(str, images.pixels.flat)).encode(), np.uint8)
        arrays["fractions"] = np.array(images.pixels.shape)
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays)
    return file.getvalue()


def unpack(data: bytes) -> Images:
    with np.load(io.BytesIO(data)) as file:
        found = {field.name: file[field.name] for field in fields(Images) if field.name in file}
        if "fractions" in file:
            exact = map(Fraction, found["pixels"].tobytes().decode().split())
            found["pixels"] = np.array(list(exact)).reshape(file["fractions"])
    plain = {name: array.tolist() for name, array in found.items() if array.dtype.kind == "U" or not array.ndim}
    return Images(**found | plain)


def pack_text(text: str) -> bytes:
    """A witness repeats few numbers many times, so even the quickest level leaves a ninth."""
    return zlib.compress(text.encode(), 1)


def unpack_text(data: bytes) -> str:
    return zlib.decompress(data).decode()


def abridged(request: dict[str, Any]) -> str:
    """A request as JSON, with `OMITTED` for each value that is long or `...`."""
    short = {name: value if _length(value) <= _LONG else OMITTED for name, value in request.items()}
    return json.dumps(short, ensure_ascii=False).encode(errors="replace").decode()  # No lone surrogate is left.


def _length(value: Any) -> float:
    """Roughly that of its JSON, without reading on once it is long."""
    if isinstance(value, dict | list):
        total = 2.0
        for part in value.items() if isinstance(value, dict) else value:
            if (total := total + 2 + _length(list(part) if isinstance(value, dict) else part)) > _LONG:
                break
        return total
    return float("inf") if value is ... else len(value if isinstance(value, str) else str(value))
