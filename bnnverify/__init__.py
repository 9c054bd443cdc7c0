"""An exact verifier for binarized neural networks. Only the names exported here are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bnnverify.api.public import *  # noqa: F403

__all__ = [  # noqa: F405
    "BnnVerifyError",
    "Certification",
    "EngineError",
    "InputError",
    "LimitError",
    "Network",
    "Prediction",
    "Result",
    "UnsupportedError",
    "Verdict",
    "Witness",
    "__version__",
    "certify",
    "check",
    "compare",
    "compare_each",
    "count",
    "count_each",
    "load",
    "occlusion",
    "occlusion_each",
    "predict",
    "robustness",
    "robustness_each",
    "sat",
    "save",
    "verify",
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` and solver child processes start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'bnnverify' has no attribute {name!r}")
    return getattr(import_module("bnnverify.api.public"), name)


def __dir__() -> list[str]:
    return __all__
