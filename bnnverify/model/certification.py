"""What `certify` says of a data set."""

from typing import Any

from pydantic import Field

from bnnverify.model.option_types import Color, Exact
from bnnverify.model.results import Witness, _optional, _Record
from bnnverify.model.version import VERSION


class Sticker(_Record):
    """One window in one colour, put on every image."""

    position: tuple[int, int]
    color: Color
    fooled: int = Field(description="The correct images whose class it changes.")
    most: int = Field(description="No sticker of this size fools more. It equals `fooled` if the search was whole.")


class CertifiedRow(_Record):
    """`certified`, `falsified` and `unknown` add up to `correct`."""

    radius: Exact | None = _optional("The radius, or else:")
    size: tuple[int, int] | None = _optional("The window's height and width.")
    correct: int
    certified: int
    falsified: int
    unknown: int
    rounding: int = Field(description="Those of `unknown` that only float32 rounding can break.")
    map: list[list[int]] | None = _optional("For each corner of a uniform window, the correct images that fail there.")
    sticker: Sticker | None = _optional("The uniform window that fools the most images.")

    @property
    def title(self) -> str:
        return "{}×{}".format(*self.size) if self.size else str(self.radius)


class ClassRow(_Record):
    label: int
    images: int
    correct: int
    certified: list[int] = Field(description="For each row.")


class WeakImage(_Record):
    """A correct image with a witness in an early row."""

    index: int
    name: str | None = _optional("The image's file, in a folder.")
    label: int
    row: int = Field(description="The first row in which it is falsified.")
    witness: Witness
    image: list[float] = Field(description="The clean image, flat.", repr=False)


class CertificationRecord(_Record):
    """The counts cover the `done` images, which are all unless the run was stopped."""

    rows: list[CertifiedRow]
    images: int
    done: int
    classes: list[ClassRow]
    weakest: list[WeakImage] = Field(repr=False)
    labelled: bool = Field(description="If not, each image's predicted class stands for its label.")
    query: dict[str, Any] = Field(description="The options, with the defaults filled in.")
    network: str | None = _optional("The network's file.")
    data: str | None = _optional("The data set's file.")
    network_hash: str
    data_hash: str = Field(description="SHA-256 of the images as they were read, and of their labels.")
    constant_class: int | None = _optional("The class that the network gives to every input, if that is evident.")
    seconds: float = Field(description="The sum of the images' times.")
    version: str = VERSION

    def share(self, count: int) -> float:
        """A count as a share of the images done."""
        return count / max(self.done, 1)
