"""Exact decisions by branching on the first layer's signs, with linear programs as the theory."""
