"""Network and query → bounds → threshold circuit → the formulas that solvers take."""
