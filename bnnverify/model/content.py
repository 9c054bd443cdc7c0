"""A network as the `nodes` form of the JSON format states it, and the digest of that.

The keys here belong to the file format, and users hold digests that depend on them. A new key must be left out
where it has its default, so that no digest changes.
"""

import hashlib
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from bnnverify.model.linear import Conv, Diagonal, Linear, Sparse
from bnnverify.model.nodes import Extreme, Input, Node, Rounding, Steps, Sum
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Array
from bnnverify.model.sliding import Sliding

if TYPE_CHECKING:
    from bnnverify.model.network import Network

Content = dict[str, Any]  # As in JSON, but arrays stand for lists of numbers, and an infinity for null.


def content(network: "Network") -> Content:
    """All that the network is."""
    return header(network) | {"nodes": [_node(node) for node in network.nodes]}


def header(network: "Network") -> Content:
    """All but the nodes."""
    value: Content = {"input_shape": np.array(network.input_shape)}
    if network.channels_last:
        value["channels_last"] = True
    if network.output != "scores":
        value["output"] = network.output
    if network.range != "paper":
        value["range"] = np.array(network.range or "required", dtype=object).astype(str).tolist()
    if network.arithmetic != "exact":
        value["arithmetic"] = network.arithmetic
    if network.argmax_of != "scores":
        value["argmax_of"] = network.argmax_of
    if network.integers:
        value["integers"] = np.array(network.integers)
    return value


def _node(node: Node) -> Content:
    if isinstance(node, Input):
        return {"kind": "input"}
    if isinstance(node, Extreme):
        return {"kind": "pool", "source": node.source} | pool_content(node.pool)
    value: Content
    if isinstance(node, Sum):
        terms = [{"source": t.source} | linear_content(t.linear) | {"scale": _runs(t.scale)} for t in node.terms]
        value = {"kind": "sum", "terms": terms, "bias": _runs(node.shift)}
    elif isinstance(node, Steps):
        value = {"kind": "steps", "source": node.source} | steps_content(node)
    else:
        value = {"kind": "ramp", "source": node.source, "kinks": node.kinks, "slopes": node.slopes, "start": node.start}
    if not isinstance(node, Sum) and len(node.values if isinstance(node, Steps) else node.start) > 1:
        value["table"] = _runs(node.table)
    if node.rounding:
        value["rounding"] = _rounding(node.rounding)
    return value


def _rounding(rounding: Rounding) -> Content:
    value: Content = {"operations": rounding.operations, "constants": _runs(rounding.constants)}
    if rounding.grain:
        value["grain"] = np.array(rounding.grain)
    if rounding.offset:
        value["offset"] = True
    if rounding.late:
        value["late"] = True
    if any(rounding.bypass):
        value["bypass"] = np.array(rounding.bypass)
    return value


def linear_content(linear: Linear) -> Content:
    if isinstance(linear, Diagonal):
        return {} if (linear.weights == 1).all() else {"diagonal": _runs(linear.weights)}
    if isinstance(linear, Sparse):
        rows = linear.filters
        entries = {"starts": rows.starts, "columns": rows.columns, "weights": rows.weights}
        return {"sparse": {"inputs": linear.inputs} | entries}
    if isinstance(linear, Conv):
        layout = {"channels_last": bool(linear.channels_last), "pad_values": shortest(linear.constants)}
        return {"weights": linear.weights, "conv": _window(linear.sliding) | layout}
    return {"weights": linear.weights}


def steps_content(steps: Steps) -> Content:
    value: Content = {"thresholds": steps.thresholds, "values": steps.values}
    if steps.strict is not None:
        value["strict"] = steps.strict.astype(np.int8)
    if any(map(math.isfinite, steps.domain)):
        value["domain"] = np.array(steps.domain)
    return value


def pool_content(pool: Pool) -> Content:
    return _window(pool.sliding) | {"size": np.array(pool.sliding.size), "minimum": pool.minimum.astype(bool)}


def _window(sliding: Sliding) -> Content:
    parts = sliding.shape, sliding.stride, sliding.padding, sliding.dilation
    return dict(zip(("input", "stride", "padding", "dilation"), map(np.array, parts), strict=True))


def shortest(values: Array) -> Array:
    """One number if all are equal, else all of them."""
    return np.asarray(values[0]) if (values == values[0]).all() else values


def _runs(values: Array) -> Array:
    """The fewest numbers that give these values when each is repeated equally often."""
    values = np.ravel(values)
    changes = np.flatnonzero(values[1:] != values[:-1]) + 1
    return shortest(values[:: math.gcd(len(values), int(np.gcd.reduce(changes)))])


def digest_of(value: Content) -> str:
    """The SHA-256 that docs/formats.md defines."""
    digest = hashlib.sha256()

    def absorb(part: Any) -> None:
        if isinstance(part, dict):
            digest.update(b"{")
            for key in sorted(part):
                absorb(key)
                absorb(part[key])
            digest.update(b"}")
        elif isinstance(part, list):
            digest.update(b"[")
            for item in part:
                absorb(item)
            digest.update(b"]")
        elif isinstance(part, str):
            digest.update(f'"{part}"'.encode())
        else:
            numbers = np.asarray(np.add(part, 0.0, dtype=np.float64, order="C"), "<f8")  # -0.0 becomes 0.0.
            numbers[np.isinf(numbers)] = math.inf
            digest.update(f"({','.join(map(str, numbers.shape))})".encode())
            digest.update(numbers.data)

    absorb(value)
    return digest.hexdigest()
