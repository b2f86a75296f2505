"""A value's mean target. A row of train gets it from other folds, or from earlier rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ....schemas.errors import DataError, InvalidSetting, quoted
from ....schemas.graph import Step, ops_of
from ....schemas.lazy import Tensor, tf
from ....schemas.op import Extent, Op
from ....schemas.options import option
from ....schemas.settings import Source, Splits
from ....schemas.value_type import ValueType
from ....summaries.by_key import Columns
from ....summaries.summary import Summary
from ....summaries.targets import MOST_PERIODS, TargetByFold, TargetByPeriod, in_periods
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

_MOST_FOLDS = 20
"""With more, a fold is so small that a model can tell a row's label from what its value lacks."""
_TINY = 1e-100
"""Makes the mean of no rows 0, and a key with no rows get the prior even with `smooth: 0`."""
_NUMBERS_FOR_PERIODS = 1 << 24
_FIRST_PERIOD_SHARE = 0.02
_LEAST_ROWS, _LEAST_INFORMED = 20, 0.05
_MOST_SPREAD, _MOST_SPREAD_BY_TIME = 5, 10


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
    folds: int = option(5, "Into how many parts train is divided.", minimum=2, maximum=_MOST_FOLDS)

    def for_job(self, given: ValueType, source: Source, splits: Splits) -> Op:
        return _TargetEncodeByTime(**vars(self)) if splits.time else self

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
        return TargetByFold(self.folds)

    def fit(self, summary: TargetByFold) -> dict[str, Any]:
        """For each key and fold, the table has the count of rows, and then the sums."""
        keys, entries = summary.result()
        width = summary.classes or entries["sum"].shape[1]
        check_size(self, len(keys), self.folds * (1 + width), "Use fewer folds or classes")
        folds, count, fitted = self._divided(entries, len(keys) * (1 + width))
        sums, places = np.zeros((len(keys), count, 1 + width)), (entries["key"], folds)
        np.add.at(sums[:, :, 0], places, entries["count"])
        if summary.classes:
            np.add.at(sums, (*places, 1 + entries["class"]), entries["count"])
        else:
            np.add.at(sums[:, :, 1:], places, entries["sum"])
        rows, *totals = sums.sum((0, 1)).tolist()
        prior = [total / max(rows, 1) for total in totals]
        fitted |= {"prior": prior[0] if width == 1 else prior}
        if rows >= _LEAST_ROWS:
            # If no key recurs in serving either, every row gets the prior, as in train.
            fitted |= {"is_unique": True} if rows == len(keys) else self._resemblance(sums)
        by_fold = pa.FixedSizeListArray.from_arrays(sums.ravel(), count * (1 + width))
        return fitted | table_assets(keys, {"by_fold": by_fold}, summary.mixed_forms)

    def least_extent(self, inputs: Sequence[Extent]) -> Extent:
        target = inputs[-1]
        return Extent(target.ids if target.ids > 2 else target.width)

    def apply(self, x: Values, fitted: Fitted) -> Values:
        rows, width = key_rows(x, fitted), np.size(fitted["prior"])

        def by_fold() -> np.ndarray:
            column = column_of(read_table(fitted), "by_fold")
            shape = len(column), column.type.list_size // (1 + width), 1 + width
            return column.flatten().to_numpy().reshape(shape)

        totals = fitted.once("totals", lambda: by_fold().sum(0))

        def served() -> np.ndarray:
            """An export holds these, and so no key's count or sum."""
            return self._encoded(with_row_0(0, by_fold().sum(1)), totals.sum(0))

        encoded = gathered(fitted, "served", served, rows)
        if x.other_inputs:
            of_keys, of_prior = self._visible(totals[:, 0])
            hashes = x.other_inputs[0].flat
            folds, in_none = self._fold_of(hashes, fitted), hashes[:, None] < 0

            def visible() -> np.ndarray:
                return with_row_0(0, of_keys @ by_fold()).reshape(-1, 1 + width)

            own = gathered(fitted, "visible", visible, rows * len(totals) + folds)
            in_fold = self._encoded(own, tf.gather(of_prior @ totals, folds))
            encoded = tf.ensure_shape(tf.where(in_none, encoded, in_fold), [None, width])
        return Values(encoded if width > 1 else encoded[:, 0])

    def _encoded(self, own: Any, everyone: Any) -> Any:
        """Of tensors or arrays whose last axis has a count, and then the sums."""
        prior, smooth = everyone[..., 1:] / (everyone[..., :1] + _TINY), self.smooth + _TINY
        return (own[..., 1:] + smooth * prior) / (own[..., :1] + smooth)

    def _divided(self, entries: Columns, per_fold: int) -> tuple[np.ndarray, int, dict[str, Any]]:
        """Each entry's fold, how many there are, and what `_fold_of` needs to know."""
        return entries["fold"], self.folds, {}

    def _fold_of(self, hashes: Tensor, fitted: Fitted) -> Tensor:
        return hashes % self.folds

    def _visible(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a row of each fold, the folds that count for its key, and those for its prior."""
        others = 1 - np.eye(len(rows))
        return others, others

    def _is_informed(self, rows: np.ndarray) -> np.ndarray:
        """By key and fold, from their counts of rows."""
        return rows.sum(1, keepdims=True) > rows

    def _resemblance(self, sums: np.ndarray) -> dict[str, float]:
        """The share of rows whose key has others to learn from, and served values' spread."""
        rows, totals = sums[:, :, 0], sums.sum(0)
        of_keys, of_prior = self._visible(totals[:, 0])
        stored = _spread(self._encoded(of_keys @ sums, of_prior @ totals), rows)
        served = _spread(self._encoded(sums.sum(1), totals.sum(0)), rows.sum(1))
        informed = np.average(self._is_informed(rows), weights=rows)
        return {"informed_share": float(informed), "served_spread": served / stored}


def _spread(values: np.ndarray, rows: np.ndarray) -> float:
    """The standard deviation, but no less than rounding gives."""
    values, rows = values.reshape(rows.size, -1), rows.ravel() / rows.sum()
    mean = rows @ values
    return float(np.sqrt((rows @ (values - mean) ** 2).sum()) + 1e-9 * abs(mean).max() + _TINY)


@dataclass(frozen=True)
class _TargetEncodeByTime(TargetEncode):
    """Its folds are the two halves of the first period, and then the later periods.

    A served table is as old as its model. So a row doesn't see its key's latest rows either: those
    within one of `folds` parts of train. The first period has only its other half, for the prior.
    """

    def summary(self) -> Summary:
        return TargetByPeriod()

    def _divided(self, entries: Columns, per_fold: int) -> tuple[np.ndarray, int, dict[str, Any]]:
        most = min(max(_NUMBERS_FOR_PERIODS // max(per_fold, 1), self.folds), MOST_PERIODS)
        starts, periods = np.unique(in_periods(entries, most)["start"], return_inverse=True)
        ends = np.cumsum(np.bincount(periods, entries["count"]))
        joined = int(np.searchsorted(ends, _FIRST_PERIOD_SHARE * entries["count"].sum()))
        folds = np.where(periods > joined, periods - joined + 1, entries["fold"])
        later = starts[joined + 1 :].tolist()
        return folds, 2 + len(later), {"periods": later}

    def _fold_of(self, hashes: Tensor, fitted: Fitted) -> Tensor:
        starts = tf.constant([0, *fitted["periods"]], tf.int64)
        folds = tf.searchsorted(starts, hashes, "right", tf.int64)
        return tf.where(folds > 1, folds, hashes % 2)

    def _visible(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ends, earlier = np.cumsum(rows), np.tri(len(rows), k=-1)
        ends[0] = ends[1]
        old_enough = earlier * (ends <= ends[:, None] - ends[-1] / self.folds)
        earlier[0, 1] = 1
        return old_enough, earlier

    def _is_informed(self, rows: np.ndarray) -> np.ndarray:
        """A key that soon goes out of use is as unknown to the later splits as it is to train."""
        return (rows.sum(1, keepdims=True) > 1) & self._visible(rows.sum(0))[0].any(1)


def check_encodings(features: Mapping[str, Step], fits: Mapping[str, Mapping[str, Any]]) -> None:
    """Raises DataError if a model would be served values unlike those that it is trained on."""
    for name, last in features.items():
        for step, op in ops_of(last):
            if isinstance(op, TargetEncode) and (
                cause := _unlike_serving(op, fits[step.fit_key], is_last=step is last)
            ):
                raise DataError(
                    f"Feature {quoted(name)}: target_encode can't give train's rows what serving "
                    f"gives, as {cause} Otherwise encode a coarser column, or use count or hash."
                )


def _unlike_serving(op: TargetEncode, fitted: Mapping[str, Any], is_last: bool) -> str | None:
    """The cause, and a fix."""
    informed, spread = fitted.get("informed_share", 1), fitted.get("served_spread", 1)
    few, wide = (
        f"only {informed:.0%} of them have",
        f"served values vary {spread:.0f} times as much",
    )
    if isinstance(op, _TargetEncodeByTime):
        if informed < _LEAST_INFORMED:
            return f"{few} both a key that recurs, and earlier rows. Let train span more time."
        if spread > _MOST_SPREAD_BY_TIME and not is_last:
            return f"{wide}: few keys stay in use. Remove the ops after it."
    elif informed < _LEAST_INFORMED:
        return (
            f"{few} a key that another fold has too. If the key is in splits.by, take it out. If "
            "its rows are equal by chance, set splits.duplicates: spread."
        )
    elif spread > _MOST_SPREAD:
        return f"{wide}: few keys recur. Put vocabulary with min_count: 2 before it."
    return None
