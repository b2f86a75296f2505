"""Raw pixels as BMP files, so that the graph decodes them as it does any other image."""

import struct

import numpy as np
import pyarrow as pa

from ...columns import wire

_HEADER_BYTES = 54


def as_bmp(pixels: np.ndarray) -> pa.Array:
    """From uint8 [images, height, width, channels]. Grey is repeated, and alpha dropped."""
    count, height, width, channels = pixels.shape
    row_bytes = (3 * width + 3) // 4 * 4
    rows = np.zeros((count, height, row_bytes), np.uint8)
    bgr = pixels[:, ::-1, :, [2, 1, 0] if channels > 1 else [0, 0, 0]]  # the bottom row is first
    rows[:, :, : 3 * width] = bgr.reshape(count, height, 3 * width)
    size = height * row_bytes
    header = struct.pack("<2sI4xI", b"BM", _HEADER_BYTES + size, _HEADER_BYTES)
    header += struct.pack("<IiiHHII16x", 40, width, height, 1, 24, 0, size)
    return wire.joined([header, rows.reshape(count, size)], count)
