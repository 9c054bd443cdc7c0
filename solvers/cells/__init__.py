"""Regions of a few variables, decided by walking through the cells into which the first layer cuts them."""

NAME = "cells"
MAX_VARIABLES = 16  # One to a lane of a vector.
FEW_VARIABLES = 9  # Up to here the walk is the quickest engine,
FINE_STEPS = 7  # unless a grid is so coarse that it has fewer points than cells.
