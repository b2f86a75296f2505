"""Ops that clean strings, make lists of tokens, and pad lists."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from ...columns.text_forms import NO_BREAK_SPACES
from ...schemas.errors import InvalidSetting, quoted
from ...schemas.lazy import Tensor, tf
from ...schemas.op import Extent, Op, WrongInput
from ...schemas.options import option
from ...schemas.value_type import ValueType
from ..fitted import Fitted
from ..values import Values
from .common import DecodedAsIs, needs

_FOR_NUL = "\ufdd0\ufdd1"
"""TensorFlow's `lower` drops all from a NUL on. Unicode keeps these codes for such a stand-in."""


@dataclass(frozen=True)
class _StringOp(DecodedAsIs):
    works_by_item = True

    def change(self, strings: Tensor) -> Tensor:
        raise NotImplementedError

    def result(self, given: ValueType) -> ValueType:
        needs.string(given)
        return given

    def apply(self, x: Values, fitted: Fitted) -> Values:
        return x.with_flat(x.unless_missing(self.change(x.flat), ""), missing=x.missing)


@dataclass(frozen=True)
class Lower(_StringOp):
    """Lower case, in every script."""

    name = "lower"
    works_by_word = True

    def change(self, strings: Tensor) -> Tensor:
        escaped = tf.strings.regex_replace(strings, r"\x00", _FOR_NUL)
        return tf.strings.regex_replace(tf.strings.lower(escaped, "utf-8"), _FOR_NUL, "\0")


@dataclass(frozen=True)
class Strip(_StringOp):
    """Drops white space, Unicode's included, from both ends."""

    name = "strip"

    def change(self, strings: Tensor) -> Tensor:
        return tf.strings.regex_replace(strings, r"^[\s\v\x{85}\pZ]+|[\s\v\x{85}\pZ]+$", "")


@dataclass(frozen=True)
class Replace(_StringOp):
    """Replaces every match of an RE2 pattern."""

    name = "replace"
    pattern: str
    with_: str = option("", r"The replacement; \1 is the first group.")

    def __post_init__(self) -> None:
        try:  # Arrow has the same RE2 as TensorFlow
            pc.replace_substring_regex(pa.array([""]), self.pattern, self.with_)
        except pa.ArrowInvalid as error:
            cause = re.sub(r"^Invalid [a-z ]+: ", "", str(error))
            raise InvalidSetting(
                f"{quoted(self.pattern)} with {quoted(self.with_)} is not valid RE2: {cause}. "
                r"Put a \ before a special character that is meant as text."
            ) from None

    def change(self, strings: Tensor) -> Tensor:
        return tf.strings.regex_replace(strings, self.pattern, self.with_)


def _list_type(given: ValueType) -> ValueType:
    needs.string(given)
    needs.single(given)
    return ValueType("string", depth=1)


def _pieces(strings: Tensor, separator: str) -> Values:
    """An empty separator splits at runs of white space."""
    indices, pieces, shape = tf.raw_ops.StringSplitV2(input=strings, sep=separator)
    splits = tf.searchsorted(indices[:, 0], tf.range(shape[0] + 1), out_type=tf.int64)
    return Values(pieces, splits=(splits,))


@dataclass(frozen=True)
class Split(DecodedAsIs):
    """Cuts at each separator, and drops empty pieces. A space in it matches a no-break one too."""

    name = "split"
    shorthand = "separator"
    missing_becomes = "value"
    separator: str

    def __post_init__(self) -> None:
        if not self.separator:
            raise InvalidSetting('the separator is empty. Give one, as in split: "|".')

    def result(self, given: ValueType) -> ValueType:
        return _list_type(given)

    def apply(self, x: Values, fitted: Fitted) -> Values:
        text = x.flat
        if " " in self.separator:
            rewrite = self.separator.replace("\\", "\\\\")
            text = tf.strings.regex_replace(text, self._other_separators(), rewrite)
        pieces = _pieces(text, self.separator)
        return pieces.keeping(tf.not_equal(pieces.flat, ""))

    def _other_separators(self) -> str:
        """A pattern for it with a no-break space. Matching the plain one too would be slow."""
        parts = [re.escape(part) for part in self.separator.split(" ")]
        either = f"[ {NO_BREAK_SPACES}]"
        return "|".join(
            f"{' '.join(parts[:n])}[{NO_BREAK_SPACES}]{either.join(parts[n:])}"
            for n in range(1, len(parts))
        )


@dataclass(frozen=True)
class Tokenize(DecodedAsIs):
    """The words: runs of letters, marks, digits and _, in any script."""

    name = "tokenize"
    works_by_word = True
    missing_becomes = "value"

    def result(self, given: ValueType) -> ValueType:
        return _list_type(given)

    def apply(self, x: Values, fitted: Fitted) -> Values:
        # Spaces are left alone: a match costs more than the scan between matches.
        return _pieces(tf.strings.regex_replace(x.flat, r"[^\pL\pM\pN_ ]+", " "), "")


@dataclass(frozen=True)
class Ngrams(DecodedAsIs):
    """Runs of tokens, joined by a space, for each length from the first given to the last."""

    name = "ngrams"
    shorthand = "lengths"
    lengths: tuple[Annotated[int, Field(ge=1, le=100)], ...] = option(doc="[shortest, longest]")

    def __post_init__(self) -> None:
        if len(self.lengths) not in (1, 2) or self.lengths[0] > self.lengths[-1]:
            raise InvalidSetting("give the shortest and the longest, as in ngrams: [1, 2].")

    def result(self, given: ValueType) -> ValueType:
        needs.flat_list(given)
        needs.string(given)
        if given.optional:
            raise WrongInput("items that can't be missing", "Put fill_missing before it.")
        return given

    def apply(self, x: Values, fitted: Fitted) -> Values:
        grams = tf.strings.ngrams(x.ragged(), list(range(self.lengths[0], self.lengths[-1] + 1)))
        return Values(grams.values, splits=(grams.row_splits,))


@dataclass(frozen=True)
class Pad(Op):
    """Cuts or pads each list to one length, with 0 or "". Ids move up by one, to leave 0 free."""

    name = "pad"
    shorthand = "length"
    pads = True
    length: int | None = option(
        None, "Without it, the loader pads each batch to its longest.", minimum=1, maximum=1 << 20
    )
    keep: Literal["first", "last"] | None = option(None, "Which items of a long list stay.")

    def __post_init__(self) -> None:
        if self.keep and self.length is None:
            raise InvalidSetting("without a length, no list is cut. Add one.", "keep")

    def result(self, given: ValueType) -> ValueType:
        if self.length is not None or not given.depth:
            needs.flat_list(given)
        return replace(given, final=True, optional=False)

    @property
    def takes_windows(self) -> bool:  # type: ignore[override]
        return self.length is not None

    def least_extent(self, inputs: Sequence[Extent]) -> Extent:
        return Extent(self.length or 1)

    def apply(self, x: Values, fitted: Fitted) -> Values:
        if x.windows and self.length:
            x = x.at_most(self.length, self.keep).as_lists()
        if x.cardinality is not None and not x.first_id:
            x = replace(x, flat=x.flat + 1, cardinality=x.cardinality + 1)
        flat = x.unless_missing(x.flat, "" if x.flat.dtype == tf.string else 0)
        if self.length is None:
            return x.with_flat(flat, cardinality=x.cardinality, padded=True)
        lists = x.ragged(flat)[:, -self.length :] if self.keep == "last" else x.ragged(flat)
        dense = lists.to_tensor(shape=[None, self.length])
        return Values(dense, cardinality=x.cardinality, padded=True)

    def invert(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        return values - 1 if fitted["moved_ids"] else values
