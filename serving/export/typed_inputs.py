"""From a request to serving_default or serve_examples to the graph's raw columns."""

from collections.abc import Mapping

import tensorflow as tf

from ...columns.coerce import listed_values
from ...columns.epochs import EARLIEST, LATEST
from ...schemas.manifest import ColumnSpec
from ...schemas.value_type import ValueType
from ...transforms.metadata import raw_specs
from ...transforms.raw import can_be_missing, flat_values, is_in, raw_dtype, with_flat_values
from ...transforms.records import feature_spec
from ...transforms.values import is_missing

Columns = Mapping[str, ColumnSpec]


def from_typed(inputs: Mapping[str, tf.Tensor], columns: Columns) -> dict[str, tf.Tensor]:
    raw = {}
    for name, column in columns.items():
        tensor, kind = inputs[column.serving_name], column.kind
        missing = is_missing(tensor)
        values = tf.cast(tensor, tf.int64) if kind.is_integer else tensor
        raw[name] = _checked(packed(values, missing, kind), name, column)
    return raw


def from_examples(examples: tf.Tensor, columns: Columns) -> dict[str, tf.Tensor]:
    schema = {name: column.kind for name, column in columns.items()}
    specs = feature_spec(raw_specs(schema), "example")[0]
    sparse = {
        n: tf.io.VarLenFeature(raw_dtype(k))
        for n, k in schema.items()
        if k.optional or k.depth == 1
    }
    raw = tf.io.parse_example(examples, specs | sparse)
    return {name: _checked(raw[name], name, column) for name, column in columns.items()}


def packed(values: tf.Tensor, missing: tf.Tensor, kind: ValueType) -> tf.Tensor:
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


def refusing(
    bad: tf.Tensor, cells: tf.Tensor, column: str, cause: str, result: tf.Tensor
) -> tf.Tensor:
    """`result`, unless any cell is bad. Then the request fails, and shows the first."""
    first = tf.gather_nd(cells, tf.where(bad)[:1])
    check = tf.raw_ops.Assert(
        condition=tf.size(first) == 0, data=[tf.constant(f"column {column}: {cause}"), first]
    )
    with tf.control_dependencies([check]):
        return tf.identity(result)


def _checked(raw: tf.Tensor, name: str, column: ColumnSpec) -> tf.Tensor:
    """Refuses what would have rejected the row in training, and the graph can't tell."""
    kind, given = column.kind, flat_values(raw)
    if not kind.is_number:
        return raw
    listed, flat = listed_values(kind.base, column.spelling), given
    if len(listed) and not can_be_missing(kind):
        cause = "this is in missing_values, and the column needs a value"
        flat = refusing(is_in(flat, listed), flat, name, cause, flat)
    if kind.base == "timestamp":
        is_outside = ((flat < EARLIEST) | (flat > LATEST)) & ~is_in(flat, listed)
        cause = "this time is outside the years 1 to 9999. Send epoch seconds, or use serve_text"
        flat = refusing(is_outside, flat, name, cause, flat)
    return raw if flat is given else with_flat_values(raw, flat)
