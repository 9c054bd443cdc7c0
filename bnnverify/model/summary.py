"""What `inspect` and the service say about a network."""

import math
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from bnnverify.model.constant import constant_class
from bnnverify.model.exposure import exposed
from bnnverify.model.linear import Conv, Dense, Diagonal, Linear, Sparse
from bnnverify.model.network import Arithmetic, Network, Normalizer, Output
from bnnverify.model.nodes import Extreme, Node, Ramp, Steps, Sum
from bnnverify.model.sliding import Sliding

_KINDS: dict[type, Any] = {Dense: "dense", Sparse: "sparse", Conv: "conv", Diagonal: "elementwise"}


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class LayerSummary(_Record):
    """One sum, with the activations and pools that follow it. Of several terms, the largest gives the kind."""

    kind: Literal["dense", "sparse", "conv", "elementwise"]
    inputs: int
    neurons: int
    output_shape: list[int] = Field(description="What the next layer gets, after any pool.")
    weights: int = Field(description="How many weights there are, zeros included. A filter counts once.")
    nonzero: int
    sparsity: float = Field(description="The share of the weights that are 0.")
    values: Literal["binary", "ternary", "integer", "real"] = Field(description="What the weights are.")
    sign_of_zero: Literal[-1, 0, 1] | None = Field(description="sign(0), if a sign follows.")
    window: str | None = Field(description="A convolution's kernel, stride, padding, dilation and groups.")
    pool: str | None
    activation: str | None = Field(None, description="What follows the sum, such as a sign, 4 levels or a ramp.")
    sources: list[int] | None = Field(None, description="The layers that its terms read, where -1 is the input.")
    exposed: int | None = Field(
        None, description="Its neurons with a sum that float32 may put on either side of a threshold. Null if real."
    )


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
    arithmetic: Arithmetic = Field("exact", description="The arithmetic that a query assumes if it gives none.")
    constant_class: int | None = Field(None, description="The class of every input, if that is evident.")
    neurons: int
    nonzero_weights: int


def summarize(network: Network) -> Summary:
    """Describe a network."""
    # Each sum starts a group, and any other node joins that of its source. The first group is the input's.
    groups: list[list[Node]] = [[]]
    group_of = [0]
    for place, node in enumerate(network.nodes[1:], 1):
        if isinstance(node, Sum) and not (place == 1 and network.front):
            groups.append([])
            group_of.append(len(groups) - 1)
        else:
            group_of.append(group_of[node.sources[0]])
        groups[group_of[-1]].append(node)
    stairs = {
        group_of[place]: place for place, node in reversed(list(enumerate(network.nodes))) if isinstance(node, Steps)
    }
    layers = [
        _layer(
            group,
            [group_of[source] - 1 for source in group[0].sources],
            exposed(network, stairs[at]) if at in stairs else None,
        )
        for at, group in enumerate(groups[1:], 1)
    ]
    return Summary(
        digest=network.digest,
        input_shape=list(network.input_shape),
        channels_last=network.channels_last,
        input_stage=_input_stage(network, groups[0]),
        range=_range(network),
        layers=layers,
        scores=network.scores,
        output=network.output,
        arithmetic=network.arithmetic,
        constant_class=constant_class(network),
        neurons=sum(layer.neurons for layer in layers),
        nonzero_weights=sum(layer.nonzero for layer in layers),
    )


def _layer(group: list[Node], sources: list[int], exposed: int | None) -> LayerSummary:
    head, *rest = group
    assert isinstance(head, Sum)
    linears = [term.linear for term in head.terms]
    main = max(linears, key=lambda linear: (not isinstance(linear, Diagonal), linear.weights.size))
    conv = main if isinstance(main, Conv) else None
    pools = [node.pool for node in rest if isinstance(node, Extreme)]
    shaped = pools[-1] if pools else conv
    activations = [node for node in rest if isinstance(node, Steps | Ramp)]
    weights, nonzero = _weight_count(main), int(np.count_nonzero(main.weights))
    whole = (main.weights == np.rint(main.weights)).all()
    small = np.abs(main.weights).max(initial=0) <= 1
    return LayerSummary(
        kind=_KINDS[type(main)],
        inputs=main.inputs,
        neurons=head.size,
        output_shape=list(shaped.output_shape) if shaped else [head.size],
        weights=weights,
        nonzero=nonzero,
        sparsity=1 - nonzero / weights,
        values="real" if not whole else "integer" if not small else "binary" if nonzero == weights else "ternary",
        sign_of_zero=next((zero for node in activations if (zero := _sign_of_zero(node)) is not None), None),
        window=_window(conv.sliding) + _conv_extras(conv) if conv else None,
        pool="; ".join(_window(pool.sliding) for pool in pools) or None,
        activation=", ".join(dict.fromkeys(map(_activation, activations))) or None,
        sources=sources,
        exposed=exposed,
    )


def _weight_count(linear: Linear) -> int:
    return linear.inputs * linear.outputs if isinstance(linear, Sparse) else linear.weights.size


def _levels(steps: Steps) -> int:
    return int(np.isfinite(steps.thresholds).sum(axis=1).max()) + 1


def _sign_of_zero(node: Steps | Ramp) -> Literal[-1, 0, 1] | None:
    """A sign has one threshold, at which it is high or low; or one twice over, at which it is neither."""
    if isinstance(node, Ramp) or (levels := _levels(node)) not in (2, 3):
        return None
    if levels == 2:
        return -1 if node.strict is not None and node.strict[:, 0].all() else 1
    return 0 if node.strict is not None and (node.thresholds[:, 0] == node.thresholds[:, 1]).all() else None


def _activation(node: Steps | Ramp) -> str:
    return "ramp" if isinstance(node, Ramp) else f"{_levels(node)} levels" if _sign_of_zero(node) is None else "sign"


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


def _input_stage(network: Network, group: list[Node]) -> str:
    later = group[1:] if network.front else group
    steps = (_activation(node) if isinstance(node, Steps | Ramp) else "pool" for node in later)
    return ", then ".join([_front(network.front), *steps])


def _front(front: Steps | Normalizer | None) -> str:
    if not isinstance(front, Steps):
        return "real, normalised" if front else "real"
    tables = f" by {len(front.thresholds)} tables" if len(front.thresholds) > 1 else ""
    domain = " on [{:g}, {:g}]".format(*front.domain) if any(map(math.isfinite, front.domain)) else ""
    return f"quantised to {_levels(front)} levels{tables}{domain}"


def _range(network: Network) -> str:
    if network.range is None:
        return "none: a query must give one"
    if network.range == "paper":
        return "[-1, 1] for sat, else unbounded"
    return str(np.array(network.range, dtype=object).astype(str).tolist()).replace("'", "")
