"""What Arrow's types mean, and which column types each may be read as."""

import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..schemas.errors import printable, shortened
from ..schemas.spelling import Spelling
from ..schemas.value_type import BASES, ValueType
from .arrays import (
    combine_chunks,
    is_binary,
    is_list,
    is_string,
    list_parts,
    nullified,
    to_bool_array,
)
from .numbers import whole_numbers

_EXTENSION_NAME = b"ARROW:extension:name"
_TEXT = ("string", "bytes")
_PLAIN_TIMES = (
    ("T", " "),
    ("Z", "+00:00"),
    (r"\.0+\b", ""),
    (r"(\.\d{3})\b", r"\1000"),
    (r"(\.\d{6})000", r"\1"),
)
_READ_AS = (
    (pa.types.is_boolean, ("bool", "int", "float", *_TEXT)),
    (pa.types.is_integer, ("int", "float", "bool", "timestamp", *_TEXT)),
    (pa.types.is_floating, ("float", "int", "bool", "timestamp", *_TEXT)),
    (pa.types.is_decimal, ("float", "int", "bool", "timestamp", *_TEXT)),
    (pa.types.is_timestamp, ("timestamp", *_TEXT)),
    (pa.types.is_date, ("timestamp", *_TEXT)),
    (pa.types.is_duration, ("float", "int")),
    (pa.types.is_time, _TEXT),
    (lambda kind: isinstance(kind, pa.UuidType), _TEXT),
    (lambda kind: is_string(kind) or is_binary(kind) or kind == pa.null(), BASES),
    (lambda kind: isinstance(kind, pa.OpaqueType) and _is_encoded(kind), ("bytes",)),
)


def _is_encoded(kind: pa.OpaqueType) -> bool:
    """As a geometry or BSON is. Bytes of a fixed size hold numbers, as an interval's do."""
    return kind.storage_type in (pa.binary(), pa.large_binary())


def bases_of(given: pa.DataType) -> tuple[str, ...]:
    """The column types that a decoded type can be read as, the nearest first."""
    return next((bases for test, bases in _READ_AS if test(given)), ())


def refusal(given: pa.DataType, kind: ValueType) -> str | None:
    """Why no value of a decoded type can be read as `kind`, with the fix."""
    depth, item = 0, given
    while is_list(item):
        depth, item = depth + 1, item.value_type
    bases = bases_of(item)
    may_spell_lists = bases == BASES and depth < kind.depth
    if may_spell_lists or (depth == kind.depth and kind.base in bases):
        return None
    if pa.types.is_struct(given):
        fix = "Name one of its fields, after a dot"
    elif bases and depth <= 2:
        fix = f"Declare it as {ValueType(bases[0], depth=depth)}"
    else:
        fix = "Convert it where the data is written, or leave it out"
    return f"its type is {type_name(given)}, which can't be read as {kind.with_article()}. {fix}"


def type_name(kind: pa.DataType) -> str:
    if is_list(kind):
        return f"list of {type_name(kind.value_type)}"
    name = kind.type_name if isinstance(kind, pa.OpaqueType) else str(kind)
    return printable(shortened(name.replace("large_", ""), 100))


def opaque(array: pa.Array, name: str) -> pa.Array:
    """Marks values whose type we don't know, so that what stores them is not taken for them."""
    return pa.ExtensionArray.from_storage(pa.opaque(array.type, name, ""), array)


def decoded(cells: pa.Array | pa.ChunkedArray, field: pa.Field | None = None) -> pa.Array:
    """The same values in the plainest type that keeps their meaning.

    An extension type that this process has not loaded shows only in its field's metadata.
    """
    array = combine_chunks(cells)
    kind = array.type
    if field is not None and (name := (field.metadata or {}).get(_EXTENSION_NAME)):
        return _of_extension(array, name.decode(errors="replace"))
    if pa.types.is_dictionary(kind):
        return decoded(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        rows = np.arange(len(array)) + array.offset
        return decoded(array.values).take(np.searchsorted(array.run_ends, rows, "right"))
    if kind in (pa.string_view(), pa.binary_view()):
        return array.cast(pa.large_string() if is_string(kind) else pa.large_binary())
    if isinstance(kind, pa.BaseExtensionType):
        return _of_extension(array, kind.extension_name)
    if is_list(kind):
        offsets, stored = list_parts(array)
        if (items := decoded(stored, kind.value_field)).type != stored.type:
            return pa.LargeListArray.from_arrays(offsets, items, mask=array.is_null())
    return array


def _of_extension(array: pa.Array, name: str) -> pa.Array:
    if isinstance(array.type, pa.UuidType | pa.OpaqueType):
        return array
    storage = decoded(array.storage if isinstance(array, pa.ExtensionArray) else array)
    if isinstance(array.type, pa.FixedShapeTensorType):
        return _nested(storage, array.type)
    if name == "arrow.bool8":
        return pc.not_equal(storage, 0)
    if name == "arrow.json" or is_list(storage.type):
        return storage
    return opaque(storage, name)


def _nested(flat: pa.Array, kind: pa.FixedShapeTensorType) -> pa.Array:
    """Tensors as lists of lists, with their axes in the logical order."""
    offsets, items = list_parts(flat)
    order = np.arange(flat.type.list_size).reshape(kind.shape or [1]).transpose(kind.permutation)
    items = items.take((offsets[:-1][np.diff(offsets) > 0, None] + order.ravel()).ravel())
    for size in order.shape[:0:-1]:
        items, offsets = pa.FixedSizeListArray.from_arrays(items, size), offsets // size
    return pa.LargeListArray.from_arrays(offsets, items, mask=flat.is_null())


def typed_text(array: pa.Array, spelling: Spelling) -> pa.Array:
    """The one text of each value that is not text, whichever source or request it comes from."""
    kind = array.type
    if isinstance(kind, pa.UuidType):
        distinct = array.storage.dictionary_encode()
        texts = [str(uuid.UUID(bytes=value)) for value in distinct.dictionary.tolist()]
        return pa.array(texts, pa.large_string()).take(distinct.indices)
    if getattr(kind, "tz", None) and "times" not in spelling.verbatim:
        array = array.view(pa.timestamp(kind.unit, "UTC"))
    text = array.cast(pa.large_string())
    if pa.types.is_decimal(kind):  # Arrow writes a zero with nine places as 0E-9
        has_exponent = pa.array(to_bool_array(pc.match_substring(text, "E")))
        distinct = text.filter(has_exponent).dictionary_encode()
        plain = pa.array([f"{Decimal(cell):f}" for cell in distinct.dictionary.tolist()], text.type)
        return pc.replace_with_mask(text, has_exponent, plain.take(distinct.indices))
    if pa.types.is_temporal(kind):  # Arrow writes "<value out of range: ...>"
        text = nullified(text, to_bool_array(pc.starts_with(text, "<")))
        return text if "times" in spelling.verbatim else plain_times(text)
    if pa.types.is_floating(kind):  # an id is the same text if a gap has made it a float
        return pc.coalesce(whole_numbers(array).cast(text.type), text)
    return text


def plain_times(iso: pa.Array) -> pa.Array:
    """As Python's `str` writes them, whatever unit they are stored in."""
    for pattern, replacement in _PLAIN_TIMES:
        iso = pc.replace_substring_regex(iso, pattern, replacement)
    return iso
