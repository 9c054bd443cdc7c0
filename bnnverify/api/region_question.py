"""What `count` and `compare` share: one region for each image, or without images all of the range."""

from fractions import Fraction
from typing import Any, TypeVar

from bnnverify.api.ball_question import BallQuestion
from bnnverify.api.defaults import input_range, scale_of
from bnnverify.api.image_question import ImageQuestion
from bnnverify.api.question import Fields, Question
from bnnverify.model.errors import InputError
from bnnverify.model.images import Images
from bnnverify.model.network import Network
from bnnverify.model.queries import BallOptions, Options, RobustnessQuery
from bnnverify.model.region import Region

Q = TypeVar("Q", bound=BallOptions)

_SIGNS = (Fraction(-1), Fraction(1))


class RegionQuestion(Question[Q]):
    """`inner` is the question about the images whose regions these are, which has checked them."""

    def __init__(self, network: Network, query: Q, images: Images | None) -> None:
        self.network, self.query = network, query
        self.inner = None if images is None else self._inner(images)
        if self.inner is not None:
            self.scale = self.inner.scale
            self.query = query.model_copy(update=shared_options(self.inner.query, type(query)))
            return
        if given := [name for name in ("radius", "unit", "size") if getattr(query, name, None) is not None]:
            raise InputError(f"image: required with {given[0]}")
        span = input_range(network, query.range, _SIGNS)
        bits = query.kind == "count" and network.range == "paper" and span == _SIGNS
        levels = query.levels or (2 if bits else "real")
        self.query = query.model_copy(update={"range": span, "levels": levels})
        self.scale = scale_of(network, self.query)
        self.scale.ends(f"{query.kind} without an image")

    def _inner(self, images: Images) -> ImageQuestion[Any]:
        from bnnverify.api.robustness import RobustnessQuestion

        if self.query.radius is None:
            raise InputError("radius: required with an image")
        query = RobustnessQuery.model_construct(**shared_options(self.query, RobustnessQuery))
        return RobustnessQuestion(self.network, query, images)

    def __len__(self) -> int:
        return 1 if self.inner is None else len(self.inner)

    def region(self, index: int) -> Region:
        if self.inner is None:
            return Region.box(*self.scale.ends("this"), self.scale.step)
        assert isinstance(self.inner, BallQuestion) and self.query.radius is not None
        return self.inner.ball(self.inner.image(index)).region(self.query.radius)

    def identity(self, index: int) -> Fields:
        """What a result says of its image."""
        found = {} if self.inner is None else self.inner.unanswered(index)
        return {name: value for name, value in found.items() if name != "verdict"}

    def unanswered(self, index: int) -> Fields:
        return super().unanswered(index) | self.identity(index)


def shared_options(query: Options, other: type[Options]) -> dict[str, Any]:
    """The options that another kind of query has too."""
    return {name: value for name, value in query if name in other.model_fields}
