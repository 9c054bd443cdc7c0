"""Networks, images and suites that are kept outside the repository, in a folder `shared` beside it."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the folder ../shared is absent")


def network_path(name):
    """The file of a network, by the name that the suites use."""
    if name.startswith("traffic-signs-"):
        side = name.rsplit("-", 1)[1]
        return next((SHARED / "public/traffic-signs/onnx").glob(f"3_{side}_{side}_*"))
    return SHARED / ("public/sakai/mnist.onnx" if name == "sakai" else f"networks/{name}.onnx")


@cache
def mnist():
    """The 10,000 test images as uint8, and their labels."""
    with np.load(SHARED / "public/mnist/test.npz") as data:
        return data["images"], data["labels"]
