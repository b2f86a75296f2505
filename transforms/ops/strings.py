"""Ops from a string to a string."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.errors import InvalidSetting, quoted
from ...schemas.op import Op
from ...schemas.options import option
from ...schemas.value_type import ValueType
from ..fitted import Fitted
from ..lazy import Tensor, tf
from ..values import Values
from .common import needs


@dataclass(frozen=True)
class _StringOp(Op):
    def change(self, strings: Tensor) -> Tensor:
        raise NotImplementedError

    def result(self, given: ValueType) -> ValueType:
        needs.string(given)
        return given

    def apply(self, x: Values, fitted: Fitted) -> Values:
        return x.with_flat(x.unless_missing(self.change(x.flat), ""), missing=x.missing)

    def invert(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        return values


@dataclass(frozen=True)
class Lower(_StringOp):
    """Lower case, in every script."""

    name = "lower"
    works_by_word = True

    def change(self, strings: Tensor) -> Tensor:
        return tf.strings.lower(strings, encoding="utf-8")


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
