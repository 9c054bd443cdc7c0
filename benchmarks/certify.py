"""`certify` as a command on the MNIST test set, and its rows beside those of the single queries."""

import argparse
import json
from collections import Counter

import bnnverify
from benchmarks.common import data_set, network_path, print_table
from benchmarks.sweep import timed_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--network", default="dense-wide")
    parser.add_argument("--images", type=int, default=10000)
    parser.add_argument("--sides", type=int, default=8, help="the windows go from 1 to this")
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()
    sizes = ",".join(map(str, range(1, given.sides + 1)))
    options = f"--range 0 1 --size {sizes} --threads {given.threads} --select 0:"
    timed_command("certify", given.network, f"{options}1")  # Compiles the kernels if need be.
    seconds, megabytes, text = timed_command("certify", given.network, f"{options}{given.images}")
    print(f"{given.images} images in {seconds:.1f} s and {megabytes} MB\n")
    network, data = (
        bnnverify.load(network_path(given.network)),
        [part[: given.images] for part in data_set(given.network)],
    )

    def compared(row: dict) -> list[object]:
        singles = bnnverify.occlusion_each(network, *data, range=(0, 1), size=row["size"], threads=given.threads)
        verdicts = Counter(str(one.verdict) for one in singles if one.predicted == one.label)
        counts = [row[name] for name in ("certified", "falsified", "unknown")]
        same = counts == [verdicts[name] for name in ("robust", "non_robust", "unknown")]
        return [row["size"][0], *counts, same, *(row.get("sticker", {}).get(name, 0) for name in ("fooled", "most"))]

    header = ["Side", "Certified", "Falsified", "Unknown", "As the single queries", "The sticker fools", "At most"]
    print_table(header, map(compared, json.loads(text)["rows"]))


if __name__ == "__main__":
    main()
