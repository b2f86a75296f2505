"""float64 columns in the graph, and the floats that a record can't hold."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ..columns.floats import MOST_EXACT_POWER, SURE_DIGITS, WHOLE_UP_TO, float32_steps, is_flattened
from ..schemas.errors import DataError, quoted
from ..schemas.graph import Step, ops_of
from ..schemas.history.windows import has_history
from ..schemas.lazy import Tensor, tf
from ..schemas.op import Op
from ..schemas.value_type import ValueType
from .expressions import TensorEvaluator
from .ops.common import DecodedAsIs
from .ops.expr import Expr
from .values import Values

_FEW_STEPS = 10
_TRIED_VALUES = 9


def widened(narrow: Tensor) -> Tensor:
    """As `columns.floats.as_float64`, for callers that have only float32."""
    exact = tf.cast(narrow, tf.float64)
    places = SURE_DIGITS - 1 - tf.floor(tf.math.log(tf.abs(exact)) / math.log(10))
    places = tf.clip_by_value(places, 0, MOST_EXACT_POWER)
    scale = tf.math.rint(tf.pow(tf.constant(10, tf.float64), places))
    short = tf.math.divide_no_nan(tf.math.rint(exact * scale), scale)
    return tf.where(tf.cast(short, tf.float32) == narrow, short, exact)


def check_precision(
    features: Mapping[str, Step],
    keys: Collection[str],
    schema: Mapping[str, ValueType],
    profiles: Mapping[str, Mapping[str, Any]],
) -> None:
    """Raises DataError if float32 flattens a column, by train's `profiles` of the columns."""
    for name, last in features.items():
        for column in () if last.needs_function or has_history(last) else last.columns:
            kind, profile = schema[column], profiles[column]
            if "float" not in (kind.base, last.type.base) or not (
                kind.is_number and "min" in profile
            ):
                continue
            low, high = profile["min"], profile["max"]
            is_large = max(-low, high) > WHOLE_UP_TO
            is_flat = _is_flat(low, high) if kind.wide else is_flattened(low, high)
            found = f"column {quoted(column)} has values from {low:.12g} to {high:.12g}"
            start = f"Feature {quoted(name)}: {found}, which float32 can't tell apart."
            if name in keys and is_large:
                raise DataError(f"{start} Declare a key as int or string.")
            if is_flat and kind.base == "float" and not kind.wide:
                raise DataError(f"{start} Declare it as float64.")
            if is_flat and all(_stays_flat(step, op, low, high) for step, op in ops_of(last)):
                raise DataError(
                    f"{start} A record holds float32, so add z_score or min_max, subtract an "
                    "origin in an expr, or store the column as an int or a timestamp."
                )


def _is_flat(low: float, high: float) -> bool:
    return is_flattened(low, high) or float32_steps(low, high) < _FEW_STEPS


def _stays_flat(step: Step, op: Op, low: float, high: float) -> bool:
    """An expr of the column alone is tried across its range."""
    [given, *others] = step.inputs
    is_of_column = not (others or given.op or given.type.depth)
    if isinstance(op, Expr) and op.tree and step.type.base == "float" and is_of_column:
        tried = np.linspace(low, high, _TRIED_VALUES)
        x = Values(tf.cast(tried, tf.float64 if given.type.base == "float" else tf.int64))
        flat, missing = TensorEvaluator([x]).result(op.tree)
        results = flat[~missing].numpy()
        return len(results) > 0 and _is_flat(results.min(), results.max())
    return op.takes_vectors or (isinstance(op, DecodedAsIs) and not op.replaces_values)
