"""Tokens to ids."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns.arrays import as_text
from ...columns.text_forms import is_ascii, token_positions
from ...schemas.errors import InvalidSetting, JobError, brief, quoted
from ...schemas.lazy import tf
from ...schemas.op import Extent, Op
from ...schemas.options import option
from ...schemas.value_type import ValueType
from ...storage.location import Location
from ...summaries.summary import Summary
from ...summaries.tokens import TokenCounts
from ..fitted import Fitted
from ..values import Values
from .common import needs
from .common.token_files import read_tokens, token_asset, tokens_of
from .common.token_ids import Forms, form_assets, token_ids

PREVIEW_TOKENS = 10
_MOST_STACKED_BYTES = 128 << 10
"""A stack's tokens are constants of the graph, which can't hold more than 2 GB."""


def first_tokens(tokens: Iterable[object]) -> list[str]:
    return [str(token)[:100] for token in itertools.islice(tokens, PREVIEW_TOKENS)]


def tokens_at(values: np.ndarray, fitted: Fitted) -> np.ndarray:
    """An id of no token gives None."""
    if values.size and values.dtype.kind not in "iub":
        raise JobError("A vocabulary decodes ids, but these are not ints. Take the argmax first.")
    ids = values.astype(np.int64) - fitted.get("first_id", 0)
    table = np.array([*tokens_of(fitted), None], object)
    return table[np.where((ids >= 0) & (ids < fitted["size"]), ids, -1)]


class _Known(NamedTuple):
    tokens: pa.Array
    """Those that have their ids already."""
    forms: Forms | None
    """What the output to extend gave an id."""

    def without(self, tokens: pa.Array, are_bytes: bool) -> pa.Array:
        """The tokens that are no form of a known one."""
        listed = self.forms.texts if self.forms else self.tokens
        tokens = tokens.filter(pc.invert(pc.is_in(tokens, listed)))
        if are_bytes or (is_ascii(tokens) and is_ascii(self.tokens)):
            return tokens
        return tokens.filter(token_positions(tokens, self.tokens) < 0)


@dataclass(frozen=True)
class Vocabulary(Op):
    """Ids by count and then by bytes, both descending. Unseen tokens hash into the ids after."""

    name = "vocabulary"
    works_by_item = True
    shorthand = "top_k"
    makes_ids = "tokens"
    top_k: int | None = option(None, "Keep this many of the most frequent.", minimum=1)
    min_count: int | None = option(None, "Keep tokens seen at least this often.", minimum=1)
    oov_buckets: int | None = option(None, "Ids for unseen tokens; 1 by default.", minimum=0)
    file: str | None = option(None, "A token per line, used in place of train's tokens.")
    shared: str | None = option(None, "A name. Features that give it have one vocabulary.")

    def __post_init__(self) -> None:
        if self.file and (self.top_k or self.min_count):
            raise InvalidSetting("a file is used whole. Remove top_k and min_count.", "file")

    def for_label(self) -> Op:
        if self.oov_buckets:
            raise InvalidSetting("a label's vocabulary has no OOV bucket. Remove oov_buckets.")
        return _LabelVocabulary(self.top_k, self.min_count, 0, self.file, self.shared)

    def result(self, given: ValueType) -> ValueType:
        needs.token(given)
        if self.oov_buckets == 0 and not isinstance(self, _LabelVocabulary):
            raise InvalidSetting("an unseen token needs an id. Set oov_buckets to 1 or more.")
        return given.with_base("int", ids=True)

    def rejects_rows(self) -> bool:
        return self.oov_buckets == 0

    def shared_fit(self) -> str | None:
        return self.shared

    def for_shared_fit(self, sharers: Sequence[Op], is_padded: bool) -> Op:
        """An option may be given in any one of them."""
        options: dict[str, Any] = {}
        for key, value in (item for op in sharers for item in op.to_json().items()):
            if value != 0 and options.setdefault(key, value) != value:  # a label's has no buckets
                raise InvalidSetting(
                    f"the shared vocabulary {quoted(self.shared)} has {key} {brief(options[key])} "
                    f"in one feature and {brief(value)} in another. Give it in only one."
                )
        return _SharedVocabulary(**options, first_id=int(is_padded))

    def summary(self) -> Summary:
        return TokenCounts(self.top_k, self.min_count or 1, joins_forms=True)

    def known_values(self, earlier: Fitted | None, locate: Callable[[str], Location]) -> Any:
        kept = None if earlier is None else read_tokens(earlier.asset("file"))
        forms = None if earlier is None else Forms.of_fit(earlier)
        if not self.file:
            return None if kept is None else _Known(kept, forms)
        file = locate(self.file)
        if file.size() is None:
            raise JobError(
                f"there is no vocabulary file {quoted(self.file)}. Give its path from the job file."
            )
        tokens = read_tokens(file)
        counts = pc.value_counts(tokens)
        if len(counts) < len(tokens):
            twice = as_text(counts.field(0).filter(pc.greater(counts.field(1), 1))[0].as_py())
            raise JobError(f"{file} has the token {quoted(twice)} twice. Remove one.")
        if kept is not None and not tokens[: len(kept)].equals(kept):
            raise JobError(
                f"{file} doesn't start with the tokens of the output to extend, so their ids "
                "would change. Only add lines at its end."
            )
        return _Known(tokens, forms)

    def fit(self, summary: TokenCounts) -> dict[str, Any]:
        return self.fit_with(summary, None)

    def fit_with(self, summary: TokenCounts, known: _Known | None) -> dict[str, Any]:
        kept, distinct = summary.most_frequent()
        tokens = kept.tokens
        if known is not None:
            new = tokens[:0] if self.file else known.without(tokens, summary.has_bytes)
            tokens = pa.concat_arrays([known.tokens, new])
        rise = summary.expected_oov_rise(kept)
        fitted = {
            "size": len(tokens),
            "file": token_asset(tokens),
            "first_tokens": first_tokens(map(as_text, tokens[:PREVIEW_TOKENS].tolist())),
            "oov_buckets": 1 if self.oov_buckets is None else self.oov_buckets,
            "ints": summary.token_type is int,
            "distinct": distinct,
            "expected_oov_rise": 0.0 if self.file else rise,
        }
        if summary.has_bytes:
            return fitted
        return fitted | form_assets(tokens, summary.mixed_forms, known.forms if known else None)

    def least_extent(self, inputs: Sequence[Extent]) -> Extent:
        return Extent(ids=self.oov_buckets or 0)

    def can_stack(self, fitted: Fitted) -> bool:
        return not self.shared and (fitted.asset("file").size() or 0) <= _MOST_STACKED_BYTES

    def apply(self, x: Values, fitted: Fitted) -> Values:
        buckets, first = fitted["oov_buckets"], fitted.get("first_id", 0)
        ends = [first + own["size"] for own in fitted.members]
        ids, tokens = token_ids(x, fitted)
        ids = x.unless_missing(ids, -1)
        unseen = fitted.by_column([-1] if self.rejects_rows() else ends, tf.int64)
        if buckets > 1 and not self.rejects_rows():
            unseen += x.unless_missing(tf.strings.to_hash_bucket_fast(tokens, buckets), 0)
        ids = tf.where(ids < 0, unseen, ids + first if first else ids)
        counts = tuple(end + buckets for end in ends)
        return x.with_flat(ids, cardinality=max(counts), cardinalities=counts, first_id=first)

    def invert(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        return tokens_at(values, fitted)


@dataclass(frozen=True)
class _LabelVocabulary(Vocabulary):
    """Gives -1 for an unseen label, and the pipeline rejects that row."""


@dataclass(frozen=True)
class _SharedVocabulary(Vocabulary):
    """Fits for every feature that names it. If one of them is padded, ids start at 1 in all."""

    first_id: int = 0

    def fit_with(self, summary: TokenCounts, known: _Known | None) -> dict[str, Any]:
        return super().fit_with(summary, known) | {"first_id": self.first_id}


@dataclass(frozen=True)
class FunctionVocabulary(Vocabulary):
    """It never runs, and only marks the ids that a preprocessing_fn took from a vocabulary."""

    name = "tft.vocabulary"
    is_for_chains = False
