"""Networks, images and suites that are kept outside the repository, in a folder `shared` beside it."""

import pytest

from benchmarks.common import ROOT, SHARED, data_set, network_path

__all__ = ["ROOT", "SHARED", "data_set", "needs_shared", "network_path"]

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the folder ../shared is absent")
