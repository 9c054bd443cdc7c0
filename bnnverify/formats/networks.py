"""Networks from files. The kind of a file is told by its content, and only its own reader is imported."""

from pathlib import Path

from bnnverify.formats.files import ZIP, decompress, located, read_bytes
from bnnverify.formats.foreign import refuse_start
from bnnverify.formats.json_values import looks_like_json, parse_json
from bnnverify.formats.onnx.external import Beside, files_beside
from bnnverify.model.errors import InputError
from bnnverify.model.network import Network

_HDF5 = b"\x89HDF"
_ONNX = b"\x08"  # Protocol buffers are written in field order, and the first field is ir_version.


def parse_network(data: bytes, beside: Beside | None = None, unquantized: bool = False) -> Network:
    """The network in a JSON, ONNX or Keras file, compressed or not.

    `beside` gives the files with its external data. With `unquantized`, it may have several sums and no staircase.
    """
    data = decompress(data)
    refuse_start(data)
    if looks_like_json(data):
        from bnnverify.formats.json_network import network_from_json

        return network_from_json(parse_json(data))
    if data.startswith(_ONNX):
        from bnnverify.formats.onnx.graph import parse_onnx

        return parse_onnx(data, beside, unquantized)
    if data.startswith((_HDF5, ZIP)):
        from bnnverify.formats.keras.model import parse_keras

        return parse_keras(data, unquantized)
    raise InputError("this is not a network in JSON, ONNX or Keras format" if data else "the file is empty")


def read_network(path: Path | str, unquantized: bool = False) -> Network:
    """The network in a file. Messages start with the path."""
    data = read_bytes(path)
    with located(path):
        return parse_network(data, files_beside(Path(path)), unquantized)
