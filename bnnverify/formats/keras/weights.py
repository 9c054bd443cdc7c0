"""The description and the weights in a .h5 or a .keras file. Nothing outside the file is ever read."""

import io
import re
from collections import defaultdict
from functools import cached_property
from typing import Any

import h5py
import numpy as np

from bnnverify.formats.files import ZIP, Archive, check_unpacked, decoding
from bnnverify.formats.foreign import refuse_members
from bnnverify.formats.json_values import parse_json
from bnnverify.formats.tracing.signal import check_size
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.rationals import Array

_FILTERS = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32}  # Others load plug-ins.
_CONTAINERS = ("layers", "_layer_checkpoint_dependencies")
_LAYER_PATH = re.compile(rf"(?:{'|'.join(_CONTAINERS)})[/\\](\w+?)(?:_([0-9]{{1,9}}))?")


class Store:
    """`config` describes the model. `weights` must be called for its layers in order."""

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

    def weights(self, kind: str, name: str) -> list[Array]:
        """The variables of the next layer, in the order in which Keras makes them."""
        with decoding("HDF5 file"):
            members = self._numbered(kind) if self._zipped else self._named(name)
            return [self._values(member) for member in members]

    def _named(self, name: str) -> list[Any]:
        group = _member(self._file, f"model_weights/{name}")
        paths = [] if group is None else group.attrs["weight_names"]
        return [_member(group, _as_bytes(path).decode()) for path in paths]

    def _numbered(self, kind: str) -> list[Any]:
        """A .keras file names a layer by its class in snake case and a number, which rises but may skip."""
        name = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", kind).lower()
        if not (paths := self._layer_paths[name]):
            return []
        group = _member(self._file, f"{paths.pop()[1]}/vars")
        return [_member(group, str(index)) for index in range(len(group))]

    @cached_property
    def _layer_paths(self) -> defaultdict[str, list[tuple[int, str]]]:
        """The number and the path of each layer of a class, the last one first."""
        paths = list(self._file)  # Where Windows wrote the file, a backslash joins the container and the layer.
        for container in _CONTAINERS:
            paths += [f"{container}/{name}" for name in _member(self._file, container) or ()]
        found = defaultdict(list)
        for match in filter(None, map(_LAYER_PATH.fullmatch, paths)):
            found[match[1]].append((int(match[2] or 0), match[0]))
        return defaultdict(list, {name: sorted(entries, reverse=True) for name, entries in found.items()})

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
