"""What work costs, in nominal seconds. Engines count their work in these units and never read the clock.

That keeps a run on one thread the same every time. The figures need only be right to within a factor of two.
"""

STEP = 1e-9  # A few instructions in a kernel.
PRODUCT = 1e-10  # A multiplication and an addition in BLAS.
ENTRY = 1e-9  # One entry of an array in one pass of NumPy.
CALL = 1e-6  # One call of NumPy, or a few lines of Python.
WEIGHT = 30 * ENTRY  # One weight of the residual circuit, while that is built or rearranged.

SLICE = 1 << 22  # Steps between two looks at the limits.
