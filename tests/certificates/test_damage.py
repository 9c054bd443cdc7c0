"""No damaged certificate of a false claim passes, and no damage crashes the checker."""

import copy
import gzip
import hashlib
from collections import Counter
from contextlib import suppress
from fractions import Fraction
from functools import cache

import numpy as np
import pytest

import bnnverify
from bnnverify.checker import file, whole
from bnnverify.formats.json_network import network_from_json
from bnnverify.model.chain import Layer, chain
from bnnverify.model.linear import Dense
from bnnverify.solvers.certificates import prove
from tests import certified, generate

QUERIES = {
    "tree": {"range": (0, 4), "radius": "1/2"},
    "priced": {"range": (0, 4), "radius": "2", "norm": "l1"},
    "lemmas": {"range": (0, 1), "levels": 2, "radius": 1, "unit": [1] * 5 + [0] * 3},
    "points": {"range": (0, 4), "levels": 5, "radius": 1, "norm": "l0"},
}


@pytest.fixture(scope="module")
def genuine(tmp_path_factory):
    """Valid certificates with a proof of each kind, as lists of their lines, each with its image."""
    directory, rng = tmp_path_factory.mktemp("certificates"), np.random.default_rng(0)

    @cache
    def some(kind):
        found = []
        with pytest.MonkeyPatch.context() as patch:
            for name in () if kind == "points" else ("_TRIED", "_SHORT", "_BEARABLE"):
                patch.setattr(prove, name, -1)
            while len(found) < 4:
                sizes = [(8, 8), (7, 8), (3, 7)]
                layers = [Layer(Dense(rng.choice([-1.0, 1], s)), np.ones(1), rng.normal(size=s[0])) for s in sizes]
                image = rng.integers(0, QUERIES[kind]["range"][1] + 1, 8).astype(float)
                options = QUERIES[kind] | {"threads": 1, "engine": "native", "certificate": directory}
                for path in bnnverify.robustness(chain((8,), layers), image, **options).certificates or ():
                    parts = certified.unpacked((directory / path).read_bytes())
                    proof = [*parts[0]["proofs"], None][0] or parts[0].get("otherwise", {"steps": []})
                    if kind == "points" or (len(proof["steps"]) > 2 and (kind == "lemmas" or "combine" in str(proof))):
                        found.append((parts, image))
        return found

    return some


def outcome(parts):
    """The hash is brought up to date, as a forger would."""
    digest = hashlib.sha256()
    with suppress(OverflowError, ValueError, TypeError, LookupError, file.Unreadable):
        file.canonical(parts[1], digest.update)
        parts[0]["hashes"][0] = digest.hexdigest()
    try:
        return file.check(certified.packed(parts), 5).valid
    except file.Unreadable:
        return None


def damage_claim(rng, parts):
    claim, node = parts[0]["claim"], parts[1]["nodes"][generate.pick(rng, [1, 3, 5])]
    row = generate.pick(rng, node["terms"][0]["weights"])
    match what := generate.pick(rng, ["radius", "radius", "label", "weight", "weight", "bias", "band"]):
        case "radius" if "unit" in claim["query"]:
            claim["query"]["unit"][rng.integers(5, 8)] = "1"
        case "radius":
            claim["query"]["radius"] = str(Fraction(claim["query"]["radius"]) * int(rng.integers(2, 4)))
        case "label":
            claim["label"] = (claim["label"] + int(rng.integers(1, 3))) % 3
        case "weight":
            row[rng.integers(len(row))] *= -3
        case "bias":
            node["bias"][rng.integers(len(node["bias"]))] += 2 * rng.normal()
        case "band":
            claim["query"]["arithmetic"] = "float32"
            node["rounding"] = {"operations": 1, "constants": 2.0 ** int(rng.integers(19, 25))}
    return what


def is_false(parts, image):
    """The checker's bands may be narrower than the engines', so a run must fail within a quarter of those."""
    claim, network = parts[0]["claim"], copy.deepcopy(parts[1])
    for node in network["nodes"]:
        node.get("rounding", {"constants": 0})["constants"] /= 4
    options = {name: value for name, value in claim["query"].items() if name != "kind"}
    result = bnnverify.robustness(network_from_json(network), image, label=claim["label"], threads=1, **options)
    return result.witness or result.borderline


def damage_proof(rng, head):
    proof = [*head["proofs"], None][0]
    if not (proof and (steps := proof.get("steps"))) or rng.random() < 0.05:
        head |= {"proofs": [], "otherwise": {"by": "points"}, "supports": bool(rng.integers(2))}
        return
    at = int(rng.integers(len(steps)))
    if isinstance(step := steps[at], dict):
        term = generate.pick(rng, step["combine"])
        term[1] = generate.pick(rng, [-term[1], 0, 2 * term[1], term[1] // 2, term[1] * 10**30])
        step |= {"price": str(rng.integers(5000))} if "price" in step else {}
    elif step and rng.random() < 0.6:
        step[rng.integers(len(step))] += int(rng.choice([-1, 1]))
    else:
        steps[at] = copy.deepcopy(generate.pick(rng, [[], generate.pick(rng, steps)]))


@pytest.mark.parametrize("kind", QUERIES)
def test_no_damaged_certificate_of_a_false_claim_passes(kind, genuine):
    rng, seen = np.random.default_rng(1), Counter()
    while seen.total() < (100 if kind == "points" else 650):
        parts, image = copy.deepcopy(generate.pick(rng, genuine(kind)))
        what = damage_claim(rng, parts)
        if is_false(parts, image):
            for _ in range(2 if kind == "points" else 12):
                assert not outcome(parts)
                seen[what] += 1
                damage_proof(rng, parts[0])
    assert len(seen) == 5


def test_every_branch_and_every_combination_is_needed(genuine):
    for parts, _ in genuine("tree"):
        assert outcome(parts)
        for at, step in enumerate(parts[0]["proofs"][0]["steps"]):
            damaged = copy.deepcopy(parts)
            damaged[0]["proofs"][0]["steps"][at] = []
            assert outcome(damaged) == (step == [])
            for term in step["combine"] if isinstance(step, dict) else ():
                damaged[0]["proofs"][0]["steps"][at] = step | {"combine": [[term[0], -term[1]]]}
                assert not outcome(damaged)


def test_a_proof_for_exact_arithmetic_or_for_narrower_bands_does_not_cover_wider_ones(tmp_path):
    layers = [
        Layer(Dense(np.array([[0.1, 0.2, 0.3]])), np.ones(1), np.full(1, 1e-5)),
        Layer(Dense(np.ones((1, 1))), np.ones(1), np.zeros(1)),
    ]
    options = {"range": (-1, 1), "radius": 0, "arithmetic": "float32", "certificate": tmp_path}
    (path,) = bnnverify.robustness(chain((3,), layers), [1.0, 1.0, -1.0], **options).certificates
    parts = certified.unpacked((tmp_path / path).read_bytes())
    parts[0] |= {"proofs": [{"by": "points"}]}
    assert outcome(parts)
    parts[1]["nodes"][1]["rounding"] = {"operations": 8, "constants": 100}
    assert bnnverify.check(certified.packed(parts)).reason == "a network or the image does not have its hash"
    assert outcome(parts) is False
    parts[1]["nodes"][1]["rounding"]["constants"] = -100
    assert outcome(parts) is None
    parts[0]["claim"]["query"]["arithmetic"] = "exact"
    assert outcome(parts)


def places(value):
    for key, part in value.items() if isinstance(value, dict) else enumerate(value[:3]):
        yield value, key
        if isinstance(part, dict | list):
            yield from places(part)


def test_any_value_in_any_place_gives_an_answer(genuine):
    rng, odd = (
        np.random.default_rng(2),
        [None, True, -1, 0, 0.5, 10**9, 10**400, 1e308, "", "1/0", "x", [], {}, [[]], [0]],
    )
    outcomes = Counter()
    for _ in range(300):
        parts = copy.deepcopy(generate.pick(rng, genuine(generate.pick(rng, list(QUERIES))))[0])
        holder, key = generate.pick(rng, list(places(parts)))
        holder[key] = generate.pick(rng, odd)
        outcomes[outcome(parts)] += 1
    assert outcomes[None] > 100 and outcomes[False] > 10


def test_files_that_are_no_certificates_or_pass_a_limit(genuine, monkeypatch):
    data = certified.packed(genuine("tree")[0][0])
    for bad in (b"", b"{}", data[:-20], gzip.compress(b"[" * 100_000), data[:40] + b"\0" + data[41:]):
        with pytest.raises(bnnverify.InputError, match="not a well-formed certificate"):
            bnnverify.check(bad)
    with pytest.raises(bnnverify.InputError, match="time limit"):
        bnnverify.check(data, timeout=0)
    head, network = certified.unpacked(data)
    network["nodes"][1:] = [{"kind": "sum", "terms": [{"source": 0, "scale": 1}] * 1000, "bias": 0}]
    monkeypatch.setattr(whole, "MAX_ENTRIES", 1000)
    assert outcome([head, network]) is None
    monkeypatch.setattr(file, "MAX_BYTES", 1 << 16)
    with pytest.raises(bnnverify.InputError, match="limit of 65536 bytes"):
        bnnverify.check(gzip.compress(b" " * (1 << 20)))
