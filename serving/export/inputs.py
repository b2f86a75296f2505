"""From a signature's inputs to the graph's raw columns. It fails where a reader would reject."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from ...columns.coerce import listed_values
from ...columns.numbers import listed_numbers
from ...columns.times.epochs import EARLIEST, LATEST
from ...runtime.requests import EXACT_SUFFIX, ROUNDED_FROM, typed_dtype
from ...schemas.manifest import ColumnSpec
from ...schemas.value_type import ValueType
from ...transforms.metadata import raw_specs
from ...transforms.precision import widened
from ...transforms.raw import flat_values, is_in, narrowed, raw_dtype, trimmed, with_flat_values
from ...transforms.records import RAGGED_VALUES, feature_spec

Columns = Mapping[str, ColumnSpec]

_GAP = "an item of the list is missing"
_WRONG = {
    "int": "this is not an int below 2^53, from where a float64 rounds. Use serve_text",
    "bool": "this is not 0 or 1",
    "timestamp": "this time is outside the years 1 to 9999. Send epoch seconds, or use serve_text",
}


@dataclass(frozen=True)
class Read:
    """Of some cells: their values, and masks of those that are missing and that are wrong."""

    values: tf.Tensor
    missing: tf.Tensor
    wrong: tf.Tensor | None = None
    why_wrong: str = ""


def input_specs(columns: Columns, dtype: str | None = None) -> dict[str, tf.TensorSpec]:
    """By default, serving_default's."""
    return {
        c.serving_name: tf.TensorSpec(
            [None] * (1 + c.kind.depth), dtype or typed_dtype(c.kind), c.serving_name
        )
        for c in columns.values()
    }


def from_typed(inputs: Mapping[str, tf.Tensor], columns: Columns) -> dict[str, tf.Tensor]:
    return raw_columns({n: inputs[c.serving_name] for n, c in columns.items()}, columns, read_typed)


def from_examples(examples: tf.Tensor, columns: Columns) -> dict[str, tf.Tensor]:
    schema = {name: column.kind for name, column in columns.items()}
    specs = feature_spec(raw_specs(schema), "example")[0]
    sparse = {
        n: tf.io.VarLenFeature(raw_dtype(k))
        for n, k in narrowed(schema).items()
        if k.optional or k.depth == 1
    }
    raw = tf.io.parse_example(examples, specs | sparse)
    raw |= {n: as_float64(examples, n, raw[n]) for n, k in schema.items() if k.wide}
    raw |= raw_columns({n: raw[n] for n, k in schema.items() if k.is_required}, columns, read_typed)
    for name, kind in schema.items():
        has_limits = kind.base in ("bool", "timestamp")
        if (kind.depth and kind.is_number) or (kind.optional and has_limits):
            flat = flat_values(raw[name])[None]
            read = _shaped(read_typed, flat, columns[name])
            values = read.values
            if read.wrong is not None:
                values = refusing(read.wrong & ~read.missing, flat, [name], read.why_wrong, values)
            if kind.depth:
                values = refusing(read.missing, flat, [name], _GAP, values)
            raw[name] = with_flat_values(raw[name], values[0])
    if optional := [name for name, kind in schema.items() if kind.optional and not kind.depth]:
        shapes = tf.stack([raw[name].dense_shape for name in optional])
        widths, cause = shapes[:, 1:], "it takes one value, and got"
        shapes = tf.unstack(refusing(widths > 1, widths, optional, cause, shapes))
        for name, shape in zip(optional, shapes, strict=True):
            raw[name] = tf.SparseTensor(raw[name].indices, raw[name].values, shape)
    return raw


def as_float64(examples: tf.Tensor, name: str, raw: tf.Tensor) -> tf.Tensor:
    """From the text of the rows that have it, and otherwise from their float32."""
    key = name + RAGGED_VALUES if isinstance(raw, tf.RaggedTensor) else name
    specs = {
        key: tf.io.VarLenFeature(tf.float32),
        name + EXACT_SUFFIX: tf.io.VarLenFeature("string"),
    }
    floats, text = map(tf.io.parse_example(examples, specs).get, specs)
    has_text = tf.math.bincount(text.indices[:, 0], minlength=text.dense_shape[0]) > 0
    places = tf.where(tf.gather(has_text, floats.indices[:, 0]))
    exact = tf.strings.to_number(text.values, tf.float64)
    return with_flat_values(
        raw, tf.tensor_scatter_nd_update(widened(flat_values(raw)), places, exact)
    )


def read_typed(cells: tf.Tensor, column: ColumnSpec) -> Read:
    base, spelling = column.kind.base, column.spelling
    if base == "image":
        return Read(cells, cells == "")
    listed = listed_values(column.kind, spelling)
    if column.kind.is_text:
        text = trimmed(cells) if spelling.trim else cells
        return Read(cells, (text == "") | is_in(text, listed))
    if base == "float":
        return Read(cells, ~tf.math.is_finite(cells) | is_in(cells, listed))
    wrong = missing = tf.zeros_like(cells, tf.bool)
    if cells.dtype.is_floating:
        missing, whole = ~tf.math.is_finite(cells), tf.floor(cells)
        wrong = (tf.abs(cells) >= ROUNDED_FROM) | ((cells != whole) & (base != "timestamp"))
        if base == "int":
            missing |= is_in(cells, listed_numbers(spelling.missing_values))
        cells = whole
    values = tf.cast(cells, tf.int64)
    missing |= ~wrong & is_in(values, listed)
    if base != "int":
        lowest, highest = (0, 1) if base == "bool" else (EARLIEST, LATEST)
        wrong |= (values < lowest) | (values > highest)
    return Read(values, missing, wrong, _WRONG[base])


def raw_columns(
    inputs: Mapping[str, tf.Tensor],
    columns: Columns,
    reader: Callable[[tf.Tensor, ColumnSpec], Read],
) -> dict[str, tf.Tensor]:
    """Columns that are written alike are read together, which keeps a wide table's graph small."""
    groups: dict[Any, list[str]] = {}
    for name in inputs:
        kind = columns[name].kind
        is_alone = kind.depth or kind.base == "image"
        groups.setdefault(name if is_alone else (kind, columns[name].spelling), []).append(name)
    raw: dict[str, tf.Tensor] = {}
    for names in groups.values():
        column, cells = columns[names[0]], tf.stack([inputs[name] for name in names])
        read = _shaped(reader, cells, column)
        values = read.values
        for bad, cause in _faults(read, cells, column):
            values = refusing(bad, cells, names, cause, values)
        raw |= zip(names, _each_packed(values, read.missing, column.kind), strict=True)
    return raw


def _each_packed(values: tf.Tensor, missing: tf.Tensor, kind: ValueType) -> list[tf.Tensor]:
    """The first axis is that of the columns."""
    if kind.is_required or kind.depth or kind.is_integer:
        pairs = zip(tf.unstack(values), tf.unstack(missing), strict=True)
        return [_packed(own, mask, kind) for own, mask in pairs]
    # The graph reads "" and NaN as missing, so these columns can share one tensor of indices.
    values = tf.where(missing, tf.constant("" if kind.is_text else math.nan, values.dtype), values)
    rows = tf.shape(values, tf.int64)[1]
    indices, shape = tf.pad(tf.range(rows)[:, None], [[0, 0], [0, 1]]), tf.stack([rows, 1])
    return [tf.SparseTensor(indices, own, shape) for own in tf.unstack(values)]


def with_faults(
    inputs: Mapping[str, tf.Tensor], columns: Columns
) -> tuple[dict[str, tf.Tensor], list[tf.Tensor]]:
    """As `from_typed`, but where that would fail, this gives masks of the rows at fault."""
    raw, faults = {}, []
    for name, column in columns.items():
        read = _shaped(read_typed, cells := inputs[column.serving_name], column)
        raw[name] = _packed(read.values, read.missing, column.kind)
        axes = list(range(1, 1 + column.kind.depth))
        faults += [tf.reduce_any(x, axes) if axes else x for x, _ in _faults(read, cells, column)]
    return raw, faults


def _faults(read: Read, cells: tf.Tensor, column: ColumnSpec) -> Iterator[tuple[tf.Tensor, str]]:
    """Masks of the cells that a reader would reject, each with its cause."""
    if read.wrong is not None:
        yield read.wrong & ~read.missing, read.why_wrong
    if column.kind.is_required:
        cause = "the value is missing, and the column is not optional"
        yield read.missing, cause + "; see missing_values" * bool(column.spelling.missing_values)
    elif column.kind.depth and column.kind.is_number:
        yield read.missing & ~is_padding(cells), _GAP


def _shaped(
    reader: Callable[[tf.Tensor, ColumnSpec], Read], cells: tf.Tensor, column: ColumnSpec
) -> Read:
    """A reader takes and gives flat tensors."""
    read = reader(tf.reshape(cells, [-1]), column)

    def shaped(flat: tf.Tensor | None) -> Any:
        return None if flat is None else tf.reshape(flat, tf.shape(cells))

    return Read(shaped(read.values), shaped(read.missing), shaped(read.wrong), read.why_wrong)


def is_padding(cells: tf.Tensor) -> tf.Tensor:
    """The "" or NaN after a list's last item."""
    return tf.cumsum(tf.cast(~is_blank(cells), tf.int32), -1, reverse=True) == 0


def is_blank(cells: tf.Tensor) -> tf.Tensor:
    return cells == "" if cells.dtype == tf.string else tf.math.is_nan(cells)


def refusing(
    bad: tf.Tensor, cells: tf.Tensor, names: Sequence[str], cause: str, result: tf.Tensor
) -> tf.Tensor:
    """`result`, unless a cell is bad. Then the request fails. The first axis is that of `names`."""
    first = tf.where(bad)[:1]
    message = tf.gather([f"column {name}: {cause}" for name in names], first[:, 0])
    shown = [message, tf.gather_nd(cells, first)]
    with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.size(first) == 0, data=shown)]):
        return tf.identity(result)


def _packed(values: tf.Tensor, missing: tf.Tensor, kind: ValueType) -> tf.Tensor:
    """From a padded batch to the graph's raw form."""
    if kind.is_required:
        return values
    present = tf.logical_not(missing)
    if not kind.depth:
        values, present = values[:, None], present[:, None]
    indices = tf.where(present)
    items, shape = tf.gather_nd(values, indices), tf.shape(values, tf.int64)
    if kind.depth < 2:
        return tf.SparseTensor(indices, items, shape)
    lengths = [tf.fill(shape[:1], shape[1]), tf.reshape(tf.math.count_nonzero(present, 2), [-1])]
    return tf.RaggedTensor.from_nested_row_lengths(items, lengths, validate=False)
