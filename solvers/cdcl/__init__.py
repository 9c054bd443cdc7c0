"""Conflict-driven clause learning on a threshold circuit, with the gates kept as they are."""
