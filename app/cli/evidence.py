"""The files that `--plot` and `--save-witness` write."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bnnverify.api.image_question import ImageQuestion
from bnnverify.api.task import Task
from bnnverify.model.errors import InputError
from bnnverify.model.evaluate import evaluate
from bnnverify.model.network import Network
from bnnverify.model.rationals import Array
from bnnverify.model.results import Result, Witness
from bnnverify.model.scale import Scale


@dataclass(frozen=True)
class Evidence:
    """For a data set, each image's number goes into the file's name. Paths are checked before anything is solved."""

    task: Task
    plot: Path | None
    witness: Path | None

    def __post_init__(self) -> None:
        check_output(self.plot, "plot", (".png", ".svg", ".pdf"))
        check_output(self.witness, "save-witness", (".npy", ".json", ".png"))

    def write(self, index: int, result: Result) -> None:
        """Write the files of the task's result number `index`."""
        question = self.task.question
        if self.plot:
            from bnnverify.app.plots.figure import draw

            image = question.image(index).floats if isinstance(question, ImageQuestion) else None
            draw(self.task.network, image, result).savefig(self._numbered(self.plot, result), dpi=130)
        if self.witness and result.witness:
            path = self._numbered(self.witness, result)
            if not self._save(path, result, result.witness):
                exact = path.with_name(path.name + ".json")
                self._save(exact, result, result.witness)
                print(f"{path.suffix} cannot hold this witness, so it is in {exact}", file=sys.stderr)

    def _numbered(self, path: Path, result: Result) -> Path:
        return path.with_stem(f"{path.stem}-{result.index}") if len(self.task) > 1 else path

    def _save(self, path: Path, result: Result, witness: Witness) -> bool:
        """Write the witness if this kind of file reproduces the violation."""
        network, kind = self.task.network, path.suffix.lower()
        floats = np.reshape(witness.input, network.input_shape)
        if kind == ".json":
            values = np.reshape(witness.input_exact, floats.shape) if witness.input_exact else floats
            path.write_text(json.dumps(values.tolist()), encoding="utf-8")
        elif kind == ".npy" and (witness.replays_in_float32 or not witness.input_exact):
            with path.open("wb") as file:
                np.save(file, floats.astype(np.float32) if witness.replays_in_float32 else floats)
        elif kind == ".png" and (pixels := _as_bytes(network, self.task.question.scale, result, witness)) is not None:
            from PIL import Image

            Image.fromarray(pixels[network.grid if network.grid.shape[2] > 1 else network.grid[:, :, 0]]).save(path)
        else:
            return False
        return True


def check_output(path: Path | None, option: str, suffixes: tuple[str, ...]) -> None:
    """Refuse a file that could not be written, before any work is done for it."""
    if path and path.suffix.lower() not in suffixes:
        raise InputError(f"{option}: the file's name must end in one of {', '.join(suffixes)}")
    if path and not path.parent.is_dir():
        raise InputError(f"{option}: there is no directory {path.parent}")


def _as_bytes(network: Network, scale: Scale, result: Result, witness: Witness) -> Array | None:
    """The witness in 8 bits, if that is still a witness. Only a window's free choice of colour may be rounded."""
    if scale.low is None or scale.high is None or network.grid.shape[2] not in (1, 3):
        return None
    widths = np.maximum((scale.high - scale.low).floats, np.finfo(float).tiny)
    pixels = np.clip(np.rint((witness.input - scale.low.floats) / widths * 255), 0, 255).astype(np.uint8)
    point = scale.from_bytes(pixels)
    moved = np.abs(point.floats - witness.input) > scale.slack
    if (
        witness.position
        and witness.size
        and result.query["levels"] == "real"
        and not result.query.keys() & {"color", "color_range", "radius"}
    ):
        (row, column), (height, width) = witness.position, witness.size
        moved[network.grid[row : row + height, column : column + width]] = False
    leaders = evaluate(network, point).leaders()
    reproduced = (
        witness.label in leaders
        if result.query.get("ties") == "violate" and result.predicted is not None
        else witness.label == leaders[0]
    )
    return pixels if reproduced and not moved.any() else None
