"""Answers one query per line of JSON. It uses only the public calls, so that any release can run it."""

import json
import sys
import time
from functools import cache

import numpy as np

import bnnverify


def main() -> None:
    load, data, warm = cache(bnnverify.load), cache(lambda path: np.load(path)["images"]), set()
    for line in sys.stdin:
        family, kind, network, images, index, options = json.loads(line)
        call = getattr(bnnverify, kind)
        if family not in warm:  # Load the kernels and lay out the network's tables, on another image.
            warm.add(family)
            call(load(network), data(images)[-1], **options | {"timeout": 1})
        arguments, starts = (load(network), data(images)[index]), (time.perf_counter(), time.process_time())
        verdict = call(*arguments, **options).verdict
        print(json.dumps([verdict, time.perf_counter() - starts[0], time.process_time() - starts[1]]), flush=True)


if __name__ == "__main__":
    main()
