"""The arguments that several commands share."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from bnnverify.formats.images import read_images
from bnnverify.model.errors import InputError
from bnnverify.model.images import Images
from bnnverify.model.network import Network
from bnnverify.model.rationals import Array

NetworkFile = Annotated[Path, typer.Argument(metavar="NETWORK", help="ONNX, Keras or JSON; may be gzipped.")]
ImageFiles = Annotated[Path, typer.Argument(metavar="IMAGES", help="One image, a folder, or .npy, .npz, IDX or CSV.")]
OptionalImages = Annotated[
    Path | None, typer.Argument(metavar="[IMAGES]", help="One image or a data set. Default: all of the range.")
]
Labels = Annotated[Path | None, typer.Option(help="A file with the class of each image.")]
Select = Annotated[str | None, typer.Option(metavar="N|START:END,...", help="Some images: 7, 0:100 or 0,5,9.")]
Json = Annotated[bool, typer.Option("--json", help="Print one result a line, and nothing else.")]
Certificate = Annotated[
    Path | None, typer.Option(metavar="DIRECTORY", help="Write a certificate for each proved result here, for check.")
]
Proof = Annotated[Path | None, typer.Option(metavar="DIRECTORY", help="Write the formula and a DRAT proof here.")]
Memory = Annotated[float | None, typer.Option(metavar="GB", min=0.1, max=1e6, help="A solver's memory limit.")]
Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the result: .png, .svg or .pdf.")]
SaveWitness = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the witness: .npy, .json or .png.")]


def in_bytes(gigabytes: float | None) -> int | None:
    return None if gigabytes is None else int(gigabytes * 2**30)


def selected_images(
    network: Network, path: Path, labels: Path | None, select: str | None, columns: Sequence[str] | None = None
) -> Images:
    """The images of a file or folder that `--select` takes. Of a table, `columns` names the inputs."""
    images = read_images(path, labels, columns).fitted(network)
    if select is None:
        return images
    every = np.arange(len(images))
    chosen = np.concatenate([_taken(part.strip(), every) for part in select.split(",")])
    if (np.bincount(chosen) > 1).any():
        raise InputError(f"select: {select} takes image {np.bincount(chosen).argmax()} more than once")
    return images.select(chosen)


def _taken(part: str, every: Array) -> Array:
    if not re.fullmatch(r"-?\d{1,18}|(-?\d{1,18})?:(-?\d{1,18})?(:[1-9]\d{0,17})?", part):
        raise InputError(f"select: {part!r} is neither a number nor a slice such as 0:100")
    ends = [int(end) if end else None for end in part.split(":")]
    taken = every[slice(*ends) if len(ends) > 1 else slice(int(part), int(part) + 1 or None)]
    if not len(taken):
        raise InputError(f"select: {part} takes none of the {len(every)} images")
    return taken
