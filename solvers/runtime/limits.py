"""What an engine may spend and what it answers."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, get_args

from bnnverify.model.queries import DEFAULT_MEMORY, Options
from bnnverify.model.rationals import Rationals
from bnnverify.model.results import Progress, Reason
from bnnverify.solvers.runtime import clock
from bnnverify.solvers.runtime.memory import Shares


@dataclass(frozen=True)
class Limits:
    """Engines work in slices of some milliseconds, and give up between two once `expired` is true.

    `memory` is in bytes. `proof` is the path, without suffix, for a CNF engine's formula and proof. `keep` is
    offered the fields of the result that would stand if the process were killed now, and may leave them unmade.
    """

    options: Options
    deadline: float
    threads: int = 1
    memory: int = DEFAULT_MEMORY
    shares: Shares | None = None  # Of `memory`, where other threads work on other problems.
    proof: Path | None = None
    stops: tuple[threading.Event, ...] = ()
    report: Callable[[Progress], None] = field(default=lambda progress: None)
    keep: Callable[[Callable[[], dict[str, Any]]], None] = field(default=lambda fields: None)

    @classmethod
    def start(cls, options: Options | None = None) -> "Limits":
        """Limits for these options alone, counted from now."""
        options = options or Options()
        return cls(options, clock.now() + options.timeout, options.threads or 1)

    def remaining(self) -> float:
        """Seconds left; 0 once stopped."""
        return 0.0 if any(map(threading.Event.is_set, self.stops)) else max(self.deadline - clock.now(), 0.0)

    def expired(self) -> bool:
        return not self.remaining()

    def within(self, seconds: float) -> "Limits":
        """The same limits, ending after `seconds` at the latest."""
        return replace(self, deadline=min(self.deadline, clock.now() + seconds))

    def named(self, part: str) -> "Limits":
        """The same limits for one part of a query, whose proof has a name of its own."""
        return replace(self, proof=self.proof.with_name(f"{self.proof.name}-{part}")) if self.proof else self

    def until(self, stop: threading.Event) -> "Limits":
        """The same limits, which also end when `stop` is set."""
        return replace(self, stops=(*self.stops, stop))


class Answer(NamedTuple):
    """An engine's word on a problem: a point that meets the goal, a proof that none does, or neither."""

    engine: str
    point: Rationals | None = None
    refuted: bool = False
    files: tuple[Path, ...] = ()  # The proof, where one was asked for.
    reason: Reason | None = None  # Why it is undecided.
    borderline: Rationals | None = None  # With reason rounding: a point at which a float32 run may meet the goal.

    @property
    def decided(self) -> bool:
        return self.refuted or self.point is not None


def first_reason(reasons: Iterable[Reason | None], default: Reason = "timeout") -> Reason:
    """Of several reasons, the one that is easiest for the user to remove."""
    return min(filter(None, reasons), key=get_args(Reason).index, default=default)
