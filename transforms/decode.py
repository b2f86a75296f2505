"""From a feature's values back to its column's: ids to tokens, scaled numbers to their units."""

from typing import Any

import numpy as np
import pyarrow as pa

from ..columns.arrays import nested_lists, parents_of
from ..schemas.errors import JobError, quoted
from ..schemas.job_file.document import Problems, wrap_document
from ..schemas.job_file.features import named_chains
from ..schemas.manifest import FeatureSpec, Manifest
from ..schemas.op import Op
from ..schemas.value_type import ValueType
from ..storage.location import Location
from .fitted import Fitted
from .ops.expr import FunctionOutput
from .ops.registry import Ops, first_token_id, restore


def decode(
    name: str, manifest: Manifest, values: Any, keys: Any, assets: Location, plugins: Ops
) -> Any:
    """Undoes the ops from the last to the first. Ragged values come back as lists."""
    levels = [splits.numpy() for splits in getattr(values, "nested_row_splits", ())]
    spec, result = manifest.feature(name), np.asarray(values.flat_values if levels else values)
    for op, fitted in inverses(spec, assets, plugins):
        extra: dict[str, Any] = {}
        if keys is not None and (column := op.key_column()):
            kind = manifest.schema.get(column, ValueType("int"))
            texts = [_key_text(key, column, kind) for key in np.asarray(keys, object).ravel()]
            rows = len(levels[0]) - 1 if levels else len(result)
            if len(texts) != rows:
                raise JobError(f"There are {len(texts)} keys for {rows} rows. Give one for each.")
            row_keys = np.array(texts, object)
            for offsets in levels:  # each item of a list has the key of its row
                row_keys = row_keys[parents_of(offsets)]
            extra["row_keys"] = row_keys.reshape(-1, *[1] * (result.ndim - 1))
            # The graphs of earlier formats take a key only as it is written.
            extra["keys_have_forms"] = manifest.format_version >= 3 and kind.base != "bytes"
        try:
            result = op.invert(result, Fitted(fitted | extra, assets))
        except JobError as error:
            raise JobError(f"Feature {quoted(name)}: {error}") from None
    return nested_lists(result.tolist(), levels) if levels else result


def inverses(spec: FeatureSpec, assets: Location, plugins: Ops) -> list[tuple[Op, Fitted]]:
    """From the last op to the first, each with what its `invert` takes."""
    extra = {"moved_ids": spec.cardinality is not None and not first_token_id(spec)}
    steps = reversed(spec.own_ops)
    return [(restore(step, plugins), Fitted(step.fitted | extra, assets)) for step in steps]


def is_from_function(name: str, manifest: Manifest) -> bool:
    """Whether the feature is an output of the preprocessing_fn, or its ops start from one."""
    if not manifest.has_function:
        return False
    if any(isinstance(restore(op), FunctionOutput) for op in manifest.features[name].own_ops):
        return True
    return name not in named_chains(wrap_document(manifest.job.get("features")), Problems())


def _key_text(key: Any, column: str, kind: ValueType) -> str | None:
    """A key as the fitted values spell it. pandas holds an int column with gaps as floats."""
    if isinstance(key, str | bytes):
        return key if isinstance(key, str) else key.decode()
    is_whole = isinstance(key, int | float | np.number | np.bool_) and float(key).is_integer()
    if is_whole and kind.is_integer:
        return str(int(key))
    if not pa.scalar(key, from_pandas=True).is_valid:
        return None
    raise JobError(
        f"The key {key} is not {kind.with_article()}. Give raw values of column {quoted(column)}."
    )
