"""An array as a picture."""

import struct
import zlib

import numpy as np

from lanestep.core.errors import LaunchError
from lanestep.core.types import Array

_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of channels


def check_picture(name: str, array: Array) -> None:
    is_shaped = array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _COLOR_TYPES))
    if not is_shaped or (array.dtype.kind != "f" and array.dtype != np.uint8):
        kind = f"{array.dtype}{list(array.shape)}"
        raise LaunchError(f"a PNG needs floats or bytes, by height, width and up to 4 channels; {name} is {kind}")


def as_bytes(array: Array) -> Array:
    """Floats go from 0 to 1."""
    return np.rint(np.clip(np.nan_to_num(array), 0, 1) * 255).astype(np.uint8) if array.dtype.kind == "f" else array


def png_of(array: Array) -> bytes:
    height, width, channels = np.atleast_3d(array).shape
    rows = np.hstack(
        [np.zeros((height, 1), np.uint8), as_bytes(array).reshape(height, -1)]
    )  # each starts with its filter
    header = struct.pack(">IIBBBBB", width, height, 8, _COLOR_TYPES[channels], 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(it) - 4) + it + struct.pack(">I", zlib.crc32(it)) for it in chunks
    )
