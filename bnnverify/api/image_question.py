"""What the queries about an image share: the exact image, its label, and the clean prediction."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from bnnverify.api.defaults import check_label, input_range, scale_of
from bnnverify.api.question import Fields, Question
from bnnverify.formats.table import heading
from bnnverify.model.errors import InputError
from bnnverify.model.evaluate import batch_size, evaluate_batch
from bnnverify.model.goals import ClassGoal
from bnnverify.model.images import Images, digest
from bnnverify.model.network import Network
from bnnverify.model.queries import ImageOptions
from bnnverify.model.rationals import Array, Rationals
from bnnverify.solvers.runtime.limits import Limits

Q = TypeVar("Q", bound=ImageOptions)

_goal = lru_cache(maxsize=1 << 12)(ClassGoal)


class Subject(NamedTuple):
    """An image and the goal of breaking its label. It is `broken` if the image itself does that."""

    image: Rationals
    goal: ClassGoal
    predicted: int
    broken: bool


class ImageQuestion(Question[Q]):
    def __init__(self, network: Network, query: Q, images: Images | None) -> None:
        if images is None:
            raise InputError("image: required")
        self.network, self.images = network, images.fitted(network)
        filled: Fields = {"range": input_range(network, query.range, "unbounded"), "levels": query.levels or "real"}
        if query.names and images.columns and list(map(heading, query.names)) != list(map(heading, images.columns)):
            raise InputError("names: they are not the columns of the table, in their order")
        self.labels = self.images.labels if query.label is None else None
        if self.labels is not None:
            for label in np.unique(self.labels).tolist():
                check_label(network, label, "labels")
        elif isinstance(query.label, int):
            check_label(network, query.label, "label")
        else:
            filled["label"] = "predicted"
        self.target: int | None = getattr(query, "target", None)
        if self.target is not None:
            check_label(network, self.target, "target")
            if self.target == query.label:
                raise InputError(f"target: {self.target} is the label that must hold; give another class")
        self.query = query.model_copy(update=filled)
        self.scale = scale_of(network, self.query)
        self.images.check(self.scale)
        self._ahead: dict[int, list[int]] = {}

    def __len__(self) -> int:
        return len(self.images)

    def points(self, which: slice | Array) -> Rationals:
        """The exact images that are verified."""
        return self.images.points(which, self.scale)

    def image(self, index: int) -> Rationals:
        return self.points(slice(index, index + 1))[0]

    def _leaders(self, index: int) -> list[int]:
        """Clean images are evaluated a batch at a time, which reads the weights once for them all."""
        if index not in self._ahead:
            size = batch_size(self.network)
            start = index - index % size
            outcomes = evaluate_batch(self.network, self.points(slice(start, start + size)))
            self._ahead.update(enumerate([outcome.leaders() for outcome in outcomes], start))
        return self._ahead[index]

    def subject(self, index: int) -> Subject:
        return self._subject(index, self.image(index), self._leaders(index))

    def _subject(self, index: int, image: Rationals, leaders: list[int]) -> Subject:
        label = self.query.label if self.labels is None else int(self.labels[index])
        goal = _goal(label if isinstance(label, int) else leaders[0], False, self.query.ties == "violate", self.target)
        return Subject(image, goal, leaders[0], goal.rival(leaders) is not None)

    def answer(self, index: int, limits: Limits) -> Fields:
        subject, number = self.subject(index), self.images.number(index)
        named = limits if number is None else limits.named(f"image-{number}")
        return self.attack(subject, named) | self._identity(index, subject)

    def answers(self, indices: range, limits: Limits) -> list[Fields]:
        points = self.points(slice(indices.start, indices.stop))
        outcomes = zip(indices, evaluate_batch(self.network, points), strict=True)
        subjects = [self._subject(index, points[one.point], one.leaders()) for index, one in outcomes]
        found = zip(indices, subjects, self.attack_each(subjects, limits), strict=True)
        return [fields | self._identity(index, subject) for index, subject, fields in found]

    def unanswered(self, index: int) -> Fields:
        return super().unanswered(index) | self._identity(index, self.subject(index))

    def _identity(self, index: int, subject: Subject) -> Fields:
        return {
            "label": subject.goal.label,
            "predicted": subject.predicted,
            "image_hash": digest(subject.image),
            "index": self.images.number(index),
            "name": self.images.names[index] if self.images.names else None,
        }

    @abstractmethod
    def attack(self, subject: Subject, limits: Limits) -> Fields:
        """The verdict, the engine and the evidence."""

    def attack_each(self, subjects: Sequence[Subject], limits: Limits) -> list[Fields]:
        """`attack` for a batch. A query that gains from one gives this and `batch_length`."""
        return [self.attack(subject, limits) for subject in subjects]
