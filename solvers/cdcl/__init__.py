"""Conflict-driven clause learning on a threshold circuit, with the gates kept as they are."""

from bnnverify.solvers.cdcl.engine import cdcl, solve_cdcl

__all__ = ["cdcl", "solve_cdcl"]
