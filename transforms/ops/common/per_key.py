"""`per: COLUMN`: a statistic for each key, with the overall one for any other key."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ....schemas.errors import JobError
from ....schemas.op import Op
from ....summaries.summary import PerKey
from ...fitted import Fitted, numbered
from ...lazy import Tensor, tf
from ...values import Values


@dataclass(frozen=True)
class PerKeyOp(Op):
    reads_as = "amount"
    per: str | None = field(
        default=None, kw_only=True, metadata={"description": "Fit for each value of this column."}
    )

    def key_column(self) -> str | None:
        return self.per

    def fit(self, summary: PerKey[Any]) -> dict[str, Any]:
        fitted = self.fit_one(summary.overall)
        if self.per is not None:
            by_key = sorted(summary.by_key.items())
            fitted["per"] = {key.decode(): self.fit_one(part) for key, part in by_key}
        return fitted

    def describe(self, fitted: Mapping[str, Any]) -> str:
        keys = f", and for each of {len(fitted['per']):,} keys" if "per" in fitted else ""
        return super().describe(fitted) + keys

    def fit_one(self, summary: Any) -> dict[str, Any]:
        raise NotImplementedError


def parameter(x: Values, fitted: Fitted, of: Callable[[Any], Any], dtype: Any) -> Tensor:
    """`of(fitted values)`: a constant or, with `per`, one for each of x's values."""
    if not fitted.get("per"):
        return tf.constant(of(fitted), dtype)
    key = x.other_inputs[0]
    table = fitted.table("per", lambda: numbered(tf.constant(list(fitted["per"]))))
    rows = key.unless_missing(table.lookup(key.tokens()), -1) + 1
    for splits in x.splits:
        rows = tf.repeat(rows, splits[1:] - splits[:-1])
    return tf.gather(tf.constant([of(fitted), *map(of, fitted["per"].values())], dtype), rows)


def host_parameter(fitted: Fitted, of: Callable[[Any], Any]) -> np.ndarray:
    """The same for `decode`, which puts the rows' keys into `fitted`."""
    if not fitted.get("per"):
        return np.asarray(of(fitted))
    if "keys" not in fitted:
        raise JobError("This feature is fitted per key. Pass each row's key as `keys=`.")
    keys = np.asarray(fitted["keys"], object)
    return np.array([of(fitted["per"].get(key, fitted)) for key in keys.ravel()]).reshape(
        keys.shape
    )
