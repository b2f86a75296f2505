"""Images in the graph: from a file to Pillow's pixels, a record's bytes and a model's floats."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ...schemas.lazy import Tensor, tf
from ...schemas.manifest import FeatureSpec
from ..values import ImagePlan, require
from .exif import orientations, upright

_HEAD_BYTES = 66
"""Up to the end of a BMP's masks, which say which byte of a pixel is red, green and blue."""
_BGR_MASKS = (0xFF0000, 0xFF00, 0xFF)
_BYTE_MASKS = (0xFF, 0xFF00, 0xFF0000, -0x1000000)
_WEBP_ANIMATED_WITH_ALPHA = b"\x12"
_MOST_GIF_BLOCKS = 100_000
"""Before the first frame. Stepping through a long damaged file would take minutes."""
SIZE_SUFFIX = "$size"
"""Beside images of mixed sizes, a record holds each one's height and width."""


def rgb_pixels(data: Tensor, decoder: Tensor) -> Tensor:
    """Of one file, upright, with its number from `decoder_numbers`."""
    branches = [
        lambda: _jpeg_or_png(data),
        lambda: tf.io.decode_bmp(data, channels=3),
        lambda: _rare_function()(data, decoder - 1),  # it also takes every higher number
    ]
    return tf.switch_case(decoder, branches)


def decoder_numbers(encoded: Tensor) -> Tensor:
    """0 for an upright JPEG or PNG, 1 for a plain BMP, or else 1 more than the orientation."""
    head = _head(encoded)
    bmp = _BmpHeader.of(head)
    is_plain_bmp = (
        _starts(encoded, b"BM")
        & (bmp.bits == 24)
        & (bmp.compression == 0)
        & (tf.strings.length(encoded) == bmp.start + bmp.row_bytes * tf.abs(bmp.height))
    )
    orientation = orientations(encoded)
    is_usual = _is_jpeg_or_png(head) & (orientation == 1)
    return tf.where(is_usual, 0, tf.where(is_plain_bmp, 1, orientation + 1))


def _is_jpeg_or_png(head: Tensor) -> Tensor:
    is_grey_16 = tf.strings.substr(head, 24, 2) == b"\x10\x00"
    return _starts(head, b"\xff\xd8") | (_starts(head, b"\x89PNG") & ~is_grey_16)


def _jpeg_or_png(data: Tensor) -> Tensor:
    # This op reads PNG too. Its default method is up to 20 levels off on photos.
    return tf.io.decode_jpeg(data, channels=3, dct_method="INTEGER_ACCURATE")


@functools.cache
def _rare_function() -> Callable[[Tensor, Tensor], Tensor]:
    # Inlined, the ops of the rare decoders would take time for every image.
    return tf.function(
        _rare_image,
        input_signature=[tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int32)],
        autograph=False,
        experimental_attributes={"_noinline": True},
    )


def _rare_image(data: Tensor, orientation: Tensor) -> Tensor:
    """Gives Pillow's RGB pixels, or fails."""
    head = _head(data)
    is_usual = _is_jpeg_or_png(head)
    is_8_bit = is_usual | ~_starts(data, b"\x89PNG")
    data = _checked(data, is_8_bit, "a 16-bit grey PNG; scale it to 8 bits")
    number = tf.where(_starts(data, b"BM"), 1, tf.where(_starts(data, b"GIF"), 2, 3))
    decoders = [
        lambda: _jpeg_or_png(data),
        lambda: _bmp(data, head),
        lambda: _gif(data),
        lambda: _webp(data, head),
    ]
    return upright(tf.switch_case(tf.where(is_usual, 0, number), decoders), orientation)


def _webp(data: Tensor, head: Tensor) -> Tensor:
    """By the generic op, as TF Serving 2.19 lacks DecodeWebP. It also refuses unknown formats."""
    flags = tf.io.decode_raw(head, tf.uint8)[20]
    is_animated = (tf.strings.substr(head, 12, 4) == b"VP8X") & (flags % 4 >= 2)

    def first_frame() -> Tensor:
        # Unless an animation says that it has alpha, TensorFlow 2.21 writes past its buffer.
        before, after = tf.strings.substr(data, 0, 20), tf.strings.substr(data, 21, -1)
        return _decoded(before + _WEBP_ANIMATED_WITH_ALPHA + after, channels=4)

    # The op fails if it is asked for other channels than a WebP has.
    image = tf.cond(is_animated, first_frame, lambda: _decoded(data, 0))
    return image[:, :, :3]


def _decoded(data: Tensor, channels: int) -> Tensor:
    return tf.io.decode_image(data, channels, expand_animations=False)


def _gif(data: Tensor) -> Tensor:
    """Drops the extensions before the first frame, as TensorFlow makes transparency black."""
    raw = tf.io.decode_raw(data, tf.uint8)

    def byte(at: Tensor) -> Tensor:
        return tf.cast(raw[at], tf.int32)

    def after_block(at: Tensor, in_extension: Tensor) -> tuple[Tensor, Tensor]:
        value = byte(at)
        opens = value == ord("!")
        step = tf.where(in_extension, value, tf.cast(opens, tf.int32))
        return at + 1 + step, tf.where(in_extension, value > 0, opens)

    flags = byte(10)
    palette_end = 13 + flags // 128 * 3 * 2 ** (flags % 8 + 1)
    frame, _ = tf.while_loop(
        lambda at, in_extension: in_extension | (byte(at) != ord(",")),
        after_block,
        (palette_end, False),
        maximum_iterations=_MOST_GIF_BLOCKS,
    )
    screen = tf.cast(tf.io.decode_raw(tf.strings.substr(data, 6, 4), tf.uint16), tf.int32)
    box = tf.cast(tf.io.decode_raw(tf.strings.substr(data, frame + 1, 8), tf.uint16), tf.int32)
    fills = tf.reduce_all((box[:2] == 0) & (box[2:] >= screen))
    data = _checked(data, fills, "a GIF whose first frame does not fill it; save it as a PNG")
    before, after = tf.strings.substr(data, 0, palette_end), tf.strings.substr(data, frame, -1)
    return _decoded(before + after, channels=3)


class _BmpHeader(NamedTuple):
    start: Tensor
    size: Tensor
    width: Tensor
    height: Tensor
    """Negative if the top row is first."""
    bits: Tensor
    compression: Tensor
    colours: Tensor

    @classmethod
    def of(cls, head: Tensor) -> "_BmpHeader":
        # With no fixed length, a batch of no files would have no fields.
        words = tf.io.decode_raw(tf.strings.substr(head, 10, 40), tf.int32, fixed_length=40)
        start, size, width, height, depth, compression, *_, colours = tf.unstack(words, 10, -1)
        return cls(start, size, width, height, depth // 65536, compression, colours)

    @property
    def row_bytes(self) -> Tensor:
        return (self.width * self.bits + 31) // 32 * 4


def _bmp(data: Tensor, head: Tensor) -> Tensor:
    """TensorFlow's decoder ignores palettes and channel masks, and fails on trailing bytes."""
    bmp = _BmpHeader.of(head)
    has_masks = (bmp.compression == 3) & (bmp.bits == 32)
    masks = tf.io.decode_raw(tf.strings.substr(head, 54, 12), tf.int32)
    is_in_byte = tf.where(has_masks, masks, _BGR_MASKS)[:, None] == _BYTE_MASKS
    is_known = (
        (bmp.size >= 40)
        & tf.reduce_any(bmp.bits == [1, 4, 8, 24, 32])
        & ((bmp.compression == 0) | has_masks)
        & tf.reduce_all(tf.reduce_any(is_in_byte, 1))
    )
    problem = "a compressed, 16-bit or OS/2 BMP, or has odd masks; save it as a PNG"
    bmp = bmp._replace(bits=_checked(bmp.bits, is_known, problem))
    height, palette_start = tf.abs(bmp.height), 14 + bmp.size
    body = tf.strings.substr(data, bmp.start, height * bmp.row_bytes)
    is_whole = (tf.strings.length(body) // bmp.row_bytes == height) & (bmp.width > 0) & (height > 0)
    is_whole &= (bmp.bits > 8) | (bmp.start > palette_start)
    body = _checked(body, is_whole, "a damaged BMP; copy or save it again")
    rows = tf.reshape(tf.io.decode_raw(body, tf.uint8), [height, bmp.row_bytes])

    def direct() -> Tensor:
        pixels = tf.reshape(rows[:, : bmp.width * (bmp.bits // 8)], [height, bmp.width, -1])
        return tf.gather(pixels, tf.argmax(is_in_byte, 1), axis=2)

    def from_palette() -> Tensor:
        shifts = tf.cast(tf.range(8 - bmp.bits, -1, -bmp.bits), tf.uint8)
        shifted = tf.reshape(tf.bitwise.right_shift(rows[:, :, None], shifts), [height, -1])
        indexes = tf.cast(shifted[:, : bmp.width], tf.int32) % 2**bmp.bits
        table = tf.strings.substr(
            data, palette_start, 4 * tf.where(bmp.colours > 0, bmp.colours, 256)
        )
        palette = tf.reshape(tf.io.decode_raw(table, tf.uint8, fixed_length=1024), [256, 4])
        return tf.gather(palette[:, 2::-1], indexes)

    image = tf.cond(bmp.bits > 8, direct, from_palette)
    return image[:: -tf.sign(bmp.height)]


def _head(data: Tensor) -> Tensor:
    """The first bytes, padded so that no field is missing in a short file."""
    padded = tf.strings.substr(data, 0, _HEAD_BYTES) + bytes(_HEAD_BYTES)
    return tf.strings.substr(padded, 0, _HEAD_BYTES)


def _starts(data: Tensor, prefix: bytes) -> Tensor:
    return tf.strings.substr(data, 0, len(prefix)) == prefix


def _checked(value: Tensor, is_good: Tensor, problem: str) -> Tensor:
    return require(is_good, f"the image is {problem}", value)


def pixel_bytes(encoded: Tensor, plan: ImagePlan) -> tuple[Tensor, Tensor]:
    """Each image's RGB bytes, row by row, and its height and width."""

    def one(row: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        data, decoder = row
        image = rgb_pixels(data, decoder)
        for step in plan.steps:
            image = step(image)
        image = tf.ensure_shape(image, [*(plan.size or (None, None)), 3])
        # No op turns uint8 into a string, but a serialized tensor ends in its raw bytes.
        size = tf.size(image)
        pixels = tf.strings.substr(tf.io.serialize_tensor(image), -size, size)
        return tf.ensure_shape(pixels, []), tf.shape(image, tf.int64)[:2]

    signature = (tf.TensorSpec([], tf.string), tf.TensorSpec([2], tf.int64))
    rows = (encoded, decoder_numbers(encoded))
    return tf.map_fn(one, rows, fn_output_signature=signature, parallel_iterations=2)


def pixels_module(plans: Mapping[str, ImagePlan]) -> Any:
    """`pixels_fn`: a function per image feature, that the loader and the export both run."""
    module = tf.Module()
    module.functions = [_pixels_function(plans[name]) for name in sorted(plans)]
    return module


def image_features(features: Mapping[str, FeatureSpec]) -> list[str]:
    """In the order of the functions in `pixels_fn`."""
    return sorted(name for name, spec in features.items() if spec.layout == "image")


def _pixels_function(plan: ImagePlan) -> Any:
    shape = (*(plan.size or (None, None)), 3)

    def scaled(pixels: Tensor) -> Tensor:
        floats = tf.cast(pixels, tf.float32)
        return plan.scale(floats) if plan.scale else floats

    def same_size(data: Tensor) -> Tensor:
        return scaled(tf.reshape(tf.io.decode_raw(data, tf.uint8), [-1, *shape]))

    def mixed_sizes(data: Tensor, sizes: Tensor) -> Tensor:
        largest = tf.maximum(tf.reduce_max(sizes, 0), 0)

        def one(row: tuple[Tensor, Tensor]) -> Tensor:
            size, margin = row[1], largest - row[1]
            image = tf.reshape(tf.io.decode_raw(row[0], tf.uint8), [size[0], size[1], 3])
            return tf.pad(scaled(image), [[0, margin[0]], [0, margin[1]], [0, 0]])

        return tf.map_fn(one, (data, sizes), fn_output_signature=tf.TensorSpec(shape))

    signature = [tf.TensorSpec([None], tf.string), tf.TensorSpec([None, 2], tf.int64)]
    if plan.size is None:
        return tf.function(mixed_sizes, input_signature=signature, autograph=False)
    return tf.function(same_size, input_signature=signature[:1], autograph=False)
