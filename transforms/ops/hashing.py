"""Ops that hash values into ids, and need no fitting."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...schemas.lazy import tf
from ...schemas.op import Extent, Op
from ...schemas.options import option
from ...schemas.value_type import ValueType
from ..fitted import Fitted
from ..values import Values
from .common import needs


@dataclass(frozen=True)
class _Hashing(Op):
    shorthand = "buckets"
    makes_ids = "codes"
    missing_becomes = "value"
    hashes = True
    buckets: int = option(doc="How many ids.", minimum=1)

    def result(self, given: ValueType) -> ValueType:
        needs.token(given)
        return given.with_base("int", ids=True)

    def least_extent(self, inputs: Sequence[Extent]) -> Extent:
        return Extent(ids=self.buckets)


@dataclass(frozen=True)
class Hash(_Hashing):
    """Ids by FarmHash's fingerprint, as tft.hash_strings. A missing value hashes as ""."""

    name = "hash"
    works_by_item = True

    def apply(self, x: Values, fitted: Fitted) -> Values:
        ids = tf.strings.to_hash_bucket_fast(x.unless_missing(x.tokens(), ""), self.buckets)
        return x.with_flat(ids, cardinality=self.buckets)


@dataclass(frozen=True)
class Cross(_Hashing):
    """Ids for the combination of several columns. A missing value in any of them hashes as ""."""

    name = "cross"
    joins_columns = True

    def result(self, given: ValueType) -> ValueType:
        needs.single(given)
        return super().result(given)

    def apply(self, x: Values, fitted: Fitted) -> Values:
        parts = []
        for column in (x, *x.other_inputs):
            tokens = column.tokens()  # with its length, so that ("a:", "b") is not ("a", ":b")
            parts += [tf.strings.as_string(tf.strings.length(tokens)), tokens]
        joined = tf.strings.join(parts, ":")
        for column in (x, *x.other_inputs):
            joined = column.unless_missing(joined, "")
        ids = tf.strings.to_hash_bucket_fast(joined, self.buckets)
        return x.with_flat(ids, cardinality=self.buckets)
