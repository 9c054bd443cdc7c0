"""Properties in VNN-LIB 1.0 and 2.0.

The standard's own parser reads no 1.0 file, so the text is read here: into expressions (`syntax`), declarations,
and alternatives that each pair a box with a condition on the outputs (`assertions`). Only `matching` needs a network.
"""

from bnnverify.formats.vnnlib.matching import Cases, cases_of, on_the_edge
from bnnverify.formats.vnnlib.properties import Property, read_property
from bnnverify.model.network import Network
from bnnverify.model.region import Case

__all__ = ["Cases", "Property", "cases_of", "on_the_edge", "parse_property", "read_property"]


def parse_property(text: str, network: Network) -> list[Case]:
    """The cases of which one must hold for the property to be satisfiable, where no closure is needed."""
    cases, closures = cases_of(read_property(text), network)
    if closures:
        raise on_the_edge()
    return cases
