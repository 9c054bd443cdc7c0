"""A search for witnesses, which never proves that there is none."""

from bnnverify.solvers.falsify.engine import falsifier, falsify

__all__ = ["falsifier", "falsify"]
