import os
import subprocess
import sys

SCRIPT = """
from concurrent.futures import ThreadPoolExecutor
import numpy
from threadpoolctl import threadpool_info
from bnnverify.api.blas import one_thread

def counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

before = counts()
with one_thread():
    assert counts() <= {1}
with ThreadPoolExecutor(1) as other:
    held = one_thread()
    other.submit(held.__enter__).result()
    assert counts() <= {1}
    held.__exit__(None, None, None)
    assert counts() == before
"""


def test_any_thread_can_hold_blas_to_one_core_and_any_other_can_restore_it():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "2"})
