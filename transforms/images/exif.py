"""EXIF orientation in the graph: reads it as Pillow's `exif_transpose` does, and turns the pixels.

A batch of files is read together. No content makes it fail: what can't be read counts as upright.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from ...schemas.lazy import Tensor, tf

_ORIENTATION_TAG = 0x0112
_JPEG_EXIF = b"Exif\0\0"
_JPEG_XMP = b"http://ns.adobe.com/xap/1.0/\0"
_PNG_XMP = b"XML:com.adobe.xmp\0"
_XMP_ORIENTATION = r'^(?:\C*?tiff:Orientation(?:="|>)([0-9]))?\C*'
_TYPE_BYTES = (0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 0)
"""The size of one value of each TIFF type, or 0 if the type is unknown."""
_INT_TYPES = (3, 4, 8, 9)
_MOST_CHUNKS = 100_000
"""Stepping through a long damaged file would take minutes."""


def upright(image: Tensor, orientation: Tensor) -> Tensor:
    """Of one image's pixels, by its number from `orientations`."""

    def turned() -> Tensor:
        flips = [tf.reduce_any(orientation == some) for some in ([3, 4, 6, 7], [2, 3, 7, 8])]
        flipped = tf.reverse(image, tf.where(flips)[:, 0])
        return tf.transpose(flipped, tf.where(orientation > 4, [1, 0, 2], [0, 1, 2]))

    return tf.cond(orientation > 1, turned, lambda: image)


def orientations(files: Tensor) -> Tensor:
    """From 1 to 8 for each encoded image."""
    return _traced()(files)


@functools.cache
def _traced() -> Callable[[Tensor], Tensor]:
    """A run builds several graphs, and tracing this takes longer than all the decoders."""
    return tf.function(
        _orientations,
        input_signature=[tf.TensorSpec([None], tf.string)],
        autograph=False,
        experimental_attributes={"_noinline": True},
    )


def _orientations(files: Tensor) -> Tensor:
    head = _read(files, tf.zeros_like(files, tf.int64), 16)
    # Searching is quicker than stepping, and a PNG may have thousands of chunks before its EXIF.
    has_xmp = _holds(files, "tiff:Orientation")
    is_jpeg = _has(head, 0, b"\xff\xd8") & (has_xmp | _holds(files, "Exif"))
    is_png = _has(head, 0, b"\x89PNG") & (has_xmp | _holds(files, "eXIf"))
    is_webp = _has(head, 8, b"WEBPVP8X")

    def from_metadata() -> Tensor:
        found = [
            _metadata(files, is_jpeg, 2, _jpeg_segment),
            _metadata(files, is_png, 8, _png_chunk),
            _metadata(files, is_webp, 12, _webp_chunk),
        ]
        exif, xmp = (tf.strings.join(parts) for parts in zip(*found, strict=True))
        of_exif = _exif_orientations(tf.strings.regex_replace(exif, r"^(Exif\x00\x00)+", ""))
        digits = tf.strings.regex_replace(xmp, _XMP_ORIENTATION, r"0\1", replace_global=False)
        value = tf.where(of_exif < 0, tf.strings.to_number(digits, tf.int64), of_exif)
        return tf.cast(tf.where((value < 1) | (value > 8), tf.ones_like(value), value), tf.int32)

    may_have_any = tf.reduce_any(is_jpeg | is_png | is_webp)
    return tf.cond(may_have_any, from_metadata, lambda: tf.ones_like(files, tf.int32))


class _Chunk(NamedTuple):
    """A chunk or a segment of each file. Positions count from its first byte."""

    is_exif: Tensor
    is_xmp: Tensor
    start: Tensor
    """Of its contents, which end at `end`."""
    end: Tensor
    next: Tensor
    is_last: Tensor


def _jpeg_segment(head: Tensor) -> _Chunk:
    first, marker = tf.unstack(_bytes(head, 0, 2), 2, 1)
    # Decoders step over stray bytes, fill bytes, and the markers that have no length.
    has_length = (first == 0xFF) & (marker >= 0xC0) & (marker < 0xFF)
    has_length &= (marker < 0xD0) | (marker > 0xD9)
    end = 2 + _number(_bytes(head, 2, 2), True)
    is_app1 = _has(head, 0, b"\xff\xe1")
    return _Chunk(
        is_exif=is_app1 & _has(head, 4, _JPEG_EXIF),
        is_xmp=is_app1 & _has(head, 4, _JPEG_XMP),
        start=4 + len(_JPEG_EXIF),
        end=end,
        next=tf.where(has_length, end, 1),
        is_last=_has(head, 0, b"\xff\xda"),
    )


def _png_chunk(head: Tensor) -> _Chunk:
    end = 8 + _number(_bytes(head, 0, 4), True)
    return _Chunk(
        is_exif=_has(head, 4, b"eXIf"),
        is_xmp=_has(head, 8, _PNG_XMP),
        start=8,
        end=end,
        next=end + 4,
        is_last=_has(head, 4, b"IEND"),
    )


def _webp_chunk(head: Tensor) -> _Chunk:
    end = 8 + _number(_bytes(head, 4, 4), False)
    flags = _bytes(head, 8, 1)[:, 0]
    return _Chunk(
        is_exif=_has(head, 0, b"EXIF"),
        is_xmp=_has(head, 0, b"XMP "),
        start=8,
        end=end,
        next=end + end % 2,
        is_last=_has(head, 0, b"VP8X") & (flags // 4 % 4 == 0),  # it announces neither
    )


def _metadata(
    files: Tensor, is_wanted: Tensor, first: int, parse: Callable[[Tensor], _Chunk]
) -> tuple[Tensor, Tensor]:
    """The EXIF and the XMP of the wanted files, whose chunks start at `first`."""
    lengths = _lengths(files)

    def step(at: Tensor, exif: Tensor, xmp: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        chunk = parse(_read(files, at, 4 + len(_JPEG_XMP)))
        size = tf.where(chunk.is_exif | chunk.is_xmp, chunk.end - chunk.start, 0)
        contents = _read(files, at + chunk.start, size)
        return (
            tf.where(chunk.is_last, lengths, at + chunk.next),
            exif + tf.where(chunk.is_exif, contents, b""),
            xmp + tf.where(chunk.is_xmp, contents, b""),
        )

    nothing = tf.zeros_like(files)
    _, exif, xmp = tf.while_loop(
        lambda at, *_: tf.reduce_any(at < lengths),
        step,
        (tf.where(is_wanted, tf.constant(first, tf.int64), lengths), nothing, nothing),
        maximum_iterations=_MOST_CHUNKS,
    )
    return exif, xmp


def _exif_orientations(exif: Tensor) -> Tensor:
    """The tag's value in the first directory of each TIFF structure. Negative if it has none."""
    lengths = _lengths(exif)
    head = _read(exif, tf.zeros_like(lengths), 8)
    is_big = _has(head, 0, b"MM")
    is_tiff = (is_big | _has(head, 0, b"II")) & (_has(head, 2, b"\0*") | _has(head, 2, b"*\0"))
    directory = tf.where(is_tiff, _number(_bytes(head, 4, 4), is_big), lengths)
    counts = _number(_bytes(_read(exif, directory, 2), 0, 2), is_big)
    counts = tf.maximum(tf.minimum(counts, (lengths - directory - 2) // 12), 0)

    # The entries of all files, 12 bytes each, are the rows of one table.
    table = tf.strings.reduce_join(_read(exif, directory + 2, 12 * counts))
    entries = tf.cast(tf.reshape(tf.io.decode_raw(table, tf.uint8), [-1, 12]), tf.int64)
    rows = tf.range(tf.reduce_sum(counts))
    owners = tf.searchsorted(tf.cumsum(counts), rows, side="right")
    is_big = tf.gather(is_big, owners)
    tag, kind, count, short, long = (
        _number(entries[:, start:end], is_big)
        for start, end in ((0, 2), (2, 4), (4, 8), (8, 10), (8, 12))
    )
    unit = tf.gather(tf.constant(_TYPE_BYTES, tf.int64), tf.minimum(kind, len(_TYPE_BYTES) - 1))
    size = unit * count

    # Pillow reads no further than an entry whose value lies outside the data.
    is_broken = (size > 4) & (long + size > tf.gather(lengths, owners))
    ends = tf.math.unsorted_segment_min(rows, tf.where(is_broken, owners, -1), tf.size(exif))
    is_found = (tag == _ORIENTATION_TAG) & (rows < tf.gather(ends, owners))
    is_found &= tf.reduce_any(kind[:, None] == _INT_TYPES, 1) & (size > 0) & (size <= 4)
    values = tf.where(unit == 2, short, long)
    return tf.math.unsorted_segment_max(values, tf.where(is_found, owners, -1), tf.size(exif))


def _lengths(data: Tensor) -> Tensor:
    return tf.cast(tf.strings.length(data), tf.int64)


def _read(data: Tensor, at: Tensor, size: Tensor) -> Tensor:
    """As many of those bytes as there are."""
    sizes = tf.maximum(tf.zeros_like(at) + size, 0)
    return tf.strings.substr(data, tf.minimum(at, _lengths(data)), sizes)


def _holds(data: Tensor, word: str) -> Tensor:
    # A match of the whole string would be several times slower than this search.
    rest = tf.strings.regex_replace(data, word, "", replace_global=False)
    return tf.strings.length(rest) < tf.strings.length(data)


def _has(head: Tensor, at: int, expected: bytes) -> Tensor:
    return tf.strings.substr(head + bytes(at), at, len(expected)) == expected


def _bytes(head: Tensor, at: int, count: int) -> Tensor:
    """Those past the end are 0."""
    return tf.cast(tf.io.decode_raw(head, tf.uint8, fixed_length=at + count)[:, at:], tf.int64)


def _number(digits: Tensor, is_big_endian: Tensor) -> Tensor:
    """From a row of bytes each."""
    weights = tf.constant([256**place for place in range(digits.shape[1])], tf.int64)
    is_reversed = tf.reshape(is_big_endian, [-1, 1])
    return tf.reduce_sum(digits * tf.where(is_reversed, weights[::-1], weights), 1)
