"""Loads the images that rows name or hold, and rejects those that are not fit to decode."""

import contextlib
import io
import math
import os
import re
import struct
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
from PIL import ExifTags, Image, ImageFile

from ..columns.arrays import binary_parts, is_string
from ..columns.coerce import Cells
from ..schemas.errors import JobError, quoted
from ..schemas.job import ReadSettings
from ..sources.base import SourceFile
from ..sources.common.pixels import as_bmp
from ..storage.locate import locate
from ..storage.location import Location
from .batch import Batch
from .ledger import BAD_IMAGE, Ledger

_KINDS = ("JPEG", "PNG", "GIF", "BMP", "WEBP")
_UNKNOWN_TO_PILLOW = {"HEIC": rb"....ftyp(hei|hev|mif1)", "JPEG XL": rb"\xff\x0a|....JXL "}
_PNG_TEXTS = {"Raw profile type exif", "XML:com.adobe.xmp"}
"""Where Pillow finds an orientation, though it may be compressed."""
_BATCH_PIXELS = 16_000_000
_BATCH_ROWS = 256


class BadImage(Exception):
    pass


def are_paths(cells: Cells) -> np.ndarray:
    """In a column of images, text is a path, and bytes are the image."""
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return np.full(len(cells), is_string(getattr(cells.type, "value_type", cells.type)))
    return np.array([isinstance(cell, str) for cell in cells], bool)


def with_images(
    batch: Batch,
    paths: dict[str, np.ndarray],
    file: SourceFile,
    settings: ReadSettings,
    ledger: Ledger,
) -> Iterator[Batch]:
    """In batches that are small enough to decode. `paths` has `are_paths` of each column."""
    start = pixels = 0
    loaded: dict[str, list[bytes | BadImage]] = {name: [] for name in paths}
    for row in range(len(batch)):
        for name, is_path in paths.items():
            cell = batch.columns[name][row].as_py() or b""
            try:
                data, size = _load(cell, is_path[batch.rows[row]], file, settings)
                loaded[name].append(data)
                pixels += size
            except BadImage as problem:
                loaded[name].append(problem)
        if pixels > _BATCH_PIXELS or row + 1 in (start + _BATCH_ROWS, len(batch)):
            if len(good := _checked(batch[start : row + 1], loaded, ledger)):
                yield good
            start, pixels, loaded = row + 1, 0, {name: [] for name in paths}


def _checked(batch: Batch, loaded: dict[str, list[bytes | BadImage]], ledger: Ledger) -> Batch:
    columns = {
        name: pa.array([i if isinstance(i, bytes) else b"" for i in images], pa.large_binary())
        for name, images in loaded.items()
    }
    batch, alive = replace(batch, columns=batch.columns | columns), np.arange(len(batch))
    for name, images in loaded.items():
        reasons = ["" if isinstance(images[row], bytes) else str(images[row]) for row in alive]
        bad = np.array(list(map(bool, reasons)), bool)
        batch = batch.without(bad, ledger, BAD_IMAGE, name, reasons.__getitem__)
        alive = alive[~bad]
    return batch


def _load(
    cell: bytes, is_path: bool, file: SourceFile, settings: ReadSettings
) -> tuple[bytes, int]:
    """The encoded image, and how many pixels it has. Raw pixels are encoded here."""
    name = quoted(os.fsdecode(cell), 300) if is_path else "the image"
    data = _read(os.fsdecode(cell), name, file, settings) if is_path else cell
    shape, limits = settings.source.image_shape, settings.limits
    image = _opened(data, _KINDS)
    if image is None and shape:
        if len(data) != math.prod(shape):
            raise BadImage(
                f"{name} has {len(data):,} bytes, and source.image_shape needs {math.prod(shape):,}"
            )
        pixels = np.frombuffer(data, np.uint8).reshape(1, *shape)
        return binary_parts(as_bmp(pixels))[1].tobytes(), shape[0] * shape[1]
    if image is None:
        raise BadImage(f"{name} is {_what_else(data, is_path)}")
    count = _pixels(image, name, limits.image_pixels)
    if problem := _unlike_pillow(image, data):
        raise BadImage(f"{name} is {problem}")
    return data, count


def pixels_to_decode(data: bytes, limit: int) -> int:
    """From the headers. TensorFlow decodes each frame of a GIF, at a byte a pixel, to keep one."""
    if (image := _opened(data, _KINDS)) is None:
        raise BadImage("the image is not a JPEG, PNG, GIF, BMP or WebP, or is damaged")
    pixels = _pixels(image, "the image", limit)
    if image.format == "GIF" and (pixels := max(pixels, _gif_pixels(data))) > 3 * limit:
        raise BadImage(f"the image is a GIF with {pixels:,} pixels in its frames; keep the first")
    return pixels


def _pixels(image: Image.Image, name: str, limit: int) -> int:
    width, height = image.size
    if width * height > limit:
        raise BadImage(f"{name} has {width} x {height} pixels, over limits.image_pixels")
    return width * height


def _gif_pixels(data: bytes) -> int:
    """Pillow's n_frames has no sizes, and fails on a damaged end that TensorFlow ignores."""

    def palette_bytes(flags: int) -> int:
        return flags // 128 * 3 * 2 ** (flags % 8 + 1)

    pixels, at = 0, 13 + palette_bytes(data[10])
    with contextlib.suppress(IndexError, struct.error):
        while data[at] in b",!":
            if data[at] == ord(","):
                width, height, flags = struct.unpack_from("<HHB", data, at + 5)
                pixels += width * height
                at += 9 + palette_bytes(flags)
            at += 2
            while data[at]:
                at += 1 + data[at]
            at += 1
    return pixels


def image_size(data: bytes) -> tuple[int, int] | None:
    """The width and height when upright, if it is in a format that the graph decodes."""
    if (image := _opened(data, _KINDS)) is None:
        return None
    return (image.height, image.width) if _orientation(image) in range(5, 9) else image.size


def _opened(data: bytes, kinds: Iterable[str]) -> ImageFile.ImageFile | None:
    """From the header alone. Image.open would apply Pillow's own size limit in place of ours."""
    Image.init()
    for kind in kinds:
        opener, accepts = Image.OPEN.get(kind, (None, None))
        with contextlib.suppress(Exception):  # each of Pillow's parsers fails in its own way
            if opener and (not accepts or accepts(data[:16]) is True):
                return opener(io.BytesIO(data), "")
    return None


def _orientation(image: Image.Image) -> object:
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        # A PNG's own getexif would decode it.
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    return None


def _what_else(data: bytes, is_file: bool) -> str:
    image = _opened(data, (kind for kind in Image.ID if kind not in _KINDS))
    others = (kind for kind, start in _UNKNOWN_TO_PILLOW.items() if re.match(start, data, re.S))
    hint = "" if is_file else "; for raw pixels, set source.image_shape"
    if kind := f"{image.format} (mode {image.mode})" if image else next(others, None):
        article = "an" if kind[0] in "AEIO" else "a"
        return f"{article} {kind}, which TensorFlow does not decode; save it as a PNG{hint}"
    return f"not a JPEG, PNG, GIF, BMP or WebP, or is damaged{hint}"


def _unlike_pillow(image: ImageFile.ImageFile, data: bytes) -> str | None:
    """What the image is, and the fix, if the graph can't give it the pixels that Pillow does."""
    what = None
    if image.format == "PNG" and image.mode.startswith("I"):
        return (
            f"a 16-bit grey PNG (mode {image.mode}), which Pillow clips at 255; scale it to 8 bits"
        )
    if (
        image.info.keys() & _PNG_TEXTS
        and not (b"eXIf" in data or b"tiff:Orientation" in data)
        and _orientation(image) in range(2, 9)
    ):
        return (
            "a PNG whose orientation is in a text chunk that the graph can't read; save it upright"
        )
    if image.mode == "CMYK" and "adobe" not in image.info:
        what = "a JPEG with no Adobe marker to say whether it is inverted"
    elif image.format == "GIF" and image.tile[0][1] != (0, 0, *image.size):
        what = "a GIF whose first frame does not fill it"
    elif image.format == "GIF" and image.mode == "L" and image.palette:
        what = "a GIF with two palettes, which decoders choose between differently"
    elif image.format == "BMP":
        what = _odd_bmp(image, data)
    return what and f"{what} (mode {image.mode}); save it as an RGB PNG"


def _odd_bmp(image: ImageFile.ImageFile, data: bytes) -> str | None:
    if data[14] == 12:  # the size of the header
        return "an OS/2 BMP"
    if image.tile[0][0] != "raw":
        return "an RLE-compressed BMP"
    bits = data[28]
    if bits == 16:
        return "a 16-bit BMP"
    if bits != {"1": 1, "L": 8}.get(image.mode, bits):
        return f"a grey BMP of {bits} bits with a short palette, which Pillow misreads"
    return None


def _read(path: str, name: str, file: SourceFile, settings: ReadSettings) -> bytes:
    try:
        for location in _places(path, file, settings):
            if (size := location.size()) is not None:
                if size > settings.limits.row_bytes:
                    raise BadImage(f"{name} has {size:,} bytes, over limits.row_bytes")
                return location.read()
    except (PermissionError, JobError, ValueError) as error:
        raise BadImage(
            f"{name} can't be read: {getattr(error, 'strerror', 'not a usable path')}"
        ) from None
    raise BadImage(f"there is no file {name}")


def _places(path: str, file: SourceFile, settings: ReadSettings) -> list[Location]:
    """A relative path starts from the table's folder, or else from the job file's."""
    if file.members:
        return [file.location / path]
    if "://" in path or os.path.isabs(path):
        return [locate(path)]
    beside = file.location.parent / path
    return [beside, locate(settings.folder) / path]
