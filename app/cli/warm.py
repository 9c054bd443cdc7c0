"""`warm`."""

from bnnverify.api import warm as kernels


def warm() -> None:
    """Compile all kernels for this machine now, rather than during the first queries."""
    kernels.warm()
