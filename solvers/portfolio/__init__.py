"""The table of engines, and the order in which they get a problem."""
