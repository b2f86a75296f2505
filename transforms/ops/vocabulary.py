"""Tokens to ids."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...columns.arrays import as_text
from ...schemas.errors import InvalidSetting, JobError
from ...schemas.op import Op
from ...schemas.options import option
from ...schemas.value_type import ValueType
from ...summaries.summary import Summary
from ...summaries.tokens import TokenCounts
from ..fitted import Fitted
from ..lazy import tf
from ..values import Values
from .common import needs


@dataclass(frozen=True)
class Vocabulary(Op):
    """Ids by count and then by bytes, both descending. Unseen tokens hash into the ids after."""

    name = "vocabulary"
    shorthand = "top_k"
    top_k: int | None = option(None, "Keep this many of the most frequent.", minimum=1)
    min_count: int | None = option(None, "Keep tokens seen at least this often.", minimum=1)
    oov_buckets: int | None = option(None, "Ids for unseen tokens; 1 by default.", minimum=0)
    file: str | None = option(None, "A token per line, used in place of train's tokens.")
    is_label = False

    def __post_init__(self) -> None:
        if self.file and (self.top_k or self.min_count):
            raise InvalidSetting("a file is used whole. Remove top_k and min_count.", "file")

    def for_label(self) -> Op:
        if self.oov_buckets:
            raise InvalidSetting("a label's vocabulary has no OOV bucket. Remove oov_buckets.")
        return _LabelVocabulary(self.top_k, self.min_count, 0, self.file)

    def result(self, given: ValueType) -> ValueType:
        needs.token(given)
        if self.oov_buckets == 0 and not self.is_label:
            raise InvalidSetting("an unseen token needs an id. Set oov_buckets to 1 or more.")
        return given.with_base("int", ids=True)

    def summary(self) -> Summary:
        return TokenCounts()

    def fit(self, summary: TokenCounts) -> dict[str, Any]:
        """The pipeline turns `tokens` into a file, and adds its `file` and `size`."""
        kept, distinct = summary.most_frequent(self.top_k, self.min_count or 1)
        cutoff = kept.counts[-1] if len(kept) == self.top_k else self.min_count or 1
        barely_kept = 0 if self.file else int(kept.counts[kept.counts <= cutoff].sum())
        return {
            "tokens": kept.tokens,
            "oov_buckets": 1 if self.oov_buckets is None else self.oov_buckets,
            "ints": summary.token_type is int,
            "distinct": distinct,
            # Leave-one-out: how much more often than train a fresh sample is out of vocabulary.
            "expected_oov_rise": barely_kept / max(summary.total, 1),
        }

    def apply(self, x: Values, fitted: Fitted) -> Values:
        size, buckets, tokens = fitted["size"], fitted["oov_buckets"], x.tokens()
        if size:
            ids = fitted.vocabulary_table().lookup(tokens)
        else:
            ids = tf.fill(tf.shape(tokens), tf.constant(-1, tf.int64))
        if buckets:
            oov = tf.constant(size, tf.int64)
            if buckets > 1:
                oov += tf.strings.to_hash_bucket_fast(tokens, buckets)
            ids = tf.where(ids < 0, oov, ids)
        return x.with_flat(
            x.unless_missing(ids, size if buckets else -1), cardinality=size + buckets
        )

    def invert(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        """An OOV id gives None."""
        if values.size and values.dtype.kind not in "iub":
            raise JobError(
                "A vocabulary decodes ids, but these are not ints. Take the argmax first."
            )
        ids = values.astype(np.int64)
        table = np.array([*tokens_of(fitted), None], object)
        return table[np.where((ids >= 0) & (ids < fitted["size"]), ids, -1)]


@dataclass(frozen=True)
class _LabelVocabulary(Vocabulary):
    """Gives -1 for an unseen label, and the pipeline rejects that row."""

    is_label = True


def tokens_of(fitted: Fitted) -> list[Any]:
    """The tokens in the order of their ids, as ints or text."""
    texts = [as_text(token) for token in fitted.tokens().tolist()]
    return [int(t) if fitted["ints"] and t.removeprefix("-").isdecimal() else t for t in texts]
