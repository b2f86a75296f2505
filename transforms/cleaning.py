"""The graph's first step: it trims text and drops `missing_values`, as the readers do.

The readers need both to count, filter and reject rows. A request passes no reader.
"""

from collections.abc import Mapping

import numpy as np

from ..columns.coerce import listed_values
from ..schemas.manifest import ColumnSpec
from ..schemas.spelling import Spelling
from ..schemas.value_type import ValueType
from .lazy import Tensor, tf


def cleaned(raw: Mapping[str, Tensor], columns: Mapping[str, ColumnSpec]) -> dict[str, Tensor]:
    """In the same form: see `raw.raw_spec`."""
    return {
        name: _cleaned(x, columns[name].kind, columns[name].spelling) for name, x in raw.items()
    }


def is_in(flat: Tensor, values: np.ndarray) -> Tensor:
    return tf.reduce_any(flat[:, None] == tf.constant(values, flat.dtype), 1)


def flat_values(raw: Tensor) -> Tensor:
    if isinstance(raw, tf.RaggedTensor):
        return raw.flat_values
    return raw.values if isinstance(raw, tf.SparseTensor) else raw


def with_flat_values(raw: Tensor, flat: Tensor) -> Tensor:
    if isinstance(raw, tf.RaggedTensor):
        return raw.with_flat_values(flat)
    return raw.with_values(flat) if isinstance(raw, tf.SparseTensor) else flat


def can_be_missing(kind: ValueType) -> bool:
    """Whether the graph has a way to say so. A gap in a list of numbers would shift the rest."""
    return kind.is_text or kind.optional or (kind.base == "float" and not kind.depth)


def trimmed(text: Tensor) -> Tensor:
    """`strip` would take tabs and line breaks too, but is seven times quicker than a pattern."""
    stripped = tf.strings.strip(text)
    changed = tf.where(stripped != text)
    exact = tf.strings.regex_replace(tf.gather_nd(text, changed), "^ +| +$", "")
    return tf.tensor_scatter_nd_update(stripped, changed, exact)


def _cleaned(raw: Tensor, kind: ValueType, spelling: Spelling) -> Tensor:
    if spelling.trim:
        raw = with_flat_values(raw, trimmed(flat_values(raw)))
    if not can_be_missing(kind) or not len(listed := listed_values(kind.base, spelling)):
        return raw
    flat = flat_values(raw)
    if kind.is_integer:
        return tf.sparse.retain(raw, ~is_in(flat, listed))
    missing = tf.constant("" if kind.is_text else np.nan, flat.dtype)
    return with_flat_values(raw, tf.where(is_in(flat, listed), missing, flat))
