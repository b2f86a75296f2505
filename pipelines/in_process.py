"""A few rows from Python through the saved graph, with no pipeline."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..columns.arrays import to_bool_array
from ..columns.coerce import Spelling, coerce
from ..schemas.errors import DataError, quoted
from ..schemas.manifest import Manifest
from ..transforms.failures import cause_of
from ..transforms.lazy import tf
from ..transforms.raw import raw_tensors
from ..transforms.saved import ModelInputs, SavedTransform
from .rows.reading import wrong_type
from .sources import memory
from .sources.base import folded
from .sources.common.objects import leaf_paths, pick


def transform_columns(
    data: Any, manifest: Manifest, graph: SavedTransform, model_inputs: ModelInputs
) -> dict[str, Any]:
    if isinstance(data, list) and all(isinstance(row, Mapping) for row in data):
        data = pick(data, leaf_paths(data))
    if (names := memory.column_names(data)) is None:
        raise DataError(
            "transform takes a dict of lists, a DataFrame, an Arrow table or a list of dicts."
        )
    given, schema = set(map(folded, names)), manifest.schema
    features = [
        name
        for name, spec in manifest.features.items()
        if name not in manifest.label or given >= set(map(folded, spec.columns))
    ]
    needed = list(
        dict.fromkeys(column for name in features for column in manifest.features[name].columns)
    )
    source = manifest.job.get("source") or {}
    missing = source.get("missing_values", [])
    spelling = Spelling(
        ".",
        source.get("day_first"),
        tuple(map(str, missing if isinstance(missing, list) else [missing])),
    )
    columns = {}
    for name, cells in memory.columns_of(data, needed).items():
        kind = schema[name]
        columns[name], wrong = coerce(cells, kind, spelling)
        if wrong.any():
            row = int(wrong.argmax())
            raise DataError(
                f"Row {row}: column {quoted(name)}: {wrong_type(cells, kind, row)}. "
                f"Give {kind.with_article()}."
            )
        if kind.is_required and kind.is_integer and columns[name].null_count:
            row = int(to_bool_array(columns[name].is_null()).argmax())
            raise DataError(
                f"Row {row}: column {quoted(name)} is not optional, and has no value. Give one."
            )
    try:
        outputs = model_inputs(graph(raw_tensors(columns, schema)), features)
    except tf.errors.InvalidArgumentError as error:
        raise DataError(
            f"The graph fails on these rows: {cause_of(error)}. "
            "Check the values; an image is its encoded bytes."
        ) from None
    return {name: _plain(tensor) for name, tensor in outputs.items()}


def _plain(tensor: Any) -> Any:
    if isinstance(tensor, tf.RaggedTensor):
        return tensor.to_list()
    return np.asarray(
        tf.sparse.to_dense(tf.sparse.reorder(tensor))
        if isinstance(tensor, tf.SparseTensor)
        else tensor
    )
