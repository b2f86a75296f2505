"""A value's mean target. A row of train gets it from the other folds, so never sees its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ....schemas.errors import InvalidSetting, quoted
from ....schemas.lazy import Tensor, tf
from ....schemas.op import Extent, Op
from ....schemas.options import option
from ....schemas.value_type import ValueType
from ....summaries.by_key import TargetByKey
from ....summaries.summary import Summary
from ...fitted import Fitted
from ...values import Values
from ..common import needs
from ..common.key_table import (
    KeyTableOp,
    check_size,
    column_of,
    gathered,
    key_rows,
    read_table,
    table_assets,
    with_row_0,
)


@dataclass(frozen=True)
class TargetEncode(KeyTableOp):
    """(sum + smooth * prior) / (n + smooth) of the target. Missing is a value of its own."""

    name = "target_encode"
    shorthand = "target"
    missing_becomes = "value"
    replaces_values = True
    observes_missing = True
    target: str | None = option(None, "A feature or a column; by default the label.")
    smooth: float = option(20.0, "How many rows the prior counts as.", minimum=0)
    folds: int = option(5, "Into how many parts train is divided.", minimum=2, maximum=100)

    def result(self, given: ValueType) -> ValueType:
        needs.single(given, "For a list, use count, or vocabulary.")
        needs.token(given)
        return ValueType("float")

    def with_target(self, labels: Sequence[str], type_of: Callable[[str], ValueType]) -> Op:
        if self.target is None and len(labels) != 1:
            problem = "there are several labels" if labels else "the job has no label"
            raise InvalidSetting(f"{problem}. Name a target, as in target_encode: {{target: y}}.")
        target = labels[0] if self.target is None else self.target
        if (kind := type_of(target)).depth or not kind.is_number:
            raise InvalidSetting(
                f"its target {quoted(target)} is {kind.with_article()}. Name a number, or a "
                "feature that has a vocabulary's ids, or multi_hot after them for a list."
            )
        return replace(self, target=target)

    def summary(self) -> Summary:
        return TargetByKey(self.folds)

    def fit(self, summary: TargetByKey) -> dict[str, Any]:
        """For each key and fold, the table has the count of rows, and then the sums."""
        keys, entries = summary.result()
        width = summary.classes or entries["sum"].shape[1]
        check_size(self, len(keys), self.folds * (1 + width), "Use fewer folds or classes")
        sums, places = (
            np.zeros((len(keys), self.folds, 1 + width)),
            (entries["key"], entries["fold"]),
        )
        np.add.at(sums[:, :, 0], places, entries["count"])
        if summary.classes:
            sums[*places, 1 + entries["class"]] = entries["count"]
        else:
            sums[*places, 1:] = entries["sum"]
        rows, *totals = sums.sum((0, 1)).tolist()
        prior = [total / max(rows, 1) for total in totals]
        by_fold = pa.FixedSizeListArray.from_arrays(sums.ravel(), self.folds * (1 + width))
        shown = {"prior": prior[0] if width == 1 else prior}
        return shown | table_assets(keys, {"by_fold": by_fold})

    def least_extent(self, inputs: Sequence[Extent]) -> Extent:
        target = inputs[-1]
        return Extent(target.ids if target.ids > 2 else target.width)

    def apply(self, x: Values, fitted: Fitted) -> Values:
        rows, width = key_rows(x, fitted), np.size(fitted["prior"])

        def by_fold() -> np.ndarray:
            numbers = column_of(read_table(fitted), "by_fold").flatten().to_numpy()
            return numbers.reshape(-1, self.folds, 1 + width)

        totals = tf.constant(fitted.once("totals", lambda: by_fold().sum(0)))
        if x.other_inputs:
            is_counted = self._other_folds(x.other_inputs[0].flat)[:, :, None]
            own = gathered(fitted, "by_fold", lambda: with_row_0(0, by_fold()), rows)
            own, everyone = (tf.reduce_sum(sums * is_counted, 1) for sums in (own, totals))
        else:
            own = gathered(fitted, "all_folds", lambda: with_row_0(0, by_fold().sum(1)), rows)
            everyone = tf.reduce_sum(totals, 0, keepdims=True)
        prior = tf.math.divide_no_nan(everyone[:, 1:], everyone[:, :1])
        count, smooth = own[:, :1], tf.constant(self.smooth, tf.float64)
        encoded = tf.where(count > 0, (own[:, 1:] + smooth * prior) / (count + smooth), prior)
        encoded = tf.ensure_shape(encoded, [None, width])
        return Values(encoded if width > 1 else encoded[:, 0])

    def _other_folds(self, hashes: Tensor) -> Tensor:
        """For each row, 0 at its fold and 1 elsewhere. A row with the hash -1 is in no fold."""
        folds = tf.where(hashes < 0, hashes, hashes % self.folds)
        return 1 - tf.one_hot(folds, self.folds, dtype=tf.float64)
