"""How exposed a network is to rounding: the neurons whose sums can land within the band of a threshold."""

import numpy as np

from bnnverify.model.bands import Bands
from bnnverify.model.linear import per_neuron
from bnnverify.model.network import Network
from bnnverify.model.nodes import Extreme, Node, Steps, Sum


def _under_pools(network: Network, place: int) -> tuple[Node, list[Extreme]]:
    pools = []
    while isinstance(node := network.nodes[place], Extreme):
        pools.append(node)
        place = node.source
    return node, pools[::-1]


@np.errstate(all="ignore")
def exposed(network: Network, place: int) -> int | None:
    """How many values of a staircase may depend on rounding. None unless it reads sums on an even grid."""
    steps = network.nodes[place]
    assert isinstance(steps, Steps)
    total, pools = _under_pools(network, steps.source)
    if not isinstance(total, Sum) or len(total.terms) > 1:
        return None
    (term,) = total.terms
    before, _ = _under_pools(network, term.source)
    if not isinstance(before, Steps) or (term.linear.weights != np.rint(term.linear.weights)).any():
        return None
    values = np.unique(before.values)
    spacing = np.diff(values).min(initial=values[-1] - values[0]) or 1.0
    if np.abs((multiples := (values - values[0]) / spacing) - np.rint(multiples)).max() > 2.0**-20:
        return None
    scale, lowest = per_neuron(term.linear, term.scale), np.full((1, term.linear.inputs), values[0])
    origin, stride = term.linear.apply(lowest) * scale + per_neuron(term.linear, total.shift), spacing * scale[None]
    for node in pools:
        origin, stride = node.pool.apply(origin), node.pool.apply(stride)
    band, near = Bands(network, None).band(place), np.zeros(steps.size, dtype=bool)
    with np.errstate(all="ignore"):
        for thresholds in steps.thresholds.T:
            offset = thresholds[steps.table] - origin[0]
            near |= (np.abs(offset - np.nan_to_num(np.rint(offset / stride[0])) * stride[0]) <= band) & (band > 0)
    return int(near.sum()) if np.isfinite(band).all() else None
