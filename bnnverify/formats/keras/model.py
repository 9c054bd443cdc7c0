"""Run a saved Keras model on a symbolic input, and collect the network that it computes."""

from contextlib import closing

from bnnverify.formats.keras.layers import IDLE, LAYERS, Saved
from bnnverify.formats.keras.quantizers import Config, named
from bnnverify.formats.keras.weights import Store
from bnnverify.formats.tracing.budget import Budget, tracing
from bnnverify.formats.tracing.outputs import Head, finish
from bnnverify.formats.tracing.signal import Signal
from bnnverify.model.errors import UnsupportedError
from bnnverify.model.network import Network


def parse_keras(data: bytes, unquantized: bool = False) -> Network:
    """The network in a .h5 or a .keras file. No code in it is run."""
    with closing(Store(data)) as store:
        with tracing("the model"):
            entries = _chain(store.config)
            shape = _input_shape(entries[0]["config"])
            value: Signal | Head = Signal.input((1, *shape))
            channels_first = any(entry["config"].get("data_format") == "channels_first" for entry in entries)
            places = [f"layer {entry['config']['name']!r:.100} ({entry['class_name']:.60})" for entry in entries]
        budget = Budget()
        for entry, place in zip(entries, places, strict=True):
            with tracing(place):
                given, value = value, _apply(entry, place, store, value)
                budget.charge(value, [given])
    with tracing("the output"):
        head = value if isinstance(value, Head) else Head(value)
        return finish(head, shape, False if channels_first else None, unquantized)


def _chain(model: Config) -> list[Config]:
    """The layers, each of which must take the one before and nothing else."""
    kind, config = model["class_name"], model["config"]
    if kind not in ("Sequential", "Functional", "Model"):
        raise UnsupportedError(
            f"{kind!r:.60} is a class of its own, but only Sequential and functional models are read"
        )
    entries = config["layers"]
    if kind != "Sequential":
        names = [entry["config"]["name"] for entry in entries]
        for before, name, entry in zip(names, names[1:], entries[1:], strict=False):
            calls = entry["inbound_nodes"]
            if [[source[:3] for source in call] for call in calls] != [[[before, 0, 0]]]:
                raise UnsupportedError(f"layer {name!r:.100} does not take just the layer before it")
            if any(options.get("training") for options in calls[0][0][3:]):
                raise UnsupportedError(f"layer {name!r:.100} is called in training mode")
        if config["output_layers"] != [[names[-1], 0, 0]]:
            raise UnsupportedError("the last layer must be its only output")
    return entries


def _input_shape(config: Config) -> tuple[int, ...]:
    shape = tuple((config.get("batch_input_shape") or config.get("batch_shape") or ())[1:])
    if not shape or not all(isinstance(size, int) for size in shape):
        raise UnsupportedError("its input must have a fixed shape, apart from the batch size")
    return shape


def _apply(entry: Config, place: str, store: Store, value: Signal | Head) -> Signal | Head:
    kind, config = entry["class_name"], entry["config"]
    if kind in IDLE:
        return value
    if kind not in LAYERS:
        raise UnsupportedError("this kind of layer is not supported")
    if isinstance(value, Head):
        raise UnsupportedError(f"it follows a {value.output}, which must end the network")
    name, policy = named(config.get("dtype") or "float32")
    if policy.get("name", name) != "float32":
        raise UnsupportedError(f"it computes in {policy.get('name', name)!s:.40}, but only float32 is followed")
    return LAYERS[kind](value, Saved(kind, place, config, store.weights(kind, config["name"])))
