"""A hash of all that a kernel's machine code is made from, which is its name in the cache.

Numba's own cache goes by the date of the kernel's file, so it would keep running a callee or a constant that has
changed elsewhere. This follows the names that the bytecode reads. Comments and line numbers do not count.
"""

import hashlib
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

import numpy as np
from numba import types
from numba.extending import is_jitted

_IMPORT = re.compile(r"^from (bnnverify\.solvers\.[\w.]+) import", re.MULTILINE)


def fingerprint(value: Any) -> str:
    """For a compiled function, a numba type, a constant, or a tuple of those."""
    return hashlib.sha256(_described(value).encode()).hexdigest()


def _described(value: Any) -> str:
    if is_jitted(value):
        return _function(value.py_func) + repr(sorted((name, _described(v)) for name, v in value.targetoptions.items()))
    if isinstance(value, CodeType):
        return repr((value.co_code, value.co_names, value.co_varnames, _described(value.co_consts)))
    if isinstance(value, types.BaseTuple):
        return _described((getattr(value, "instance_class", None), *cast(Any, value).types))
    if isinstance(value, type) and hasattr(value, "_fields"):
        return repr((value.__module__, value.__qualname__, value._fields, getattr(value, "_field_defaults", None)))
    if isinstance(value, tuple | list):
        return f"{_described(type(value))}({', '.join(map(_described, value))})"
    if isinstance(value, set | frozenset):
        return repr(sorted(map(_described, value)))
    if isinstance(value, np.ndarray):
        return repr((value.dtype, value.shape, value.tobytes()))
    if isinstance(value, ModuleType):
        return value.__name__
    if callable(value) and hasattr(value, "__name__") and (module := getattr(value, "__module__", None)):
        return f"{module}.{value.__name__} {_sources(module) if module.startswith('bnnverify.') else ''}"
    return repr(value)


@cache
def _function(function: FunctionType) -> str:
    names = sorted(set(_names(function.__code__)))
    read = [(name, function.__globals__[name]) for name in names if name in function.__globals__]
    modules = [value for _, value in read if isinstance(value, ModuleType) and value.__name__.startswith("bnnverify.")]
    read += [(name, vars(module)[name]) for module in modules for name in names if name in vars(module)]
    read += [("", cell.cell_contents) for cell in function.__closure__ or ()]
    others = [pair for pair in read if getattr(pair[1], "py_func", None) is not function]
    return fingerprint((function.__module__, function.__qualname__, function.__code__, function.__defaults__, others))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


@cache
def _sources(module: str) -> str:
    """An intrinsic is Python that writes machine code, so its whole module counts, with those that it imports."""
    text = Path(str(sys.modules[module].__file__)).read_text(encoding="utf-8")
    return fingerprint((text, [_sources(name) for name in _IMPORT.findall(text) if ".runtime." not in name]))
