"""A certificate's file: its limits, its hashes, its claim in words, and the check of one proof for each case."""

import gzip
import hashlib
import io
import itertools
import json
import math
import re
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from . import bands, points, proofs
from .bounds import Intervals
from .circuit import Remainder
from .claim import Domain, cases, supports
from .goal import GoalGraph
from .network import Json
from .whole import Invalid, Unreadable, need, whole

FORMAT, MAX_BYTES, SECONDS = "bnnverify certificate 1", 1 << 28, 600.0
_MALFORMED = (ArithmeticError, AttributeError, EOFError, LookupError, MemoryError, OSError, RecursionError, TypeError)


class Checked(NamedTuple):
    """`claim` is what the file states, and `reason` why its proof does not show that."""

    valid: bool
    claim: str
    reason: str | None = None

    def __str__(self) -> str:
        return f"valid: {self.claim}" if self.valid else f"invalid: {self.reason}\nIt fails to show that {self.claim}"


def canonical(value: Any, absorb: Callable[[bytes], Any]) -> Any:
    """A saved network with arrays for its numbers, in which null is infinity. `absorb` gets all that this holds."""
    first = value
    while isinstance(first, list) and first:
        first = first[0]
    if isinstance(value, str):
        need('"' not in value, "a text holds a quotation mark")
        absorb(f'"{value}"'.encode())
        return value
    if isinstance(first, dict | str):
        absorb(b"[" if isinstance(value, list) else b"{")
        if isinstance(value, list):
            value = [canonical(part, absorb) for part in value]
        else:
            value = {canonical(key, absorb): canonical(value[key], absorb) for key in sorted(value)}
        absorb(b"]" if isinstance(value, list) else b"}")
        return value
    numbers = np.array(value, dtype="<f8")
    numbers = np.where(np.isfinite(numbers), numbers + 0.0, np.inf)
    absorb(f"({','.join(map(str, numbers.shape))})".encode() + numbers.tobytes())
    return numbers


def _image_hash(numerators: list[int], below: int) -> str:
    values = whole([value // divisor for divisor in [math.gcd(below, *numerators)] for value in [below, *numerators]])
    narrow = all(-(1 << 63) <= value < 1 << 63 for value in values[1:].tolist())
    data = values[1:].astype("<i8").tobytes() if narrow else str(values[1:].tolist()).encode()
    return hashlib.sha256(f"{values[0]}:".encode() + data).hexdigest()


def _in_words(claim: Json, hashes: list[str]) -> str:
    query, kind = dict(claim["query"]), claim["query"]["kind"]
    if kind == "verify":
        outcome = f"no input meets the goal in any of the {len(claim['cases'])} box(es) that the file lists"
        query["property_hash"] = f"{query.get('property_hash')} (their origin, which is not checked)"
    else:
        outcome = f"the class is never {query['target']}" if "target" in query else f"the class is {claim.get('label')}"
        if "target" in query and kind != "sat":
            outcome = f"class {query['target']} never takes the place of class {claim['label']}"
        outcome = "the two networks give the same class" if kind == "compare" else outcome
        where = "within the radius of the image" if "radius" in query else "on all of the range"
        outcome += f" {'on the image under the window' if kind == 'occlusion' else where}"
        outcome += " at every position" * (kind == "occlusion" and "position" not in query)
    runs = {"exact": "", "float32": " and in every float32 run"}[query.pop("arithmetic")]
    facts = {**query, **dict(zip(("network_hash", "second_hash"), hashes, strict=False))}
    facts |= {"image_hash": _image_hash(*claim["image"])} if "image" in claim else {}
    lines = [f"{outcome}, in exact arithmetic{runs}.", *(f"  {name}: {value}" for name, value in facts.items())]
    return "\n".join(re.sub(r"[^ -~]", "?", line.replace("'", "")) for line in lines)


def bounded(graph: GoalGraph, claim: Json, by_support: bool, tick: Callable[[], None]) -> Iterator[Intervals]:
    """The bounds on each case of a claim."""
    layouts = {(*network["input_shape"], bool(network.get("channels_last"))) for network in graph.networks}
    need(len(layouts) == 1, "the networks' inputs are not laid out alike")
    behind = bands.readers(graph) if graph.float32 else None
    for whole_region, goal in cases(graph.networks[0], claim, graph.scores):
        graph.aim(goal)
        regions: Iterator[Domain] = supports(whole_region) if by_support else iter([whole_region])
        yield from (Intervals(graph, region, behind, tick) for region in regions)


def _follow(bounds: Intervals, proof: Json | None) -> None:
    if bounds.closed:
        return None
    if not proof:
        raise Invalid("the bounds leave a case open, and it has no proof")
    if (circuit := Remainder(bounds)) and proof["by"] == "points":
        return points.every_point(circuit)
    follow = {"tree": proofs.tree, "lemmas": proofs.lemmas}[proof["by"]]
    return follow(circuit, proofs.named(circuit, proof["names"]), proof["steps"])


def check(data: bytes, seconds: float = SECONDS) -> Checked:
    """Check the bytes of a file. One that is malformed or passes a limit, such as `seconds`, is `Unreadable`."""
    deadline, words = time.monotonic() + seconds, ""

    def tick() -> None:
        need(time.monotonic() < deadline, "the check has passed its time limit")

    try:
        with np.errstate(all="raise"):
            text = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
            need(max(len(data), len(text)) <= MAX_BYTES, f"the file passes the limit of {MAX_BYTES} bytes")
            head, *saved = map(json.loads, text.rstrip().split(b"\n", 2))
            need(head["format"] == FORMAT, f'the format is not "{FORMAT}"')
            claim, digests = head["claim"], [hashlib.sha256() for _ in saved]
            need(len(saved) == 1 + (claim["query"]["kind"] == "compare"), "the networks do not fit the query")
            networks = [canonical(network, digest.update) for network, digest in zip(saved, digests, strict=True)]
            words = _in_words(claim, hashes := [digest.hexdigest() for digest in digests])
            stated = hashes + ([_image_hash(*claim["image"])] if "image" in claim else [])
            need(head["hashes"] == stated, "a network or the image does not have its hash", Invalid)
            graph, given = GoalGraph(networks, claim["query"]["arithmetic"] == "float32"), head["proofs"]
            each = itertools.chain(given, itertools.repeat(head.get("otherwise")))
            for bounds, proof in zip(bounded(graph, claim, head.get("supports"), tick), each, strict=False):
                _follow(bounds, proof)
    except Invalid as error:
        return Checked(False, words, str(error))
    except (*_MALFORMED, ValueError, zlib.error) as error:
        raise Unreadable(f"not a well-formed certificate ({error!r:.100})") from None
    return Checked(True, words)
