"""Ops that fill in missing values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ...columns.floats import WHOLE_UP_TO
from ...schemas.errors import InvalidSetting, quoted
from ...schemas.lazy import tf
from ...schemas.op import Extent, Op, WrongInput
from ...schemas.settings import Source, Splits, epoch_seconds
from ...schemas.value_type import ValueType
from ...summaries.moments import Moments
from ...summaries.quantiles import Distribution
from ...summaries.summary import Summary
from ...summaries.tokens import TokenCounts
from ..fitted import Fitted
from ..values import Values
from .common import DecodedAsIs, needs


def _filled(x: Values, fill: Any) -> Any:
    if x.flat.dtype == tf.string:  # strip and replace can leave an empty string
        x = replace(x, missing=tf.equal(x.flat, "")) if x.missing is not None else x
    return x.unless_missing(x.flat, fill)


@dataclass(frozen=True)
class FillMissing(DecodedAsIs):
    """Puts a fixed value where one is missing."""

    name = "fill_missing"
    works_by_item = True
    shorthand = "value"
    missing_becomes = "fill"
    value: str | int | float | bool

    def result(self, given: ValueType) -> ValueType:
        if given.base == "image":
            raise WrongInput("a value that can be missing", "Remove it.")
        if given.is_text:
            return given.with_base(given.base)
        if isinstance(self.value, str) and given.base != "timestamp":
            raise InvalidSetting(
                f"{quoted(self.value)} can't fill {given.with_article()}. Give a number."
            )
        fill = self._number()
        if given.base == "float" or fill != int(fill) or abs(fill) >= 2**63:
            return given.with_base("float")
        base = "int" if given.base == "bool" and fill not in (0, 1) else given.base
        return given.with_base(base, ids=given.ids and fill >= 0)

    def for_job(self, given: ValueType, source: Source, splits: Splits) -> Op:
        if given.base == "timestamp" and source.timezone and isinstance(self.value, str):
            return replace(self, value=epoch_seconds(self.value, source.timezone))
        return self

    def least_extent(self, inputs: Sequence[Extent]) -> Extent:
        fill = 0 if isinstance(self.value, str) else int(self.value)
        return Extent(ids=max(inputs[0].ids, fill + 1))

    def apply(self, x: Values, fitted: Fitted) -> Values:
        if x.flat.dtype == tf.string:
            text = str(self.value).lower() if isinstance(self.value, bool) else str(self.value)
            return x.with_flat(_filled(x, text))
        fill = self._number()
        if x.flat.dtype == tf.float64 or fill != int(fill) or abs(fill) >= 2**63:
            # As a float32 column would hold it, so that a filled 0.1 equals a given 0.1.
            fill = float(np.float32(fill) if x.rounded and abs(fill) < WHOLE_UP_TO else fill)
            return x.with_flat(x.unless_missing(x.floats(), fill))
        ids = max(x.cardinality, int(fill) + 1) if x.cardinality and fill >= 0 else None
        return x.with_flat(_filled(x, int(fill)), cardinality=ids, first_id=x.first_id)

    def _number(self) -> float:
        return epoch_seconds(self.value) if isinstance(self.value, str) else self.value


@dataclass(frozen=True)
class Impute(DecodedAsIs):
    """Puts train's mean, median or most frequent value where one is missing."""

    name = "impute"
    works_by_item = True
    shorthand = "strategy"
    missing_becomes = "fill"
    strategy: Literal["mean", "median", "most_frequent"]

    def result(self, given: ValueType) -> ValueType:
        if self.strategy != "most_frequent":
            needs.number(given)
            return given.with_base("float")
        if not given.is_number:
            needs.string(given)
        return given.with_base(given.base, ids=given.ids)

    def summary(self) -> Summary:
        if self.strategy == "most_frequent":
            return TokenCounts(top_k=1)
        return Moments() if self.strategy == "mean" else Distribution()

    def fit(self, summary: Any) -> dict[str, Any]:
        if self.strategy == "mean":
            return {"value": summary.mean}
        if self.strategy == "median":
            return {"value": summary.median() if summary.count else 0}
        top = summary.most_frequent()[0].tokens.tolist()
        return {"value": summary.token_type(top[0].decode(errors="replace")) if top else None}

    def least_extent(self, inputs: Sequence[Extent]) -> Extent:
        return inputs[0]

    def can_stack(self, fitted: Fitted) -> bool:
        return True

    def apply(self, x: Values, fitted: Fitted) -> Values:
        fills = [own["value"] for own in fitted.members]
        if self.strategy != "most_frequent":
            fill = fitted.by_column(list(map(float, fills)), tf.float64)
            return x.with_flat(x.unless_missing(x.floats(), fill))
        blank = "" if x.flat.dtype == tf.string else 0
        fill = fitted.by_column([blank if own is None else own for own in fills], x.flat.dtype)
        return x.with_flat(_filled(x, fill), cardinality=x.cardinality, first_id=x.first_id)
