"""Constraints over Boolean variables → clauses. Each technique works on all its gates at once, in NumPy."""
