"""The suites with known answers, through the public API."""

import csv
from functools import cache

import pytest

import bnnverify
from tests.shared import SHARED, data_set, needs_shared, network_path

pytestmark = needs_shared

load = cache(lambda name: bnnverify.load(network_path(name)))


@pytest.mark.parametrize("family", ["sparse-linf", "dense-linf", "dense-l0", "dense-patch"])
def test_every_verdict_matches(family):
    with (SHARED / "cases/solver-suite.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["family"] == family]
    assert rows
    for row in rows:
        name, size = row["network"], row["size"]
        options = {"range": (0, 255), "levels": 256} if name == "sakai" else {"range": (0, 1)}
        options |= {"image": data_set(name)[0][int(row["image"])], "ties": "violate", "threads": 1}
        if row["region"] == "free":
            result = bnnverify.occlusion(load(name), mode="free", size=[int(size)] * 2, position=(10, 10), **options)
        else:
            result = bnnverify.robustness(load(name), norm=row["region"], radius=size, **options)
        assert result.verdict == row["verdict"], row


@pytest.mark.parametrize(("name", "high"), [("dense-wide", 1), ("dense-large", 1), ("sakai", 255)])
def test_every_class_is_reached(name, high):
    for target in range(10):
        assert bnnverify.sat(load(name), target=target, range=(0, high), levels=256).witness.label == target
