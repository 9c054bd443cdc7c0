"""What is run, how, and what came of it."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from bnnverify.model.errors import InputError
from bnnverify.model.results import Verdict

# Whether a verdict says that a witness exists.
HAS_WITNESS = {Verdict.SAT: True, Verdict.NON_ROBUST: True, Verdict.UNSAT: False, Verdict.ROBUST: False}
_SYNONYMS = {"satisfiable": "sat", "unsatisfiable": "unsat", "": "unknown"}


class Instance(NamedTuple):
    """One query. `subject` is a network or a DIMACS formula, and `options` are the query's own."""

    name: str
    kind: str
    subject: Path
    options: dict[str, Any]
    expected: Verdict | None = None
    images: Path | None = None
    labels: Path | None = None
    select: str | None = None
    property: Path | None = None


class Setting(NamedTuple):
    """Options that override each instance's own. `solver` names a function like `solve` in `trial.py`."""

    name: str
    options: dict[str, Any]
    solver: str = "bnnverify.app.bench.trial:solve"


class Record(BaseModel, frozen=True):
    """One instance under one setting. Only an answer that came in time and is not `wrong` is `solved`."""

    instance: str
    setting: str
    status: Literal["solved", "unsolved", "wrong", "refused", "failed"]
    verdict: Verdict = Verdict.UNKNOWN
    expected: Verdict | None = None
    engine: str = ""
    seconds: float = 0
    timeout: float
    message: str = ""

    def judged(self, expected: Verdict | None) -> "Record":
        """The record beside its expected answer."""
        wrong = expected and self.verdict in HAS_WITNESS and HAS_WITNESS[self.verdict] != HAS_WITNESS[expected]
        changes = {"status": "wrong", "message": f"{self.verdict}, but {expected} was expected"} if wrong else {}
        return self.model_copy(update={"expected": expected, **changes})


def expected_verdict(text: str) -> Verdict | None:
    """An answer as a table spells it, or None where it is not known."""
    word = text.lower().replace("-", "_")
    try:
        verdict = Verdict(_SYNONYMS.get(word, word))
    except ValueError:
        raise InputError(f"{text!r:.40} is not an answer; use {', '.join(Verdict)}, or leave it empty") from None
    return verdict if verdict in HAS_WITNESS else None
