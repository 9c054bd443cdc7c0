"""The option `certificate`: which queries take it, and the claim and the file of each of their results."""

import secrets
from functools import cached_property
from pathlib import Path
from typing import Any

from bnnverify.api.certificates import certificate, check_readable, stated
from bnnverify.api.image_question import ImageQuestion
from bnnverify.api.question import Fields, Question
from bnnverify.encoders.comparisons import graph_of
from bnnverify.encoders.residual import first_steps
from bnnverify.model.errors import InputError, UnsupportedError
from bnnverify.model.goals import ClassGoal
from bnnverify.model.nodes import Steps
from bnnverify.model.results import Verdict
from bnnverify.solvers.certificates.prove import Unproved
from bnnverify.solvers.runtime.limits import Limits

_KINDS = ("sat", "robustness", "occlusion", "compare", "verify")
_PROVED = (Verdict.ROBUST, Verdict.UNSAT, Verdict.EQUIVALENT)


class Certifier:
    """Making one refuses a query that no certificate can state."""

    def __init__(self, question: Question[Any], directory: Path) -> None:
        self.question: Any = question
        self.directory, self.query = directory, question.statement()
        self.networks = [question.network, *filter(None, [getattr(question, "second", None)])]
        if cause := self._obstacle():
            raise UnsupportedError(f"certificate: {cause}")
        check_readable(self.networks, self.query["arithmetic"] == "float32")

    def _obstacle(self) -> str | None:
        query, kind = self.query, self.query["kind"]
        if kind not in _KINDS:
            return f"there is none for {kind}"
        if query.get("minimum") or query.get("largest"):
            return "one covers a given radius or size; find that first, and then ask for it"
        if kind == "verify" and self.question.joint is not self.question.network:
            return "there is none for a property about several networks, or with sums of inputs"
        if len({(network.input_shape, network.channels_last, network.integers) for network in self.networks}) > 1:
            return "the two networks must have inputs of one shape, layout and type"
        if kind == "occlusion" and "color" not in query and query.get("color_range", query["range"]) == "unbounded":
            return "the window needs a bounded range or color_range"
        return None

    @cached_property
    def _lines(self) -> bool:
        """Whether each window, or each pixel of an L0 ball, has one variable that only staircases read."""
        network, query = self.networks[0], self.query
        if query["kind"] == "occlusion":
            single = self.question.sweeps or self.question.patch.variables(network) == 1
        else:
            single = (query["kind"], query.get("norm"), query.get("radius")) == ("robustness", "l0", "1")
            single = single and network.grid.shape[2] == 1 and not isinstance(network.front, Steps)
        return single and first_steps(graph_of(network, ClassGoal(network.labels[0], False))) is not None

    def certified(self, index: int, fields: Fields, limits: Limits) -> Fields:
        """A result's fields with its file. A verdict that gets no proof within the limits becomes `unknown`."""
        question, number = self.question, fields.get("index")
        path = self.directory / f"{self.query['kind']}{'' if number is None else f'-image-{number}'}.cert"
        try:
            path.unlink(missing_ok=True)  # That of an earlier run must not pass for this one's.
            if fields["verdict"] not in _PROVED:
                return fields
            claim: dict[str, Any] = {"query": self.query}
            if self.query["kind"] == "verify":
                cases = question.closures + question.cases
                claim["cases"] = [stated(case.region, case.goal, question.network.scores) for case in cases]
            elif isinstance(question, ImageQuestion):
                claim["label"] = fields["label"]
            about = question if isinstance(question, ImageQuestion) else getattr(question, "inner", None)
            image = None if about is None else about.image(index)
            _write(path, certificate(self.networks, claim, image, limits, self._lines))
        except Unproved as unproved:
            kept = {name: value for name, value in fields.items() if name != "violations"}
            return kept | {"verdict": Verdict.UNKNOWN, "reason": unproved.reason}
        except OSError as error:
            raise InputError(f"certificate: cannot write {path}: {error.strerror}") from None
        return fields | {"certificates": [str(path)]}


def _write(path: Path, data: bytes) -> None:
    """A process that is killed leaves no half of a certificate."""
    partial = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
