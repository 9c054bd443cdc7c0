"""Fitted images as they are stored: a .npz file of plain arrays, with exact fractions as text."""

import io
from fractions import Fraction

import numpy as np

from bnnverify.model.images import Images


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
        pixels = file["pixels"]
        if "fractions" in file:
            pixels = np.array(list(map(Fraction, pixels.tobytes().decode().split()))).reshape(file["fractions"])
        names = file["names"].tolist() if "names" in file else None
        return Images(pixels, file.get("labels"), names, file.get("indices"))
