"""`occlusion`: does the class hold when a window is covered?"""

from fractions import Fraction
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from bnnverify.api.defaults import level_count
from bnnverify.api.image_question import ImageQuestion, Subject
from bnnverify.api.question import Fields, proof_names
from bnnverify.api.replay import replay, require
from bnnverify.encoders.problem import Problem
from bnnverify.model.errors import InputError
from bnnverify.model.images import Images
from bnnverify.model.network import Network
from bnnverify.model.patch import Axis, Patch, Position
from bnnverify.model.queries import OcclusionQuery
from bnnverify.model.results import Sides, Verdict, Violation, Witness
from bnnverify.model.scale import Scale, check_domain
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.searches.findings import Findings


class OcclusionQuestion(ImageQuestion[OcclusionQuery]):
    def __init__(self, network: Network, query: OcclusionQuery, images: Images | None) -> None:
        super().__init__(network, query, images)
        self.axes = self._fixed_axes() if query.color is not None else self._varying_axes()
        self.fill = "free" if query.mode == "free" else "grey" if len(self.axes) == 1 else "color"
        self.sweeps = self.fill == "grey" or query.color is not None
        if query.report == "intervals" and self.fill != "grey":
            raise InputError("report: intervals need a single colour axis, so channels must be grey")
        self.patch = self._patch(query.size or (1, 1))
        if not self.sweeps or query.engine in ("cnf", "cpsat"):
            self.patch.region(network, self.image(0), query.position or (0, 0))  # Refuses an unbounded window.

    @property
    def real(self) -> bool:
        return super().real and self.query.color is None

    def _window_scale(self) -> Scale:
        span = self.query.color_range
        return Scale.of(self.network, span, level_count(self.query), "color_range") if span else self.scale

    def _varying_axes(self) -> tuple[Axis, ...]:
        axes = [self._window_scale().axis(at) for at in self.network.grid[0, 0]]
        if len(axes) == 1 or self.query.mode == "free" or self.query.channels == "independent":
            return tuple(axes)
        if self.query.channels is None:
            raise InputError(
                "channels: required for a colour image: grey (one value for all channels) or independent (any colour)"
            )
        if len(set(axes)) == 1:
            return (axes[0],)
        if axes[0].step is not None:
            raise InputError("channels: grey with levels needs one range for all channels; give it as color_range")
        low, high = max(axis.low or 0 for axis in axes), min(axis.high or 0 for axis in axes)
        if low > high:
            raise InputError("channels: no grey lies in the range of every channel")
        return (Axis(Fraction(low), Fraction(high)),)

    def _fixed_axes(self) -> tuple[Axis, ...]:
        color, firsts = self.query.color, self.network.grid[0, 0]
        assert color is not None
        values = color if isinstance(color, tuple) else (color,)
        if len(values) not in (1, len(firsts)):
            raise InputError(f"color: {len(values)} values for an image with {len(firsts)} channel(s)")
        for channel, at in enumerate(firsts):
            axis, value = self.scale.axis(at), values[channel % len(values)]
            if value not in Axis(axis.low, axis.high):
                raise InputError(f"color: {value} is outside the range {self.scale.describe(at)}")
        check_domain(self.network, min(values), max(values), "color")
        return tuple(Axis(value, value) for value in values)

    def _patch(self, size: tuple[int, int]) -> Patch:
        height, width = self.network.grid.shape[:2]
        if size[0] > height or size[1] > width:
            raise InputError(f"size: a {size[0]}×{size[1]} window is larger than the {height}×{width} image")
        room, position = (height - size[0] + 1, width - size[1] + 1), self.query.position
        if position and (position[0] >= room[0] or position[1] >= room[1]):
            last = [room[0] - 1, room[1] - 1]
            raise InputError(f"position: at {list(position)} the window leaves the image; the last that fits is {last}")
        positions = np.array([position]) if position else np.argwhere(np.ones(room, dtype=bool))
        return Patch(size, positions, self.fill, self.axes)  # type: ignore[arg-type]

    def problem(self) -> Problem:
        if self.query.largest or len(self.patch.positions) > 1:
            raise InputError("position: one formula covers one window, so give its size and position")
        subject = self.subject(0)
        region = self.patch.region(self.network, subject.image, self.query.position or (0, 0))
        return Problem(self.network, region, subject.goal)

    def _search(self, subject: Subject, patch: Patch, limits: Limits) -> Findings:
        # Each engine is imported only when it is used, as most of them load numba.
        if self.fill == "free" or self.query.engine in ("cnf", "cpsat"):
            from bnnverify.solvers.searches.windows import scan as search
        elif self.sweeps:
            from bnnverify.solvers.sweep import sweep as search
        else:
            from bnnverify.solvers.searches.colors import solve_colors as search
        return search(self.network, subject.image, patch, subject.goal, self.query.report, limits)

    def attack(self, subject: Subject, limits: Limits) -> Fields:
        if self.query.largest:
            return self._largest(subject, limits)
        skip = subject.broken and self.query.report == "first"
        return self._report(
            subject, self.patch, Findings("evaluation") if skip else self._search(subject, self.patch, limits)
        )

    def _largest(self, subject: Subject, limits: Limits) -> Fields:
        """A uniform window may be robust where a smaller one is not, so every side is tried in turn."""
        row, column = self.query.position or (0, 0)
        most = min(self.network.grid.shape[0] - row, self.network.grid.shape[1] - column)
        side, files = 0, list[Path]()
        patch, found = self.patch, Findings("evaluation")
        while side < most and not subject.broken:
            patch = self._patch((side + 1, side + 1))
            found = self._search(subject, patch, limits)
            files += found.files
            if found.failing or found.undecided:
                break
            side += 1
            limits.keep(partial(dict, engine=found.engine, largest=Sides(lower=side, upper=most)))
        sides = Sides(lower=side, upper=side if found.failing or subject.broken else most)
        return self._report(subject, patch, found._replace(files=files)) | {"largest": sides}

    def _report(self, subject: Subject, patch: Patch, found: Findings) -> Fields:
        witness = None
        if subject.broken:
            witness = replay(self.network, subject.goal, subject.image)
        elif found.failing:
            witness = self._witness(subject, patch, found)
        violations = None
        if self.query.report == "intervals" and found.intervals is not None:
            violations = [Violation(position=at, intervals=found.intervals[at]) for at in found.failing]
        elif self.query.report != "first":
            violations = list(map(_violation, found.failing))
        return {
            "verdict": Verdict.NON_ROBUST if witness else Verdict.UNKNOWN if found.undecided else Verdict.ROBUST,
            "engine": found.engine,
            "reason": found.reason,
            "witness": witness,
            "violations": violations,
            "undecided": list(found.undecided) or None,
            "proofs": proof_names(found.files),
        }

    def _witness(self, subject: Subject, patch: Patch, found: Findings) -> Witness:
        position, point, color = found.failing[0], found.point, None
        if patch.fill == "free":
            assert point is not None
            require(patch.region(self.network, subject.image, position).contains(point), "leaves its window")
        else:
            color = list(found.color)
            inside = len(color) == len(patch.axes) and all(map(Axis.__contains__, patch.axes, color))
            require(inside, "has a colour outside the range")
            point = patch.painted(self.network, subject.image, position, color)
        return replay(self.network, subject.goal, point, position=position, size=patch.size, color=color)


@lru_cache(maxsize=1 << 14)
def _violation(position: Position) -> Violation:
    return Violation(position=position)
