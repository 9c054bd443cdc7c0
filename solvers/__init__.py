"""The engines, their shared kernel, and the portfolio that chooses among them."""
