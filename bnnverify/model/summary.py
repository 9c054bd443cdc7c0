"""What `inspect` and the service say about a network."""

import math
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from bnnverify.model.chain import Layer
from bnnverify.model.constant import constant_class
from bnnverify.model.linear import Conv, Sparse
from bnnverify.model.network import Network, Output
from bnnverify.model.nodes import Steps
from bnnverify.model.sliding import Sliding


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class LayerSummary(_Record):
    """One affine layer, with its sign and its pool."""

    kind: Literal["dense", "sparse", "conv"]
    inputs: int
    neurons: int
    output_shape: list[int] = Field(description="What the next layer gets, after any pool.")
    weights: int = Field(description="How many weights there are, zeros included. A filter counts once.")
    nonzero: int
    sparsity: float = Field(description="The share of the weights that are 0.")
    values: Literal["binary", "ternary", "integer", "real"] = Field(description="What the weights are.")
    sign_of_zero: Literal[-1, 0, 1] | None = Field(description="sign(0). The last layer has no sign.")
    window: str | None = Field(description="A convolution's kernel, stride, padding, dilation and groups.")
    pool: str | None


class Summary(_Record):
    """A network's input, layers and output."""

    digest: str = Field(description="A SHA-256 of the verified network.")
    input_shape: list[int]
    channels_last: bool
    input_stage: str = Field(description="What happens to each input before the first layer.")
    range: str = Field(description="The range that a query assumes if it gives none.")
    layers: list[LayerSummary]
    scores: int
    output: Output = Field(description="What the file does with the scores at its end.")
    constant_class: int | None = Field(None, description="The class of every input, if that is evident.")
    neurons: int
    nonzero_weights: int


def summarize(network: Network) -> Summary:
    """Describe a network."""
    layers = [_layer(layer, hidden=index < len(network.layers)) for index, layer in enumerate(network.layers, 1)]
    return Summary(
        digest=network.digest,
        input_shape=list(network.input_shape),
        channels_last=network.channels_last,
        input_stage=_input_stage(network),
        range=_range(network),
        layers=layers,
        scores=network.scores,
        output=network.output,
        constant_class=constant_class(network),
        neurons=sum(layer.neurons for layer in layers),
        nonzero_weights=sum(layer.nonzero for layer in layers),
    )


def _layer(layer: Layer, hidden: bool) -> LayerSummary:
    linear, pool = layer.linear, layer.pool
    conv = linear if isinstance(linear, Conv) else None
    weights = conv.weights.size if conv else linear.inputs * linear.outputs
    nonzero = int(np.count_nonzero(linear.weights))
    whole = (linear.weights == np.rint(linear.weights)).all()
    small = np.abs(linear.weights).max(initial=0) <= 1
    shaped = pool or conv
    return LayerSummary(
        kind="conv" if conv else "sparse" if isinstance(linear, Sparse) else "dense",
        inputs=linear.inputs,
        neurons=linear.outputs,
        output_shape=list(shaped.output_shape) if shaped else [linear.outputs],
        weights=weights,
        nonzero=nonzero,
        sparsity=1 - nonzero / weights,
        values="real" if not whole else "integer" if not small else "binary" if nonzero == weights else "ternary",
        sign_of_zero=layer.zero if hidden else None,
        window=_window(conv.sliding) + _conv_extras(conv) if conv else None,
        pool=_window(pool.sliding) if pool else None,
    )


def _window(sliding: Sliding) -> str:
    parts = ["{}×{}".format(*sliding.size)]
    for name, pair in (("stride", sliding.stride), ("dilation", sliding.dilation)):
        if pair != (1, 1):
            parts.append("{} {}×{}".format(name, *pair))
    if any(sliding.padding):
        parts.append("padding " + "/".join(map(str, sliding.padding)))
    return ", ".join(parts)


def _conv_extras(conv: Conv) -> str:
    fills = " or ".join(f"{fill:+d}" if fill else "0" for fill in np.unique(conv.constants))
    fill = f" with {fills}" if any(conv.sliding.padding) and conv.constants.any() else ""
    return fill + (f", {conv.groups} groups" if conv.groups > 1 else "")


def _input_stage(network: Network) -> str:
    front = network.front
    if not isinstance(front, Steps):
        return "real, normalised" if front else "real"
    levels = int(np.isfinite(front.thresholds).sum(axis=1).max()) + 1
    tables = f" by {len(front.thresholds)} tables" if len(front.thresholds) > 1 else ""
    domain = " on [{:g}, {:g}]".format(*front.domain) if any(map(math.isfinite, front.domain)) else ""
    return f"quantised to {levels} levels{tables}{domain}"


def _range(network: Network) -> str:
    if network.range is None:
        return "none: a query must give one"
    if network.range == "paper":
        return "[-1, 1] for sat, else unbounded"
    return str(np.array(network.range, dtype=object).astype(str).tolist()).replace("'", "")
