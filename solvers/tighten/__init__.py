"""Bounds on a Boolean circuit that are tighter than intervals, from the truth tables of its local parts."""
