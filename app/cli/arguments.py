"""The arguments that several commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from bnnverify.formats.images import read_images
from bnnverify.model.errors import InputError
from bnnverify.model.images import Images
from bnnverify.model.network import Network

NetworkFile = Annotated[Path, typer.Argument(metavar="NETWORK", help="ONNX, Keras or JSON; may be gzipped.")]
ImageFiles = Annotated[Path, typer.Argument(metavar="IMAGES", help="One image, a folder, or .npy, .npz or IDX.")]
Labels = Annotated[Path | None, typer.Option(help="A file with the class of each image.")]
Select = Annotated[str | None, typer.Option(metavar="N|START:END", help="One image or a slice of them.")]
Json = Annotated[bool, typer.Option("--json", help="Print one result a line, and nothing else.")]
Proof = Annotated[Path | None, typer.Option(metavar="DIRECTORY", help="Write the formula and a DRAT proof here.")]
Memory = Annotated[float | None, typer.Option(metavar="GB", min=0.1, max=1e6, help="A solver's memory limit.")]
Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the result: .png, .svg or .pdf.")]
SaveWitness = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the witness: .npy, .json or .png.")]


def in_bytes(gigabytes: float | None) -> int | None:
    return None if gigabytes is None else int(gigabytes * 2**30)


def selected_images(network: Network, path: Path, labels: Path | None, select: str | None) -> Images:
    """The images of a file or folder that `--select` takes."""
    images = read_images(path, labels).fitted(network)
    if select is None:
        return images
    if not re.fullmatch(r"-?\d{1,18}|(-?\d{1,18})?:(-?\d{1,18})?(:[1-9]\d{0,17})?", select):
        raise InputError(f"select: {select!r} is neither a number nor a slice such as 0:100")
    ends = [int(part) if part else None for part in select.split(":")]
    chosen = images.select(slice(*ends) if len(ends) > 1 else slice(int(select), int(select) + 1 or None))
    if not len(chosen):
        raise InputError(f"select: {select} takes none of the {len(images)} images")
    return chosen
