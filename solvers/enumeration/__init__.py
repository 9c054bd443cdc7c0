"""Enumeration of small regions, with bounds cutting off subtrees.

Clause learning is hopeless on a dense network that is robust, since every neuron depends on every input.
Trying all points is not, at some tens of nanoseconds each.
"""

from bnnverify.solvers.enumeration.engine import enumerate_points, points

__all__ = ["enumerate_points", "points"]
