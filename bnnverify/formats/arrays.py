"""Arrays from NumPy and IDX files. The size in a header is checked against the data before it is believed."""

import io
import math

import numpy as np

from bnnverify.formats.files import decoding
from bnnverify.model.errors import InputError
from bnnverify.model.rationals import FLOAT_EXACT, Array

_NPY = b"\x93NUMPY"
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def is_array(data: bytes) -> bool:
    """Whether the data starts as a .npy or an IDX file does."""
    return data.startswith(_NPY) or (len(data) > 3 and data[:2] == b"\0\0" and data[2] in _IDX_TYPES)


def parse_array(data: bytes) -> Array:
    """The numbers in a .npy or an IDX file, each of which float64 holds exactly."""
    if not is_array(data):
        raise InputError("this is not a .npy or an IDX file")
    file = io.BytesIO(data)
    with decoding("array file"):
        if data.startswith(_NPY):
            old = np.lib.format.read_magic(file) == (1, 0)
            read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            shape, fortran, dtype = read_header(file)
        else:
            _, _, code, rank = file.read(4)
            shape = tuple(np.frombuffer(file.read(4 * rank), ">u4", rank).tolist())
            fortran, dtype = False, np.dtype(_IDX_TYPES[code])
        if dtype.kind not in "biuf" or dtype.itemsize > 8:
            raise InputError(f"the array must hold plain numbers of at most 64 bits, not {dtype}")
        wanted, found = math.prod(shape) * dtype.itemsize, len(data) - file.tell()
        if wanted != found:
            raise InputError(f"the array is damaged or truncated: {list(shape)} takes {wanted} bytes, not {found}")
        array = np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if fortran else "C")
    if dtype.kind in "iu" and dtype.itemsize == 8 and np.abs(array.astype(np.float64)).max(initial=0) >= FLOAT_EXACT:
        raise InputError("the array holds an integer of 2^53 or more")
    return array.astype(dtype.newbyteorder("="), copy=False)
