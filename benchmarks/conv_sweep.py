"""Uniform occlusion on deep networks: the exact sweep against 256 grey levels in batched onnxruntime.

onnxruntime would take minutes an image, and the same time at every position. So it is timed on a sample of the
positions and scaled to all of them, and its verdicts there are checked against the sweep's.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

import bnnverify
from benchmarks.common import data_set, network_path, print_table
from benchmarks.qonnx import standard_onnx
from bnnverify.formats.files import decompress
from bnnverify.model.patch import Position
from bnnverify.model.rationals import Array

NETWORKS = ["traffic-signs-30", "traffic-signs-48", "traffic-signs-64"]
GRAPHS = ["shortcut", "shortcut-prelu", "relu-head", "CNV_light_GTSRB_W2A2", "CNV_light_GTSRB_W4A4"]
BATCHES = (1, 4, 16, 64, 256)
GREYS = np.arange(256, dtype=np.float32)[:, None, None, None]


class Swept(NamedTuple):
    load_seconds: float
    seconds: float  # An image.
    megabytes: int
    failing: list[Position]  # On the first image, with those that depend on rounding.
    undecided: int


def images_of(name: str) -> tuple[Array, int]:
    """8-bit images in the network's own layout, and the value that 255 stands for."""
    if name.startswith("traffic-signs-"):
        return data_set(name)[0], 255
    if name.startswith("CNV_"):
        nearest = np.arange(32) * 30 // 32
        return data_set("traffic-signs-30")[0][:, nearest][:, :, nearest].transpose(0, 3, 1, 2), 1
    return data_set(name)[0].reshape(-1, 1, 28, 28), 1


def sweep_images(name: str, side: int, count: int, threads: int, arithmetic: str) -> Swept:
    """Runs in a process of its own, for the sake of the memory figure."""
    images, high = images_of(name)
    images = images[:count]
    options: dict[str, Any] = {"size": (side, side), "range": (0, high), "channels": "grey", "report": "positions"}
    options |= {"threads": threads, "arithmetic": arithmetic, "timeout": 600}
    start = time.perf_counter()
    network = bnnverify.load(network_path(name))
    loaded = time.perf_counter() - start
    bnnverify.occlusion(network, images[0], position=(0, 0), **options)  # Loads the kernels.
    start = time.perf_counter()
    results = [bnnverify.occlusion(network, image, **options) for image in images]
    seconds = (time.perf_counter() - start) / len(images)
    failing = [*(violation.position for violation in results[0].violations or ()), *(results[0].undecided or ())]
    undecided = sum(len(result.undecided or ()) for result in results)
    return Swept(loaded, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10, failing, undecided)


def open_session(name: str, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(standard_onnx(decompress(network_path(name).read_bytes())), options)


def classes(session: Any, images: Array, batch: int) -> Array:
    name = session.get_inputs()[0].name
    scores = [session.run(None, {name: images[start : start + batch]})[0] for start in range(0, len(images), batch)]
    return np.concatenate(scores).argmax(axis=1)


def try_greys(session: Any, image: Array, position: Position, side: int, batch: int, high: int) -> tuple[float, Array]:
    """The seconds spent in onnxruntime on one position, and each grey's class."""
    (row, column), images = position, np.repeat(image[None], len(GREYS), axis=0)
    pixels = images if image.shape[-1] == 3 else images.transpose(0, 2, 3, 1)
    pixels[:, row : row + side, column : column + side] = GREYS * high / 255
    start = time.perf_counter()
    found = classes(session, images, batch)
    return time.perf_counter() - start, found


def compare(name: str, options: argparse.Namespace) -> list[object]:
    side = options.side
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        swept = pool.submit(sweep_images, name, side, options.images, options.threads, options.arithmetic).result()
    images, high = images_of(name)
    session, image = open_session(name, options.threads), images[0].astype(np.float32) * high / 255
    batch = min(BATCHES, key=lambda size: min(try_greys(session, image, (0, 0), side, size, high)[0] for _ in range(2)))
    positions = list(np.ndindex(image.shape[1] - side + 1, image.shape[1] - side + 1))
    sample = positions[:: max(len(positions) // options.positions, 1)]
    label, times = classes(session, image[None], 1)[0], []
    for position in sample:
        seconds, found = try_greys(session, image, position, side, batch, high)
        times.append(seconds)
        if (found != label).any() and position not in swept.failing:
            raise RuntimeError(f"{name}: onnxruntime fails at {position}, which the sweep calls robust")
    theirs = float(np.median(times)) * len(positions)
    return [
        name,
        theirs,
        batch,
        swept.seconds,
        theirs / swept.seconds,
        swept.undecided,
        swept.load_seconds,
        swept.megabytes,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=NETWORKS + GRAPHS)
    parser.add_argument("--side", type=int, default=5, help="the window's side")
    parser.add_argument("--images", type=int, default=5, help="how many images to sweep")
    parser.add_argument("--positions", type=int, default=12, help="how many positions onnxruntime is timed on")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--arithmetic", default="float32", choices=["float32", "exact"])
    options = parser.parse_args()
    header = [
        "Network",
        "onnxruntime, s an image",
        "Its best batch",
        "Sweep, s an image",
        "Ratio",
        "Positions left open",
        "Load, s",
        "Peak MB",
    ]
    print_table(header, (compare(name, options) for name in options.networks))


if __name__ == "__main__":
    main()
