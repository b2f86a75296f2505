"""Features in a DataFrame, each after the raw columns that it is made from."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ...columns.arrays import as_text
from ...runtime.batch import Batch
from ...schemas.job import Job
from ...schemas.manifest import FeatureSpec
from ...schemas.value_type import ValueType
from .first_rows import FirstRows

_STORED_AS = {"bool": pa.bool_(), "timestamp": pa.timestamp("s", "UTC")}
_WITH_GAPS = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


class Feature(NamedTuple):
    spec: FeatureSpec
    values: Any
    """An array, or a list, with an item for each row."""


def as_frame(
    job: Job, first: FirstRows, batch: Batch, features: Mapping[str, Feature], data: Any
) -> pd.DataFrame:
    """`batch` has those of the first rows that got features."""
    columns: dict[str, Any] = {}
    names, unplaced = {*features, *job.schema}, dict(job.schema)
    if set(first.splits) != {"train"} or job.rows.splits.divides_rows:
        columns[_free("split", " (assigned)", names)] = first.splits[batch.rows]

    def place(name: str) -> None:
        if kind := unplaced.pop(name, None):
            shown = _free(name, " (raw)", {*names, *columns}) if name in features else name
            columns[shown] = _raw(batch.columns[name], kind)

    for name, feature in features.items():
        for column in feature.spec.columns:
            place(column)
        columns[name] = _cells(feature)
    for column in list(unplaced):
        place(column)

    frame = pd.DataFrame(columns)
    if data is not None:
        positions = first.positions[batch.rows]
        frame.index = data.index[positions] if isinstance(data, pd.DataFrame) else positions
    return frame


def _free(name: str, suffix: str, taken: Container[str]) -> str:
    while name in taken:
        name += suffix
    return name


def _raw(values: pa.Array, kind: ValueType) -> pd.Series:
    if not kind.depth:
        values = values.cast(_STORED_AS.get(kind.base, values.type))
    return values.to_pandas(types_mapper=_WITH_GAPS.get if kind.optional else None)


def _cells(feature: Feature) -> Any:
    """A function's [batch, 1] is a single value too."""
    spec, values = feature
    if spec.layout == "dense" and spec.shape == (1,) and not spec.ops:
        values = values[:, 0]
    if spec.dtype == "string":
        values = list(map(_as_text, values))
    if isinstance(values, np.ndarray) and values.ndim == 1:
        return values
    return np.fromiter(values, object, len(values))


def _as_text(value: Any) -> Any:
    return as_text(value) if isinstance(value, bytes) else list(map(_as_text, value))
