"""PNG, JPEG and binary PGM/PPM files as 8-bit pixels. What has no exact 8-bit reading is refused."""

import io
import re

import numpy as np

from bnnverify.formats.files import decoding
from bnnverify.model.errors import LimitError, UnsupportedError
from bnnverify.model.network import MAX_WIDTH
from bnnverify.model.rationals import Array

_START = re.compile(rb"\x89PNG|\xff\xd8\xff|P[56]\s")


def is_picture(data: bytes) -> bool:
    """Whether the data starts as one of these formats does."""
    return bool(_START.match(data))


def parse_picture(data: bytes) -> Array:
    """[height, width] for grey, else [height, width, 3], as stored: no rotation and no colour profile."""
    from PIL import JpegImagePlugin, PngImagePlugin, PpmImagePlugin

    # Image.open would try other decoders too, and warn about sizes that are refused here.
    readers = {0x89: PngImagePlugin.PngImageFile, 0xFF: JpegImagePlugin.JpegImageFile}
    with decoding("image"), readers.get(data[0], PpmImagePlugin.PpmImageFile)(io.BytesIO(data)) as image:
        if image.width * image.height > MAX_WIDTH:
            raise LimitError(f"{image.width}×{image.height} pixels are more than the limit of {MAX_WIDTH}")
        if getattr(image, "is_animated", False):
            raise UnsupportedError("the image is animated; save one frame")
        # Pillow would silently cut 16-bit colour to 8 bits, and round a PPM whose maximum is not 255.
        tile = image.tile[0]
        if ";16" in str(tile.args) or tile.codec_name == "ppm" or image.mode in ("I", "CMYK"):
            raise UnsupportedError("the image is not 8-bit grey or RGB; save it so, or give a float array")
        pixels = np.asarray(image.convert("RGBA"))
        mode = image.mode
    if (pixels[:, :, 3] != 255).any():
        raise UnsupportedError("the image has transparent pixels, whose value is unknown; put it on a background")
    grey = mode in ("1", "L", "LA") or (mode == "P" and (pixels[:, :, :3] == pixels[:, :, :1]).all())
    return np.ascontiguousarray(pixels[:, :, 0] if grey else pixels[:, :, :3])
