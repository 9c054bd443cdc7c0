"""Times one batch of queries per line of JSON. It uses only the public calls, so that any release can run it."""

import json
import sys
import time
from functools import cache
from typing import Any

import numpy as np

import bnnverify

load, data = cache(bnnverify.load), cache(lambda path: np.load(path)["images"])


def run(kind: str, network: str, images: str, chosen: list[int], options: dict[str, Any]) -> tuple[float, list[str]]:
    """`chosen` are images, or for `sat` classes. Seconds are processor time, unless a child process does the work."""
    clock = time.perf_counter if "engine" in options else time.process_time
    loaded, batch, start = load(network), data(images)[chosen], clock()
    if kind == "sat":
        results = [bnnverify.sat(loaded, target=target, **options) for target in chosen]
    else:
        results = list(getattr(bnnverify, f"{kind}_each")(loaded, batch, **options))
    return clock() - start, [result.verdict for result in results]


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(run(*json.loads(line))), flush=True)
