"""Keras's saved objects. Each class must be its library's own, and each of its settings must be accounted for."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.rationals import Array

Config = dict[str, Any]

_KERAS = ("keras", "tf_keras", "tensorflow")
_REQUIRED: Any = object()
# Settings of any object that do not bear on what it computes in inference.
_INERT = ("name", "trainable", "autocast", "batch_input_shape")
_INERT_ENDINGS = ("_initializer", "_regularizer", "_constraint")


class LayerConfig:
    """An object's saved settings, which remember what has been read."""

    def __init__(self, config: Config) -> None:
        self._config, self._read = config, set(_INERT)

    def __contains__(self, key: str) -> bool:
        return key in self._config

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        self._read.add(key)
        if default is _REQUIRED and key not in self._config:
            raise InputError(f"its setting {key} is missing")
        return self._config.get(key, default)

    def skip(self, *keys: str) -> None:
        """Account for settings that only bear on training."""
        self._read.update(keys)

    def expect(self, key: str, value: Any) -> None:
        """Refuse any other value of a setting."""
        if (found := self.get(key, value)) != value:
            raise UnsupportedError(f"its setting {key} is {found!r:.60}, but only {value!r:.60} fits")

    def rest(self) -> Config:
        """The settings that are set and have not been read, which now count as read."""
        unread = {key: value for key, value in self._config.items() if key not in self._read and value is not None}
        self._read.update(unread)
        return {key: value for key, value in unread.items() if not key.endswith(_INERT_ENDINGS)}


@contextmanager
def accounted(config: Config) -> Iterator[LayerConfig]:
    """The settings of an object that computes in float32. One that is still unread at the end is refused."""
    settings = LayerConfig(config)
    policy = settings.get("dtype", None) or "float32"
    if isinstance(policy, dict):
        policy = policy["config"]["name"] if list(policy["config"]) == ["name"] else policy["class_name"]
    if policy != "float32":
        raise UnsupportedError(f"it computes in {policy!s:.40}, but only float32 is followed")
    yield settings
    for key in settings.rest():
        raise UnsupportedError(f"its setting {key!r:.60} is not supported")


class Saved(NamedTuple):
    """One layer of a file. `place` names it in messages, and `read` gets its weights, or only the first so many."""

    kind: str
    place: str
    settings: LayerConfig
    stored: int
    read: Callable[[int], list[Array]]

    def variables(self, *present: bool, unused: int = 0) -> list[Any]:
        """The weights, with None for each one that the settings leave out. The `unused` ones come last."""
        if self.stored != sum(present) + unused:
            raise InputError(f"the file has {self.stored} arrays of weights for it, not {sum(present) + unused}")
        given = iter(self.read(sum(present)))
        return [next(given) if flag else None for flag in present]

    @property
    def channels_first(self) -> bool:
        if (layout := self.settings.get("data_format", None)) not in (None, "channels_first", "channels_last"):
            raise InputError(f"{layout!r:.40} is not a data_format")
        return layout == "channels_first"


def check_origin(spec: Config, library: str) -> None:
    """Refuse a user's own class that has the name of a library's. Only newer files say where a class is from."""
    module, name = spec.get("module", library), spec["class_name"]
    roots = _KERAS if library == "keras" else (library,)
    package = (spec.get("registered_name") or "").rpartition(">")[0]
    if str(module).partition(".")[0] not in roots or package not in ("", library):
        raise own_class(spec.get("registered_name") or name, library)


def own_class(name: str, library: str) -> UnsupportedError:
    return UnsupportedError(f"{name!r:.60} is a class of your own, not {library}'s, and its code is not in the file")


def named(spec: str | Config) -> tuple[str, Config]:
    """The name and the settings of a saved function or object."""
    if isinstance(spec, str):
        return spec, {}
    if spec["class_name"] == "function":
        return spec["config"], {}
    return spec["class_name"], spec.get("config") or {}


def is_object(spec: str | Config) -> bool:
    return isinstance(spec, dict) and spec["class_name"] != "function"


def plain(value: Any) -> Any:
    """A saved value with Keras's wrappers of tuples, slices and arrays taken off."""
    if isinstance(value, list):
        return [plain(part) for part in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"start", "stop", "step"}:
        return slice(value["start"], value["stop"], value["step"])
    match value.get("class_name"):
        case "__tuple__" | "TensorShape" | "__numpy__" | "__tensor__" | "__slice__":
            inner = value.get("items", value.get("config"))
            return plain(inner["value"] if isinstance(inner, dict) and "value" in inner else inner)
        case "__ellipsis__":
            return Ellipsis
        case str(name):  # In a .h5 file, QKeras for Keras 3 puts its package before each name.
            value = value | {"class_name": name.removeprefix("qkeras>")}
    return {key: plain(part) for key, part in value.items()}
