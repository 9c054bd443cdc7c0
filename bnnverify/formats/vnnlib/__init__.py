"""Properties in VNN-LIB 1.0 and 2.0.

The standard's own parser reads no 1.0 file, so the text is read here: into expressions (`syntax`), declarations,
and alternatives that each pair a box with a condition on the outputs (`assertions`). Only `matching` needs a network.
"""

from bnnverify.formats.vnnlib.matching import Cases, cases_of, check_shapes, constraint_network, on_the_edge
from bnnverify.formats.vnnlib.properties import Property, read_property

__all__ = ["Cases", "Property", "cases_of", "check_shapes", "constraint_network", "on_the_edge", "read_property"]
