"""Exact decisions by branching on the first layer's signs, with linear programs as the theory."""

from bnnverify.solvers.real.engine import search_real, solve_real

__all__ = ["search_real", "solve_real"]
