import subprocess
import sys

UNREACHED = """
import importlib, pkgutil
import bnnverify.solvers
from bnnverify.api.warm import warm
from bnnverify.solvers.runtime.jit import _Cache

warm()
for found in pkgutil.walk_packages(bnnverify.solvers.__path__, "bnnverify.solvers."):
    for name, value in vars(importlib.import_module(found.name)).items():
        if isinstance(getattr(value, "_cache", None), _Cache) and not value.signatures:
            print(found.name, name)
"""


def test_warm_reaches_every_kernel():
    assert subprocess.run([sys.executable, "-c", UNREACHED], capture_output=True, text=True, check=True).stdout == ""
