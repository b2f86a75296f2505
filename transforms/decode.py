"""From a feature's values back to its column's: ids to tokens, scaled numbers to their units."""

from typing import Any

import numpy as np

from ..schemas.errors import JobError, quoted
from ..schemas.manifest import FeatureSpec
from ..schemas.options import fields_of
from .fitted import Fitted
from .ops import OPS


def decode(name: str, spec: FeatureSpec, values: Any, keys: Any, assets: str) -> Any:
    """Undoes the ops from the last to the first. Ragged values come back as lists."""
    if hasattr(values, "flat_values"):
        rows = decode(name, spec, values.flat_values, None, assets).tolist()
        for splits in reversed(values.nested_row_splits):
            rows = [
                rows[start:end]
                for start, end in zip(splits.numpy(), splits.numpy()[1:], strict=False)
            ]
        return rows
    result = np.asarray(values)
    extra: dict[str, Any] = {"of_ids": spec.cardinality is not None}
    if keys is not None:
        texts = [
            k.decode() if isinstance(k, bytes) else str(int(k) if isinstance(k, bool) else k)
            for k in np.asarray(keys, object).ravel()
        ]
        if len(texts) != len(result):
            raise JobError(
                f"There are {len(texts)} keys for {len(result)} rows. Give one for each."
            )
        extra["keys"] = np.array(texts, object).reshape(-1, *[1] * (result.ndim - 1))
    for step in reversed(spec.ops):
        fields = fields_of(OPS[step.op])
        op = OPS[step.op](**{fields[key][0].name: value for key, value in step.options.items()})
        try:
            result = op.invert(result, Fitted(step.fitted | extra, assets))
        except JobError as error:
            raise JobError(f"Feature {quoted(name)}: {error}") from None
    return result
