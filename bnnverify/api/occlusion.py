"""`occlusion`: does the class hold when a window is covered?"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any

import numpy as np

from bnnverify.api.defaults import level_count, whole_steps
from bnnverify.api.image_question import ImageQuestion, Subject
from bnnverify.api.question import Fields, one_problem, proof_names
from bnnverify.api.replay import borderline, replay_batch, require
from bnnverify.encoders.problem import Problem
from bnnverify.model.errors import InputError
from bnnverify.model.images import Images
from bnnverify.model.network import Network
from bnnverify.model.patch import Axis, Patch, Position
from bnnverify.model.queries import OcclusionQuery
from bnnverify.model.rationals import Rationals
from bnnverify.model.results import Sides, Verdict, Violation, Witness
from bnnverify.model.scale import Scale, check_domain, check_whole
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.searches.findings import Findings

_USUAL_SIDE = 5  # At which the search for the largest ends.
_EVALUATED = Findings("evaluation")


class OcclusionQuestion(ImageQuestion[OcclusionQuery]):
    def __init__(self, network: Network, query: OcclusionQuery, images: Images | None) -> None:
        super().__init__(network, query, images)
        self.axes = self._fixed_axes() if query.color is not None else self._varying_axes()
        self.fill = "free" if query.mode == "free" else "grey" if len(self.axes) == 1 else "color"
        self.sweeps = self.fill == "grey" or query.color is not None
        if query.report == "intervals" and self.fill != "grey":
            raise InputError("report: intervals need a single colour axis, so channels must be grey")
        if query.radius and self.scale.step is not None:
            self.query = self.query.model_copy(update={"radius": whole_steps(network, self.scale, query.radius)})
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
        check_whole(self.network, Rationals.from_fractions(values), "color")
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
        return Patch(size, positions, self.fill, self.axes, self.query.radius)  # type: ignore[arg-type]

    def problem(self) -> Problem:
        if self.query.largest or len(self.patch.positions) > 1:
            raise InputError("position: one formula covers one window, so give its size and position")
        subject = self.subject(0)
        region = self.patch.region(self.network, subject.image, self.query.position or (0, 0))
        return one_problem(self.network, region, subject.goal, self.query)

    @property
    def by_sweep(self) -> bool:
        return self.sweeps and self.query.engine not in ("cnf", "cpsat")

    def batch_length(self) -> int:
        if not self.by_sweep or self.query.report == "intervals":
            return 1
        from bnnverify.solvers.sweep.compiled import images_at_once

        side = min(self._sides()[-1], _USUAL_SIDE)
        return images_at_once(self.network, self._patch((side, side)) if self.query.largest else self.patch)

    def _search(self, subjects: Sequence[Subject], patch: Patch, limits: Limits) -> list[Findings]:
        # Each engine is imported only when it is used, as most of them load numba.
        if self.by_sweep and subjects:
            from bnnverify.solvers.sweep import sweep_each

            images, goals = Rationals.stack([one.image for one in subjects]), [one.goal for one in subjects]
            return sweep_each(self.network, images, patch, goals, self.query.report, limits)
        if self.fill == "color" and self.query.engine not in ("cnf", "cpsat"):
            from bnnverify.solvers.searches.colors import solve_colors as search
        else:
            from bnnverify.solvers.searches.windows import scan as search
        return [search(self.network, one.image, patch, one.goal, self.query.report, limits) for one in subjects]

    def attack(self, subject: Subject, limits: Limits) -> Fields:
        return self.attack_each([subject], limits)[0]

    def attack_each(self, subjects: Sequence[Subject], limits: Limits) -> list[Fields]:
        if self.query.largest:
            return self._largest(subjects, limits)
        skipped = [one.broken and self.query.report == "first" for one in subjects]
        searched = [one for one, skip in zip(subjects, skipped, strict=True) if not skip]
        found = iter(self._search(searched, self.patch, limits) if searched else ())
        findings = [_EVALUATED if skip else next(found) for skip in skipped]
        return self._report(subjects, [self.patch] * len(subjects), findings)

    def _sides(self) -> tuple[int, ...]:
        row, column = self.query.position or (0, 0)
        return tuple(range(1, min(self.network.grid.shape[0] - row, self.network.grid.shape[1] - column) + 1))

    def _largest(self, subjects: Sequence[Subject], limits: Limits) -> list[Fields]:
        """A uniform window may be robust where a smaller one is not, so every side is tried in turn."""
        patches, findings, lower = [self.patch] * len(subjects), [_EVALUATED] * len(subjects), [0] * len(subjects)
        robust, most = [at for at, one in enumerate(subjects) if not one.broken], len(self._sides())
        for side in self._sides():
            if not robust:
                break
            patch = self._patch((side, side))
            for at, found in zip(robust, self._search([subjects[at] for at in robust], patch, limits), strict=True):
                patches[at], findings[at] = patch, found._replace(files=[*findings[at].files, *found.files])
                lower[at] += not (found.failing or found.undecided)
            if robust := [at for at in robust if lower[at] == side]:
                limits.keep(partial(dict, engine=findings[0].engine, largest=Sides(lower=side, upper=most)))
        return [
            fields | {"largest": Sides(lower=side, upper=side if fields["witness"] else most)}
            for fields, side in zip(self._report(subjects, patches, findings), lower, strict=True)
        ]

    def _report(self, subjects: Sequence[Subject], patches: list[Patch], findings: list[Findings]) -> list[Fields]:
        """All witnesses are replayed together."""
        cases = list(zip(subjects, patches, findings, strict=True))
        failing = [case for case in cases if case[0].broken or case[2].failing]
        witnesses: Iterator[Witness] = iter(())
        if failing:
            goals = [subject.goal for subject, _, _ in failing]
            witnesses = iter(replay_batch(self.network, goals, *self._occluded(failing)))
        reports = []
        for case in cases:
            subject, _, found = case
            witness = next(witnesses) if subject.broken or found.failing else None
            fields: Fields = {
                "verdict": Verdict.NON_ROBUST if witness else Verdict.UNKNOWN if found.undecided else Verdict.ROBUST,
                "engine": found.engine,
                "reason": found.reason,
                "witness": witness,
                "violations": self._violations(found),
                "undecided": list(found.undecided) or None,
                "proofs": proof_names(found.files),
            }
            if not witness and found.reason == "rounding" and (found.color or found.point is not None):
                points, (details,) = self._occluded([case])
                fields["borderline"] = borderline(self.network, points[0], **details)
            reports.append(fields)
        return reports

    def _violations(self, found: Findings) -> list[Violation] | None:
        if self.query.report == "intervals" and found.intervals is not None:
            return [Violation(position=at, intervals=found.intervals[at]) for at in found.failing]
        return None if self.query.report == "first" else list(map(_violation, found.failing))

    def _occluded(self, cases: list[tuple[Subject, Patch, Findings]]) -> tuple[Rationals, list[Fields]]:
        """The input that each finding stands for, checked to lie in the query, and a witness's further fields."""
        images, details = [], []
        for subject, patch, found in cases:
            image, more = subject.image, dict[str, Any]()
            if not subject.broken:
                more = {"position": found.position or (found.failing or found.undecided)[0], "size": patch.size}
                if patch.fill == "free":
                    region, image = patch.region(self.network, image, more["position"]), found.point or image
                    require(region.contains(image), "leaves its window")
                else:
                    more["color"] = list(found.color)
                    require(_on_axes(self.axes, found.color), "has a colour outside the range")
            images.append(image)
            details.append(more)
        return painted(self.network, Rationals.stack(images), details), details


def _on_axes(axes: tuple[Axis, ...], color: Sequence[Fraction]) -> bool:
    return len(color) == len(axes) and all(map(Axis.__contains__, axes, color))


def painted(network: Network, images: Rationals, details: list[Fields]) -> Rationals:
    """The images, each with its window in its colour if it has one."""
    colors = Rationals.from_fractions(value for more in details for value in more.get("color", ()))
    numerators, values, denominator = images.align(colors)
    numerators, start = numerators.astype(np.result_type(numerators, values)), 0
    for point, more in zip(numerators, details, strict=True):
        if "color" in more:
            (row, column), (height, width), end = more["position"], more["size"], start + len(more["color"])
            point[network.grid[row : row + height, column : column + width]], start = values[start:end], end
    return Rationals(numerators, denominator)


@lru_cache(maxsize=1 << 14)
def _violation(position: Position) -> Violation:
    return Violation(position=position)
