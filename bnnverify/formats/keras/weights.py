"""The description and the weights in a .h5 or a .keras file. Nothing outside the file is ever read."""

import io
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import h5py
import numpy as np

from bnnverify.formats.files import ZIP, Archive, check_unpacked, decoding
from bnnverify.formats.foreign import refuse_members
from bnnverify.formats.json_values import parse_json
from bnnverify.formats.keras.saved import Config
from bnnverify.formats.keras.wiring import name_of
from bnnverify.formats.tracing.signal import check_size
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.rationals import Array

_FILTERS = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32}  # Others load plug-ins.
_CONTAINERS = ("layers", "_layer_checkpoint_dependencies")
_WORDS = re.compile(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])")
_LAYER_PATH = re.compile(rf"(?:{'|'.join(_CONTAINERS)})[/\\](\w+?)(?:_([0-9]{{1,9}}))?")


class Store:
    """`config` describes the model."""

    def __init__(self, data: bytes) -> None:
        self._zipped = data.startswith(ZIP)
        self._unpacked = 0
        if self._zipped:
            archive = Archive(data)
            if not {"config.json", "model.weights.h5"} <= set(archive.names):
                refuse_members(archive.names)
                raise InputError("this zip archive is not a .keras file")
            text, data = archive.read("config.json"), archive.read("model.weights.h5")
        with decoding("HDF5 file"):
            self._file = h5py.File(io.BytesIO(data), "r")
            if not self._zipped:
                if "model_config" not in self._file.attrs:
                    raise InputError("this HDF5 file has no model in it; save with model.save, not save_weights")
                text = _as_bytes(self._file.attrs["model_config"])
        self.config = parse_json(text)

    def close(self) -> None:
        self._file.close()

    def shelf(self) -> "Shelf":
        """The weights of the whole model."""
        return _Numbered(self._file) if self._zipped else _Named(self._file)

    def values(self, members: list[Any], count: int) -> list[Array]:
        """The first few of a shelf's members, read."""
        with decoding("HDF5 file"):
            return [self._values(member) for member in members[:count]]

    def _values(self, dataset: Any) -> Array:
        if not isinstance(dataset, h5py.Dataset):
            raise InputError("one of its weights is missing from the file")
        if dataset.is_virtual or dataset.external:
            raise UnsupportedError("its weights are stored in another file, which is never read")
        settings = dataset.id.get_create_plist()
        if not {settings.get_filter(index)[0] for index in range(settings.get_nfilters())} <= _FILTERS:
            raise UnsupportedError("its weights are compressed by a method other than gzip")
        if dataset.dtype.kind != "f" or dataset.dtype.itemsize != 4:
            raise UnsupportedError(f"its weights are {dataset.dtype!s:.40}, but only float32 is followed")
        check_size(dataset.shape)
        check_size(dataset.chunks or ())
        self._unpacked += dataset.nbytes
        check_unpacked(self._unpacked)
        values = np.asarray(dataset[()], dtype=np.float32)
        if not np.isfinite(values).all():
            raise InputError("its weights hold NaN or infinity")
        return values


class Shelf(Protocol):
    """Where the weights of a layer or a model lie."""

    def members(self) -> list[Any]:
        """A layer's variables, in the order in which Keras makes them."""

    def split(self, entries: list[Config]) -> Sequence["Shelf"]:
        """The shelf of each layer of a model."""


class _Named(NamedTuple):
    """A .h5 file has a group for each layer of the outermost model. In it, paths tell nested layers apart."""

    file: Any
    names: tuple[str, ...] = ()

    def members(self) -> list[Any]:
        with decoding("HDF5 file"):
            group = _member(self.file, f"model_weights/{self.names[0]}")
            paths = [] if group is None else [_as_bytes(path).decode() for path in group.attrs["weight_names"]]
            paths = [path for path in paths if "flip_ratio" not in path]  # A metric of Larq's.
            if len(self.names) > 1:
                paths = [path for path in paths if f"/{path}".rpartition("/")[0].endswith(f"/{self.names[-1]}")]
            return [_member(group, path) for path in paths]

    def split(self, entries: list[Config]) -> Sequence[Shelf]:
        return [_Named(self.file, (*self.names, name_of(entry))) for entry in entries]


class _Numbered(NamedTuple):
    """A .keras file names a layer by its class in snake case and a number, which rises but may skip."""

    file: Any
    path: str | None = ""  # None where the file has nothing.

    def members(self) -> list[Any]:
        with decoding("HDF5 file"):
            group = _member(self.file, f"{self.path}/vars") if self.path else None
            return [_member(group, str(index)) for index in range(0 if group is None else len(group))]

    def split(self, entries: list[Config]) -> Sequence[Shelf]:
        found = defaultdict(list)
        with decoding("HDF5 file"):
            for path in self._paths():
                if match := _LAYER_PATH.fullmatch(path, len(self.path or "") + bool(self.path)):
                    found[match[1]].append((int(match[2] or 0), path))
        queues = {name: iter(sorted(paths)) for name, paths in found.items()}
        kinds = (_WORDS.sub("_", entry["class_name"]).lower() for entry in entries)
        return [_Numbered(self.file, next(queues.get(kind, iter(())), (0, None))[1]) for kind in kinds]

    def _paths(self) -> list[str]:
        if self.path is None:
            return []
        prefix = self.path and f"{self.path}/"
        # Where Windows wrote the file, backslashes join a whole path into one name.
        paths = [name for name in self.file if name.startswith(self.path)]
        for container in _CONTAINERS:
            paths += [f"{prefix}{container}/{name}" for name in _member(self.file, prefix + container) or ()]
        return paths


def _as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else bytes(text)


def _member(group: Any, path: str) -> Any:
    """The object at a path, or None. Each step is looked at before it is taken, since a link may leave the file."""
    for step in path.split("/"):
        if not step or not group.id.links.exists(step.encode()):
            return None
        if group.id.links.get_info(step.encode()).type != h5py.h5l.TYPE_HARD:
            raise UnsupportedError(f"{step!r:.60} is an HDF5 link, which is never followed")
        group = group[step]
    return group
