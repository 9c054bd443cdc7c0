"""Uniform occlusion on any graph: go from each colour at which a step, a kink or a pool changes to the next."""
