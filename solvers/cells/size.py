"""What the walk's tables take, which is known without loading a kernel."""

from bnnverify.encoders.binary_chain import binary_chain
from bnnverify.encoders.graph import Step
from bnnverify.model.linear import Conv
from bnnverify.model.network import Network

_WEIGHT_BYTES, _NEURON_BYTES = 25, 150  # At the peak, while they are built.


def table_bytes(network: Network) -> int:
    """The sweep has the same tables. They write out every layer but a convolution as a dense matrix."""
    chain = binary_chain(network)
    maps = [stage.weights.linear for stage in chain.stages if isinstance(stage, Step)] if chain else []
    weights = sum(part.weights.size if isinstance(part, Conv) else part.inputs * part.outputs for part in maps)
    return _WEIGHT_BYTES * weights + _NEURON_BYTES * sum(part.outputs for part in maps)
