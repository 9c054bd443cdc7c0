"""What Python callers may pass for a network or for images."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic_core import to_json

from bnnverify.formats.files import decompress, located, read_bytes
from bnnverify.formats.formulas import is_formula, parse_formula
from bnnverify.formats.images import parse_images, read_images
from bnnverify.formats.labels import as_labels
from bnnverify.formats.networks import parse_network, read_network
from bnnverify.formats.onnx.external import Beside, files_beside
from bnnverify.model.cnf import Cnf
from bnnverify.model.errors import InputError
from bnnverify.model.images import Images
from bnnverify.model.network import Network
from bnnverify.model.queries import ClassOptions

NetworkSource = Network | str | os.PathLike[str] | bytes | dict[str, Any]
ImageSource = ArrayLike | str | os.PathLike[str] | bytes | Images


def load(source: NetworkSource, beside: Beside | None = None, unquantized: bool = False) -> Network:
    """A network from a path, a file's bytes or the JSON format as a dict. Load it once to ask many queries.

    With bytes, `beside` maps the name of a file of external data to its bytes, as a dict's `get` does.
    `unquantized` admits a file with several sums and no staircase, as `verify` does.
    """
    if isinstance(source, Network):
        return source
    if isinstance(source, bytes):
        return parse_network(source, beside, unquantized)
    if isinstance(source, str | os.PathLike):
        return read_network(Path(source), unquantized)
    from bnnverify.formats.json_network import network_from_json

    return network_from_json(source)


def save(network: Network, path: str | os.PathLike[str]) -> None:
    """Write the verified network in the JSON format."""
    from bnnverify.formats.json_network import network_to_json

    Path(path).write_bytes(to_json(network_to_json(network)))


def load_subject(source: NetworkSource, beside: Beside | None = None, unquantized: bool = False) -> Network | Cnf:
    """As `load`, but a file may also hold a formula in DIMACS or OPB."""
    if not isinstance(source, str | os.PathLike | bytes):
        return load(source)
    path = None if isinstance(source, bytes) else Path(source)
    data = source if isinstance(source, bytes) else read_bytes(Path(source))
    with located(path or "network"):
        data = decompress(data)
        if is_formula(data, path.name if path else ""):
            return parse_formula(data)
        return parse_network(data, files_beside(path) if path else beside, unquantized)


def load_images(source: ImageSource, labels: ArrayLike | None = None, columns: Any = None) -> Images:
    """Images from an array, a file or folder, or a file's bytes. `labels` replace those that come with them.

    Of a table, `columns` names the inputs.
    """
    columns = None if columns is None else ClassOptions.parse({"names": columns}).names
    if isinstance(source, Images):
        images = source
    elif isinstance(source, bytes):
        images = parse_images(source, columns)
    elif isinstance(source, str | os.PathLike):
        images = read_images(Path(source), None, columns)
    else:
        images = Images(_array(source, "image"), bare=True)
    if labels is None:
        return images
    given = _array(labels, "labels")
    if given.ndim != 1 or given.dtype.kind not in "biuf":
        raise InputError("labels: give one whole number per image")
    with located("labels"):
        return replace(images, labels=as_labels(given))


def _array(value: ArrayLike, name: str) -> np.ndarray:
    try:
        return np.asarray(value)
    except ValueError:
        raise InputError(f"{name}: the rows differ in length") from None
