"""Files that users take for networks, and how to get one from each. They are told by a few bytes and never opened."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bnnverify.model.errors import InputError

_KERAS = 'save the Keras model with model.save("model.keras")'
_TORCH = 'load the model in PyTorch, and export it with torch.onnx.export(model.eval(), example, "model.onnx")'
_SAVED_MODEL = f"this is a TensorFlow SavedModel; {_KERAS}, or convert it with tf2onnx"
_CHECKPOINT = f"this is a PyTorch checkpoint, which is never unpickled; {_TORCH}"
_ARCHITECTURE = f"this is the architecture of a Keras model, without its weights; {_KERAS}"

_STARTS = {
    rb"....TFL3": f"this is a TFLite file; {_KERAS} in place of converting it, or convert it with tf2onnx --tflite",
    rb"\x08\x01\x12[\x80-\xff]": _SAVED_MODEL,  # Schema 1, then a graph. No ONNX file has version 1 and so long a name.
    rb"\x0a.{0,200}Placeholder": f"this is a frozen TensorFlow graph; {_KERAS}, or convert it with tf2onnx --graphdef",
    rb"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46": _CHECKPOINT,
    rb"\x80[\x02-\x05]": "this is a Python pickle, which is never unpickled; export the model to ONNX or as .keras",
    rb"....\0\0\0\0\{\"": f"this is a safetensors file, which has weights but no layers; {_TORCH}",
    rb"(backend: \w+\s+)?class_name: ": _ARCHITECTURE,
    rb"version https://git-lfs": "this is a Git LFS pointer, not the network; run `git lfs pull`",
}
_MEMBERS = {
    "data.pkl": _CHECKPOINT,
    "archive_format": f"this is a program from torch.export; {_TORCH}",
    "serialized_exported_program.json": f"this is a program from torch.export; {_TORCH}",
    "saved_model.pb": _SAVED_MODEL,
    "saved_model.pbtxt": _SAVED_MODEL,
    "model.weights.h5": f"these are the parts of a Keras model; {_KERAS}, which makes one file of them",
}


def refuse_start(data: bytes) -> None:
    """Refuse a file that starts as one of these does."""
    for start, message in _STARTS.items():
        if re.match(start, data[:256], re.DOTALL):
            raise InputError(message)


def refuse_members(names: Sequence[str]) -> None:
    """Refuse an archive or a folder that holds one of these."""
    members = {name.rpartition("/")[2] for name in names}
    for member, message in _MEMBERS.items():
        if member in members:
            raise InputError(message)


def refuse_folder(folder: Path) -> None:
    refuse_members([member for member in _MEMBERS if (folder / member).exists()])


def refuse_value(value: Any) -> None:
    """Refuse parsed JSON that describes a Keras model, and a model object of a training library."""
    if isinstance(value, dict) and ("modelTopology" in value or {"class_name", "config"} <= value.keys()):
        raise InputError(_ARCHITECTURE)
    libraries = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    if "torch" in libraries:
        raise InputError('this is a PyTorch object; export it with torch.onnx.export(model.eval(), example, "m.onnx")')
    if libraries & {"keras", "tf_keras"}:
        raise InputError(f"this is a Keras object; {_KERAS}, and load that")
