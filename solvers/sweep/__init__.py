"""Uniform occlusion, decided for every colour of an axis by walking through its breakpoints."""

from bnnverify.solvers.sweep.driver import sweep

__all__ = ["sweep"]
