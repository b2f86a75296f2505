"""A few rows from Python or from a request, read by the readers' own code, with no pipeline."""

import base64
import contextlib
import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns.arrays import to_bool_array
from ..columns.coerce import Cells, coerce
from ..schemas.errors import DataError, JobError, quoted
from ..schemas.lazy import tf
from ..schemas.manifest import ColumnSpec, Manifest
from ..schemas.settings import Limits
from ..schemas.spelling import Spelling
from ..schemas.value_type import ValueType
from ..sources import memory
from ..sources.common.objects import at_path, leaf_paths, pick
from ..sources.names import folded
from ..transforms.failures import cause_of
from ..transforms.raw import raw_tensors
from ..transforms.saved import ModelInputs, SavedTransform
from .export import LoadedExport
from .images import BadImage, decodable, image_size
from .typed_rows import wrong_as_a_whole, wrong_type

_FORMS = "takes a dict of lists, a DataFrame, an Arrow table or a list of dicts."
_WANTED = {
    "timestamp": "times in ISO 8601, which can be read in only one way",
    "image": "the bytes of its file, in JSON as base64",
}


def transform_columns(
    data: Any,
    features: Sequence[str] | None,
    manifest: Manifest,
    graph: SavedTransform,
    model_inputs: ModelInputs,
) -> dict[str, Any]:
    if isinstance(data, list) and all(isinstance(row, Mapping) for row in data):
        data = pick(data, leaf_paths(data))
    if (names := memory.column_names(data)) is None:
        raise DataError(f"transform {_FORMS}")
    if features is None:
        given, inputs = set(map(folded, names)), manifest.inputs
        features = [
            name
            for name, spec in manifest.features.items()
            if name in inputs
            or (name in manifest.training_only and given >= set(map(folded, spec.columns)))
        ]
    elif not (features := [features] if isinstance(features, str) else list(features)):
        raise JobError("features is empty. Name some, or leave it out for all of them.")
    needed = list(
        dict.fromkeys(column for name in features for column in manifest.feature(name).columns)
    )
    arrays = {}
    for name, cells in memory.columns_of(data, needed).items():
        column = manifest.columns[name]
        if column.spelling.decimal == "," and coerce(cells, column.kind, column.spelling)[1].any():
            column = replace(column, spelling=replace(column.spelling, decimal="."))  # "12.5"
        arrays[name] = _values(cells, name, column)
        if column.kind.is_required and column.kind.is_integer and arrays[name].null_count:
            raise _no_value(arrays[name], name)
    try:
        outputs = model_inputs(graph(raw_tensors(arrays, manifest.schema)), features)
    except tf.errors.InvalidArgumentError as error:
        raise DataError(
            f"The graph fails on these rows: {cause_of(error)}. "
            "Check the values; an image is its encoded bytes."
        ) from None
    return {name: plain_values(tensor) for name, tensor in outputs.items()}


def predict_columns(data: Any, export: LoadedExport) -> dict[str, np.ndarray]:
    """What a reader would reject is an error here, which names the row and the column."""
    cells = _cells(data, export.columns)
    for name, column in export.columns.items():
        plain = {type(None)} if column.type == "image" else {type(None), str}
        if (
            isinstance(cells[name], list)
            and not column.kind.is_number
            and set(map(type, cells[name])) - plain
        ):
            cells[name] = [_unwrapped(x, row, name, column) for row, x in enumerate(cells[name])]
    arrays = _read_together(cells, export.columns)
    for name, column in export.columns.items():
        if name not in arrays:
            arrays[name] = _values(cells[name], name, column)
            if column.kind.is_required and arrays[name].null_count:
                raise _no_value(arrays[name], name, _misspelt(name, data, export.columns))
        if column.type == "image":
            arrays[name] = _images(arrays[name], name, export)
    try:
        return export.run(arrays)
    except tf.errors.InvalidArgumentError as error:
        row, cause = _first_failure(arrays, export, error)
    place = f"column {quoted(export.image_column)}: " if export.image_column else ""
    raise DataError(f"Row {row}: {place}the graph fails on it: {cause}. Check its values.")


def _cells(data: Any, columns: Mapping[str, ColumnSpec]) -> dict[str, Cells]:
    """A column that is left out is missing in every row. Other keys are ignored."""
    if isinstance(data, list | tuple):
        for row in (row for row, item in enumerate(data) if not isinstance(item, Mapping)):
            raise DataError(f"Row {row}: it is not an object. Give each column's name and value.")
        given = {str(key) for key in set().union(*data)}
        return {name: _picked(data, keys, given) for name, keys in _names(given, columns).items()}
    if (present := memory.column_names(data)) is None:
        raise DataError(f"predict {_FORMS}")
    names = {n: [k for k in keys if k in present] for n, keys in _names(present, columns).items()}
    found = memory.columns_of(data, [keys[0] for keys in names.values() if keys] or present[:1])
    rows = len(next(iter(found.values()), ()))
    return {name: found[keys[0]] if keys else [None] * rows for name, keys in names.items()}


def _picked(rows: Sequence[Mapping[str, Any]], keys: list[str], given: set[str]) -> list[Any]:
    """From each row, the first of these keys or paths that has a value."""
    keys = [key for key in keys if key in given or key.partition(".")[0] in given]
    if len(keys) == 1 and "." not in keys[0]:
        return [row.get(keys[0]) for row in rows]
    return [next((v for k in keys if (v := at_path(row, k)) is not None), None) for row in rows]


def _names(given: Iterable[str], columns: Mapping[str, ColumnSpec]) -> dict[str, list[str]]:
    """What each column may go by: its name, in any case, or its name in the signatures."""
    loose = {folded(key): key for key in sorted(given) if key not in columns}
    return {
        name: list(dict.fromkeys([name, column.serving_name, loose.get(folded(name), name)]))
        for name, column in columns.items()
    }


def _unwrapped(cell: Any, row: int, name: str, column: ColumnSpec, depth: int = 0) -> Any:
    """JSON has bytes as {"b64": ...}. An image may also be bare base64, or a data: URL."""
    if isinstance(cell, list) and depth < column.kind.depth:
        return [_unwrapped(item, row, name, column, depth + 1) for item in cell]
    text = cell["b64"] if isinstance(cell, Mapping) and list(cell) == ["b64"] else None
    if column.type == "image" and isinstance(cell, str):
        text = re.sub(r"^data:[^,]*,", "", cell)
    if not isinstance(text, str):
        return cell
    with contextlib.suppress(ValueError):
        return base64.b64decode("".join(text.split()), b"-_", validate=True)
    raise DataError(f"Row {row}: column {quoted(name)}: {quoted(text)} is not base64. Encode it.")


def _read_together(
    cells: Mapping[str, Cells], columns: Mapping[str, ColumnSpec]
) -> dict[str, pa.Array]:
    """Columns that are written alike, in one call: for a few rows, the calls are the whole cost.

    A group with a bad cell is left out, so that reading it column by column finds the place.
    """
    groups: dict[tuple[ValueType, Spelling], list[str]] = {}
    for name in (name for name in columns if isinstance(cells[name], list)):
        groups.setdefault((columns[name].kind, columns[name].spelling), []).append(name)
    arrays: dict[str, pa.Array] = {}
    for (kind, spelling), names in groups.items():
        values, wrong = coerce(list(chain(*(cells[name] for name in names))), kind, spelling)
        if not wrong.any() and not (kind.is_required and values.null_count):
            rows = len(values) // len(names)
            arrays |= {name: values.slice(n * rows, rows) for n, name in enumerate(names)}
    return arrays


def _misspelt(name: str, data: Any, columns: Mapping[str, ColumnSpec]) -> str | None:
    """A key of the data that names no column, but is close to this one."""
    keys = memory.column_names(data) or {str(key) for key in set().union(*data)}
    known = {key for own in _names(keys, columns).values() for key in own}
    return next(iter(difflib.get_close_matches(name, sorted(set(keys) - known), n=1)), None)


def _no_value(values: pa.Array, name: str, misspelt: str | None = None) -> DataError:
    row = int(to_bool_array(values.is_null()).argmax())
    fix = f"Is {quoted(misspelt)} a misspelling of it?" if misspelt else "Give one."
    return DataError(f"Row {row}: column {quoted(name)} is not optional, and has no value. {fix}")


def _values(cells: Cells, name: str, column: ColumnSpec) -> pa.Array:
    kind = column.kind
    values, wrong = coerce(cells, kind, column.spelling)
    if wrong.any():
        if cause := wrong_as_a_whole(cells, kind):
            raise DataError(f"Column {quoted(name)}: {cause}.")
        row = int(wrong.argmax())
        raise DataError(
            f"Row {row}: column {quoted(name)}: {wrong_type(cells, kind, column.spelling)(row)}. "
            f"Give {_WANTED.get(kind.base) or kind.with_article()}."
        )
    return values


def _images(images: pa.Array, name: str, export: LoadedExport) -> pa.Array:
    about, checked = export.description, []
    limits = Limits(image_pixels=about.limits.get("image_pixels", Limits.image_pixels))
    for row, data in enumerate(images.tolist()):
        shape = () if image_size(data) else tuple(about.source.get("image_shape") or ())
        try:
            checked.append(decodable(data, "the image", shape, limits)[0])
        except BadImage as problem:
            raise DataError(f"Row {row}: column {quoted(name)}: {problem}. Send another.") from None
    return pa.array(checked, images.type)


def _first_failure(
    arrays: Mapping[str, pa.Array], export: LoadedExport, error: Exception
) -> tuple[int, str]:
    start, end = 0, len(next(iter(arrays.values())))
    while end - start > 1:
        middle = (start + end) // 2
        try:
            export.run({name: array[start:middle] for name, array in arrays.items()})
            start = middle
        except tf.errors.InvalidArgumentError as earlier:
            end, error = middle, earlier
    return start, cause_of(error)


def plain_values(tensor: Any) -> Any:
    if isinstance(tensor, tf.RaggedTensor):
        return tensor.to_list()
    return np.asarray(
        tf.sparse.to_dense(tf.sparse.reorder(tensor))
        if isinstance(tensor, tf.SparseTensor)
        else tensor
    )
