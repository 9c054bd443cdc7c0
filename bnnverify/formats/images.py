"""Images and data sets. The kind of a file is told by its content."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bnnverify.formats.arrays import is_array, parse_array
from bnnverify.formats.features import parse_samples
from bnnverify.formats.files import MAX_UNPACKED, ZIP, Archive, as_text, check_unpacked, decompress, located, read_bytes
from bnnverify.formats.json_values import file_from_json, looks_like_json, numbers_or_fractions, parse_json
from bnnverify.formats.labels import as_labels, parse_labels
from bnnverify.formats.pictures import is_picture, parse_picture
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.images import Images

_IMAGE_KEYS = ("images", "image", "x_test", "test_images", "x", "data", "inputs")
_LABEL_KEYS = ("labels", "label", "y_test", "test_labels", "y", "targets", "target")
_PICTURES = {".png", ".jpg", ".jpeg", ".pgm", ".ppm"}
_UNREAD_PICTURES = {".bmp", ".gif", ".tif", ".tiff", ".webp", ".heic", ".avif"}
_TABLE = re.compile(rb"\xff\xfe|\xfe\xff|(?!P[1-4]\s)(?=[^\0]*\Z)[^,;\t\r\n]*[,;\t\r\n]")  # Text, with a separator.

Columns = Sequence[str] | None


def parse_images(data: bytes, columns: Columns = None) -> Images:
    """The content of an image or data-set file, compressed or not. Of a table, `columns` names the inputs."""
    data = decompress(data)
    return images_from_json(parse_json(data), columns) if looks_like_json(data) else _parse_other(data, columns)


def _parse_other(data: bytes, columns: Columns) -> Images:
    if is_picture(data):
        return Images(parse_picture(data))
    if is_array(data):
        return Images(parse_array(data), bare=True)
    if data.startswith(ZIP):
        return _parse_npz(Archive(data))
    if _TABLE.match(data[: 1 << 12]):
        return parse_samples(as_text(data), columns)
    raise InputError(
        "this is not a PNG, JPEG, PGM, PPM, .npy, .npz, IDX, JSON or CSV file" if data else "the file is empty"
    )


def _parse_npz(archive: Archive) -> Images:
    members = {name.removesuffix(".npy").lower(): name for name in archive.names if name.endswith(".npy")}
    images = next((key for key in _IMAGE_KEYS if key in members), None)
    labels = next((key for key in _LABEL_KEYS if key in members), None)
    if images is None:
        others = [key for key in members if key != labels]
        if len(others) != 1:
            raise InputError(f'a .npz file needs an array named "images"; this one has {list(members)!s:.200}')
        images = others[0]
    with located(images):
        pixels = parse_array(archive.read(members[images]))
    if labels is None:
        return Images(pixels, bare=True)
    with located(labels):
        return Images(pixels, as_labels(parse_array(archive.read(members[labels]))), bare=True)


def images_from_json(value: Any, columns: Columns = None) -> Images:
    """A nested array, `{"base64": …}` holding a file, or a list of single images in those forms."""
    if isinstance(value, dict):
        return _from_base64(value, columns)
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return _stack((f"image {index}", _list_item(index, item)) for index, item in enumerate(value))
    if not isinstance(value, list | tuple | np.ndarray):
        raise InputError('give a nested array of numbers, or {"base64": …} holding an image file')
    return Images(numbers_or_fractions(value))


def _list_item(index: int, item: Any) -> Images:
    with located(f"image {index}"):
        return _from_base64(item) if isinstance(item, dict) else Images(numbers_or_fractions(item))


def _from_base64(value: dict[str, Any], columns: Columns = None) -> Images:
    data = decompress(file_from_json(value))
    return Images(numbers_or_fractions(parse_json(data))) if looks_like_json(data) else _parse_other(data, columns)


def _stack(parts: Iterable[tuple[str, Images]], limit: int = MAX_UNPACKED) -> Images:
    """Single images of one shape as a data set. Each is decoded only if those before it were in order."""
    found: list[tuple[str, Images]] = []
    for name, part in parts:
        found.append((name, part))
        first_name, first = found[0]
        if part.pixels.shape != first.pixels.shape:
            raise InputError(f"{name} has shape {list(part.pixels.shape)}, but {first_name} {list(first.pixels.shape)}")
        if (part.pixels.dtype == np.uint8) != (first.pixels.dtype == np.uint8):
            raise InputError(f"only one of {first_name} and {name} is 8-bit, so their scales would differ")
        check_unpacked(len(found) * part.pixels.nbytes, limit)
    labels = [part.labels for _, part in found if part.labels is not None]
    pixels, bare = np.stack([part.pixels for _, part in found]), all(part.bare for _, part in found)
    return Images(pixels, np.concatenate(labels) if labels else None, bare=bare)


def read_images(path: Path | str, labels: Path | str | None = None, columns: Columns = None) -> Images:
    """One image, a data set or a folder of images. A file of labels overrides the data set's own."""
    path = Path(path)
    images = _read_folder(path) if path.is_dir() else _read_file(path, columns)
    if labels is None:
        return images
    data = read_bytes(labels)
    with located(labels):
        return replace(images, labels=parse_labels(data, images.names))


def _read_file(path: Path, columns: Columns = None) -> Images:
    data = read_bytes(path)
    with located(path):
        return parse_images(data, columns)


def _natural(path: Path) -> tuple[list[Any], str]:
    """A key that puts 2.png before 10.png."""
    pieces = re.split(r"([0-9]+)", path.name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], path.name


def _read_folder(folder: Path) -> Images:
    """The pictures in a folder or, if it has none, its arrays. Notes and label files may lie beside them."""
    try:
        files = sorted((path for path in folder.iterdir() if not path.name.startswith(".")), key=_natural)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None
    if unread := [path for path in files if path.suffix.lower() in _UNREAD_PICTURES]:
        raise UnsupportedError(f"{unread[0]}: this format is not read; save the image as PNG")
    for suffixes in (_PICTURES, {".npy", ".json"}):
        if chosen := [path for path in files if path.suffix.lower() in suffixes and path.stem.lower() != "labels"]:
            images = _stack((str(path), _read_file(path)) for path in chosen)
            return replace(images, names=[path.name for path in chosen])
    raise InputError(f"{folder}: the folder holds no PNG, JPEG, PGM, PPM, .npy or JSON image")
