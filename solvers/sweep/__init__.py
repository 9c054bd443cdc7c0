"""Uniform occlusion, decided for every colour of an axis by walking through its breakpoints."""

from bnnverify.solvers.sweep.driver import sweep, sweep_each

__all__ = ["sweep", "sweep_each"]
