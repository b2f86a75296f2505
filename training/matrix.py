"""Features as a flat matrix: its columns and their names, as a DataFrame and as a tensor."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..schemas.errors import JobError, quoted
from ..schemas.lazy import Tensor, tf
from ..schemas.manifest import ASSETS, FeatureSpec, Manifest
from ..storage.outputs import OutputFiles
from ..transforms.ops.positions import is_one_hot, position_suffixes
from ..transforms.tables import item_type
from .batches import to_numpy
from .epochs import sliced
from .options import named_features
from .shards import ShardReader

if TYPE_CHECKING:
    import pandas as pd

# LightGBM refuses JSON's punctuation, and XGBoost refuses [, ] and <.
_LOOKALIKES = str.maketrans('"\\,:[]{}< ', "'/;.()()‹_")
_LONGEST_SUFFIX = 40
_DENSE_VALUES = 1 << 22


class Column(NamedTuple):
    feature: str
    position: int
    """Among the feature's numbers in a row."""


def matrix_columns(manifest: Manifest, features: Iterable[str] | None = None) -> list[Column]:
    """By default, of all the inputs that a matrix can hold."""
    if features is None:
        features = (name for name, spec in manifest.inputs.items() if not _obstacle(spec))
    widths = {
        name: math.prod(size or 0 for size in manifest.features[name].shape) for name in features
    }
    return [Column(name, position) for name, width in widths.items() for position in range(width)]


def features_of(columns: Iterable[Column]) -> list[str]:
    return list(dict.fromkeys(column.feature for column in columns))


def column_dtype(spec: FeatureSpec) -> np.dtype:
    return np.dtype(item_type(spec).to_pandas_dtype())


def column_names(files: OutputFiles, columns: Sequence[Column] | None = None) -> dict[Column, str]:
    """By default of `matrix_columns`. A name doesn't depend on the features that are asked for."""
    specs, wanted = files.manifest.features, {}
    columns = matrix_columns(files.manifest) if columns is None else columns
    with files.unchanged():
        for name in features_of(columns):
            for position, suffix in enumerate(position_suffixes(specs[name], files.root / ASSETS)):
                wanted[Column(name, position)] = _accepted(name + suffix[:_LONGEST_SUFFIX])
    names: dict[str, Column] = {}
    repeats = Counter[str]()
    # A feature of one number keeps its own name, whatever else comes to the same.
    for column in sorted(columns, key=lambda column: wanted[column] != column.feature):
        name = wanted[column]
        while name in names:
            repeats[wanted[column]] += 1
            name = f"{wanted[column]}#{repeats[wanted[column]] + 1}"
        names[name] = column
    unique = {column: name for name, column in names.items()}
    return {column: unique[column] for column in columns}


def _accepted(name: str) -> str:
    name = name.replace("<=", "≤").translate(_LOOKALIKES)
    if name.count("$") > 1:  # Matplotlib would take what lies between them for a formula
        name = name.replace("$", "_")
    return name if name.isprintable() else "".join(c if c.isprintable() else "_" for c in name)


def _obstacle(spec: FeatureSpec) -> tuple[str, str] | None:
    """Why a matrix can't hold the feature, and what would let it."""
    if spec.layout == "image":
        return "an image", "Read it with `batches`"
    if spec.dtype == "string":
        return "text", "Give it a vocabulary or a hash"
    if None in spec.shape and spec.layout == "sparse":
        return "a sparse tensor of unknown size", "Call its set_shape in the preprocessing_fn"
    if None in spec.shape:
        fix = "multi_hot, tfidf or `pad: N`" if spec.cardinality else "`pad: N`"
        return "a list whose length varies", f"End its ops with {fix}"
    return None


def to_matrix(files: OutputFiles, split: str, features: Sequence[str] | None) -> tuple[Any, ...]:
    manifest = files.manifest
    inputs = _checked_inputs(manifest, features)
    specs = named_features(manifest, [*inputs, *manifest.training_only])
    for name in manifest.label:
        if (obstacle := _obstacle(specs[name])) and specs[name].shape:
            raise JobError(f"Label {quoted(name)} is {obstacle[0]}. {obstacle[1]}.")
    _check_memory(split, manifest.split(split).rows, specs)
    values = _read(files, split, specs)
    matrix = _frame({name: values[name] for name in inputs}, column_names(files))
    label = _label(files, {name: values[name] for name in manifest.label})
    if not manifest.weight:
        return matrix, label
    return matrix, label, _series(values[manifest.weight].astype(np.float32), manifest.weight)


def frame_of(
    features: Mapping[str, Any], manifest: Manifest, names: Mapping[Column, str]
) -> pd.DataFrame:
    """What `to_matrix` gives, from what `transform` gives."""
    specs = manifest.features
    values = {
        name: np.asarray(cells, column_dtype(specs[name])).reshape(-1, specs[name].dense_width)
        for name, cells in features.items()
    }
    return _frame(values, names)


def _checked_inputs(manifest: Manifest, features: Sequence[str] | None) -> list[str]:
    asked = manifest.inputs if features is None else named_features(manifest, features)
    inputs = [name for name in asked if name not in manifest.training_only]
    for name in inputs:
        if name not in manifest.inputs:
            raise JobError(
                f"Feature {quoted(name)} is a key, which no model gets. Read it with to_pandas, "
                "whose rows are in the same order."
            )
        if obstacle := _obstacle(asked[name]):
            raise JobError(
                f"Feature {quoted(name)} is {obstacle[0]}, which a matrix can't hold. "
                f"{obstacle[1]}, or name the other features with features=[...]."
            )
    if not inputs:
        raise JobError("The matrix would be empty. Name a feature that is not a label or a weight.")
    return inputs


def _check_memory(split: str, rows: int, specs: Mapping[str, FeatureSpec]) -> None:
    """The system would grant the memory, and kill the process once it is filled."""
    sizes = {n: rows * s.dense_width * column_dtype(s).itemsize for n, s in specs.items()}
    if sum(sizes.values()) > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        widest = max(sizes, key=sizes.__getitem__)
        raise JobError(
            f"The matrix of split {quoted(split)} would take {sum(sizes.values()) / 1e9:,.0f} GB, "
            f"which is more than this machine has. Feature {quoted(widest)} takes "
            f"{sizes[widest] / 1e9:,.0f} GB of that. Name fewer features with features=[...], or "
            "train on `batches`."
        )


def _read(
    files: OutputFiles, split: str, specs: Mapping[str, FeatureSpec]
) -> dict[str, np.ndarray]:
    """Each feature as [rows, width]. They are filled bit by bit, so the split is held only once."""
    rows, manifest = files.manifest.split(split).rows, files.manifest
    values = {
        name: np.empty((rows, len(matrix_columns(manifest, [name]))), column_dtype(spec), "F")
        for name, spec in specs.items()
    }
    start, step = 0, max(1, _DENSE_VALUES // max(spec.dense_width for spec in specs.values()))
    for part in sliced(ShardReader(files, specs).batches(split), step):
        for name, spec in specs.items():
            if spec.dtype == "string":
                cells = part[name].to_numpy(zero_copy_only=False)
            else:
                cells = to_numpy(part[name], spec, False)
            values[name][start : start + len(part)] = cells.reshape(len(part), -1)
        start += len(part)
    return values


def _frame(values: Mapping[str, np.ndarray], names: Mapping[Column, str]) -> pd.DataFrame:
    import pandas as pd

    parts = [
        pd.DataFrame(
            cells, columns=[names[Column(name, n)] for n in range(cells.shape[1])], copy=False
        )
        for name, cells in values.items()
    ]
    return pd.concat(parts, axis=1)


def _series(cells: np.ndarray, name: str) -> pd.Series:
    import pandas as pd

    return pd.Series(cells.ravel(), name=name)


def _label(files: OutputFiles, values: Mapping[str, np.ndarray]) -> Any:
    """A classifier takes the ids of a one_hot label, and torch's losses take them as int64."""
    manifest, labels = files.manifest, {}
    for name, cells in values.items():
        cells = cells.argmax(1)[:, None] if is_one_hot(manifest.features[name]) else cells
        labels[name] = cells.astype(np.int64) if cells.dtype.kind == "i" else cells
    if sum(cells.shape[1] for cells in labels.values()) <= 1:
        return next((_series(cells, name) for name, cells in labels.items()), None)
    vectors = [name for name, cells in labels.items() if cells.shape[1] > 1]
    names = {Column(name, 0): name for name in labels}
    return _frame(labels, names | column_names(files, matrix_columns(manifest, vectors)))


def as_matrix(
    features: Mapping[str, Tensor], manifest: Manifest, columns: Sequence[Column]
) -> Tensor:
    """The float64 [rows, columns] of a batch. It reads only the features of these columns."""
    used = features_of(columns)
    scalars = [name for name in used if not manifest.features[name].shape]
    vectors = [name for name in used if name not in scalars]
    parts = [_flattened(features[name], manifest.features[name]) for name in vectors]
    if scalars:
        parts.insert(0, tf.stack([tf.cast(features[name], tf.float64) for name in scalars], 1))
    matrix = tf.concat(parts, 1) if len(parts) > 1 else parts[0]
    places = {column: n for n, column in enumerate(matrix_columns(manifest, scalars + vectors))}
    if list(places) == list(columns):
        return matrix
    return tf.gather(matrix, [places[column] for column in columns], axis=1)


def _flattened(values: Tensor, spec: FeatureSpec) -> Tensor:
    if isinstance(values, tf.SparseTensor):
        values = tf.sparse.to_dense(values, validate_indices=False)
    elif isinstance(values, tf.RaggedTensor):
        values = values.flat_values  # every list has the same length
    elif len(spec.shape) == 1:
        return tf.cast(values, tf.float64)
    return tf.reshape(tf.cast(values, tf.float64), [-1, spec.dense_width])
