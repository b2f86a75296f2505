"""Categories that have an order."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ....columns.text_forms import plain_forms
from ....schemas.errors import InvalidSetting, JobError, counted, quoted
from ....schemas.op import Extent, Op
from ....schemas.options import option
from ....schemas.settings import Source, Splits
from ....schemas.value_type import ValueType
from ....storage.location import Location
from ...fitted import Fitted
from ...values import Values
from ..common import needs
from ..common.token_files import read_tokens, token_asset
from ..common.token_ids import form_assets, token_ids
from ..vocabulary import tokens_at


@dataclass(frozen=True)
class Ordinal(Op):
    """A value's position among the levels, from 0. Any other value is missing."""

    name = "ordinal"
    works_by_item = True
    shorthand = "levels"
    makes_ids = "tokens"
    replaces_values = True
    gap_fix = (
        "Its value is not among the levels of ordinal. List it there, or put fill_missing or "
        "impute after ordinal."
    )
    levels: tuple[str, ...] = option(doc="From the lowest to the highest.")

    def __post_init__(self) -> None:
        if not (self.levels and all(self.levels)):
            raise InvalidSetting("list the levels in order, as in ordinal: [poor, fair, good].")
        level, count = Counter(plain_forms(self._tokens).tolist()).most_common(1)[0]
        if count > 1:
            raise InvalidSetting(f"the level {quoted(level.decode())} is there twice. Remove one.")

    @property
    def _tokens(self) -> pa.Array:
        return pa.array(self.levels, pa.large_binary())

    def result(self, given: ValueType) -> ValueType:
        needs.token(given)
        for level in self.levels if given.is_integer else ():
            if not re.fullmatch(r"0|-?[1-9]\d*", level):
                problem = f"{quoted(level)} can't be a level of {given.with_article()}"
                raise InvalidSetting(f"{problem}. List plain ints, or declare it as string.")
        return given.with_base("int", optional=given.optional, ids=True)

    def for_job(self, given: ValueType, source: Source, splits: Splits) -> Op:
        return _OfInts(self.levels) if given.is_integer else self

    def known_values(self, earlier: Fitted | None, locate: Callable[[str], Location]) -> Any:
        kept = None if earlier is None else read_tokens(earlier.asset("file"))
        if kept is not None and not self._tokens[: len(kept)].equals(kept):
            raise JobError(
                "ordinal doesn't start with the levels of the output to extend, so their ids would "
                "change. Only add levels at its end, or rename the feature."
            )
        return self._tokens

    def fit_with(self, summary: None, known: pa.Array) -> dict[str, Any]:
        fitted = {"size": len(known), "file": token_asset(known), "oov_buckets": 0}
        return fitted | {"ints": isinstance(self, _OfInts)} | form_assets(known, known)

    def describe(self, fitted: Mapping[str, Any]) -> str:
        return counted(len(self.levels), "level")

    def any_value_fills_gaps(self) -> bool:
        return True

    def least_extent(self, inputs: Sequence[Extent]) -> Extent:
        return Extent(ids=len(self.levels))

    def apply(self, x: Values, fitted: Fitted) -> Values:
        ids = x.unless_missing(token_ids(x, fitted)[0], -1)
        return x.with_flat(ids, missing=ids < 0, cardinality=len(self.levels))

    def invert(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        return tokens_at(values, fitted)


@dataclass(frozen=True)
class _OfInts(Ordinal):
    """Its levels decode to ints."""
