"""The functions that `bnnverify` exports. Their options are the fields of the query models."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from bnnverify.api.census import Certification
from bnnverify.api.certification import CertifyRun
from bnnverify.api.prediction import predictions
from bnnverify.api.sources import ImageSource, NetworkSource, load, load_images, load_subject
from bnnverify.api.task import Task
from bnnverify.formats.files import read_text
from bnnverify.model.cnf import Cnf
from bnnverify.model.errors import InputError
from bnnverify.model.images import Images
from bnnverify.model.network import Network
from bnnverify.model.queries import (
    CertifyQuery,
    CompareQuery,
    CountQuery,
    ImageOptions,
    OcclusionQuery,
    Query,
    RobustnessQuery,
    SatQuery,
    VerifyQuery,
)
from bnnverify.model.results import Prediction, Result


def predict(
    network: NetworkSource, images: ImageSource, range: Any = None, pixels: Any = None, arithmetic: Any = None
) -> list[Prediction]:
    """The exact class of one image or of each in a data set. 8-bit images need `range`."""
    options = ImageOptions.parse({"range": range, "pixels": pixels, "arithmetic": arithmetic})
    return list(
        predictions(load(network), load_images(images).read_as(options.pixels), options.range, options.arithmetic)
    )


def sat(network: NetworkSource, **options: Any) -> Result:
    """Is there an input that gets the class `target`? `network` may also be a DIMACS file."""
    return _one(_task(SatQuery, load_subject(network), None, options))


def occlusion(network: NetworkSource, image: ImageSource, **options: Any) -> Result:
    """Does the image's class hold when a window of `size` is covered?"""
    return _one(_task(OcclusionQuery, load(network), _images(image, options), options))


def occlusion_each(
    network: NetworkSource, images: ImageSource, labels: ArrayLike | None = None, **options: Any
) -> Iterator[Result]:
    """`occlusion` for each image of a data set, in order, with images on parallel threads."""
    return _task(OcclusionQuery, load(network), _images(images, options, labels), options).results()


def robustness(network: NetworkSource, image: ImageSource, **options: Any) -> Result:
    """Does the image's class hold within `radius`? With `minimum`, where does it stop holding?"""
    return _one(_task(RobustnessQuery, load(network), _images(image, options), options))


def robustness_each(
    network: NetworkSource, images: ImageSource, labels: ArrayLike | None = None, **options: Any
) -> Iterator[Result]:
    """`robustness` for each image of a data set, in order, with images on parallel threads."""
    return _task(RobustnessQuery, load(network), _images(images, options, labels), options).results()


def count(network: NetworkSource, image: ImageSource | None = None, **options: Any) -> Result:
    """How do the points near an image, or without one all points, divide among the classes?"""
    return _one(_task(CountQuery, load(network), None if image is None else _images(image, options), options))


def count_each(
    network: NetworkSource, images: ImageSource, labels: ArrayLike | None = None, **options: Any
) -> Iterator[Result]:
    """`count` for each image of a data set, in order, with images on parallel threads."""
    return _task(CountQuery, load(network), _images(images, options, labels), options).results()


def compare(first: NetworkSource, second: NetworkSource, image: ImageSource | None = None, **options: Any) -> Result:
    """Do two networks give the same class, on all of `range` or within `radius` of an image?"""
    images = None if image is None else _images(image, options)
    return _one(_task(CompareQuery, load(first), images, options, load(second)))


def compare_each(first: NetworkSource, second: NetworkSource, images: ImageSource, **options: Any) -> Iterator[Result]:
    """`compare` for each image of a data set, in order, with images on parallel threads."""
    return _task(CompareQuery, load(first), _images(images, options), options, load(second)).results()


def certify(
    network: NetworkSource,
    images: ImageSource,
    labels: ArrayLike | None = None,
    resume: str | os.PathLike[str] | None = None,
    progress: Callable[[Certification], None] | None = None,
    **options: Any,
) -> Certification:
    """How much of a data set is certified, for a list of `radius` or of `size`?

    `resume` names a journal, from which an interrupted run goes on. `progress` gets the report so far now and then.
    """
    memory, chosen = options.pop("memory", None), _images(images, options, labels)
    first, second = (
        Path(source).name if isinstance(source, str | os.PathLike) else None for source in (network, images)
    )
    journal = None if resume is None else Path(resume)
    run = CertifyRun(load(network), CertifyQuery.parse(options), chosen, memory, journal, (first, second))
    run.finish(lambda: progress(run.census.report()) if progress else None)
    return run.census.report(stickers=True)


def verify(
    network: NetworkSource, property: str | os.PathLike[str], second: NetworkSource | None = None, **options: Any
) -> Result:
    """Does some input satisfy a VNN-LIB property, given as its text or as a `Path`? It may be about a `second` too."""
    text = read_text(Path(property)) if isinstance(property, os.PathLike) else property
    first, other = load(network, unquantized=True), None if second is None else load(second, unquantized=True)
    return _one(_task(VerifyQuery, first, None, options | {"property": text}, other))


def _images(source: ImageSource, options: dict[str, Any], labels: ArrayLike | None = None) -> Images:
    """Of a table, the option `names` chooses the columns."""
    return load_images(source, labels, options.get("names"))


def _task(
    kind: type[Query],
    subject: Network | Cnf,
    images: Images | None,
    options: dict[str, Any],
    second: Network | None = None,
) -> Task:
    proof, memory, certificate = (options.pop(name, None) for name in ("proof", "memory", "certificate"))
    return Task(subject, kind.parse(options), images, proof, memory, second, certificate)


def _one(task: Task) -> Result:
    if len(task) > 1:
        kind = task.question.query.kind
        raise InputError(f"image: this is a data set of {len(task)} images; `{kind}_each` takes those")
    (result,) = task.results()
    return result
