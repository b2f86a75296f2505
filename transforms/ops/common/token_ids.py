"""From any form of a token to its id.

TensorFlow can't normalize Unicode, so a fit lists its tokens' forms. Any space could be a no-break
one, which makes too many forms to list, so the graph replaces those and looks again.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....columns import wire
from ....columns.arrays import binary_parts, to_bool_array
from ....columns.tensors import to_tensor
from ....columns.text_forms import (
    HAS_NO_BREAK_SPACE,
    NO_BREAK_SPACES,
    ZERO_WIDTH_SPACE,
    exact_positions,
    is_ascii,
    normalized,
    token_positions,
    with_plain_spaces,
)
from ....schemas.lazy import Tensor, tf
from ...fitted import Fitted, array_asset
from ...stacks.fitted import StackedFitted
from ...values import Values
from .token_files import read_tokens, token_asset, token_table

FORM_VALUES = ("forms", "form_ids")
"""The fitted values that list the forms. A fit whose tokens have no other form lacks them."""


class Forms(NamedTuple):
    texts: pa.Array
    ids: np.ndarray

    @classmethod
    def of_fit(cls, fitted: Fitted) -> Self:
        texts = read_tokens(fitted.asset(_listing(fitted)))
        return cls(texts, fitted.array("form_ids") if "forms" in fitted else np.arange(len(texts)))

    def ids_of(self, texts: pa.Array) -> np.ndarray:
        return np.append(self.ids, -1)[exact_positions(texts, self.texts)]


def _listing(fitted: Fitted) -> str:
    return "forms" if "forms" in fitted else "file"


def form_assets(tokens: pa.Array, mixed: pa.Array, kept: Forms | None = None) -> dict[str, Any]:
    """Lists the tokens in NFC and NFD, and the `mixed` forms of them that train has.

    Forms of one token all get its first id, except that those in `kept` stay as they are.
    """
    if all(map(is_ascii, [tokens, mixed, kept.texts if kept else mixed])):
        return {}
    texts = pa.concat_arrays([tokens, mixed.sort()])
    ids = token_positions(texts, tokens)
    parts = [Forms(texts.filter(ids >= 0), ids[ids >= 0])]
    for trim in (True, False):
        parts.append(_changed(parts[0], with_plain_spaces(parts[0].texts, trim=trim)))
    parts += [
        _changed(part, normalized(part.texts, form)) for part in parts for form in ("NFC", "NFD")
    ]
    parts = [kept, *parts] if kept else parts
    encoded = pa.concat_arrays([part.texts for part in parts]).dictionary_encode()
    firsts = np.unique(encoded.indices.to_numpy(), return_index=True)[1]
    forms = Forms(encoded.dictionary, np.concatenate([part.ids for part in parts])[firsts])
    if forms.texts.equals(tokens) and np.array_equal(forms.ids, np.arange(len(tokens))):
        return {}
    return {"forms": token_asset(forms.texts), "form_ids": array_asset(forms.ids)}


def _changed(forms: Forms, texts: pa.Array) -> Forms:
    """Less an empty one, which a file of lines can't hold."""
    differs = to_bool_array(pc.not_equal(texts, forms.texts)) & (
        np.diff(binary_parts(texts)[0]) > 0
    )
    return Forms(texts.filter(differs), forms.ids[differs])


def exact_ids(texts: Tensor, fitted: Fitted) -> Tensor:
    """The id of each listed form, or -1."""
    if isinstance(fitted, StackedFitted):
        return fitted.looked_up(texts, functools.partial(_joined_forms, fitted.members))
    if not fitted["size"]:
        return tf.fill(tf.shape(texts), tf.constant(-1, tf.int64))
    if "forms" not in fitted:
        return token_table(fitted, "file", fitted["size"]).lookup(texts)
    ids = fitted.array("form_ids")
    lines = token_table(fitted, "forms", len(ids)).lookup(texts)
    found = tf.gather(fitted.variable("form_ids", lambda: np.append(-1, ids)), lines + 1)
    return tf.ensure_shape(found, texts.shape)


def _joined_forms(members: Sequence[Fitted], prefixes: list[bytes]) -> tuple[Tensor, np.ndarray]:
    forms = list(map(Forms.of_fit, members))
    pairs = zip(prefixes, forms, strict=True)
    keys = [wire.joined([prefix, own.texts], len(own.texts)) for prefix, own in pairs]
    return to_tensor(pa.concat_arrays(keys)), np.concatenate([own.ids for own in forms])


def token_ids(x: Values, fitted: Fitted) -> tuple[Tensor, Tensor]:
    """Each value's id, or -1; and the values as tokens, the unknown ones with plain spaces."""
    tokens = x.tokens()
    ids = exact_ids(tokens, fitted)
    if x.flat.dtype != tf.string or x.is_bytes:
        return ids, tokens
    # A pattern costs as much as a lookup, so each is tried on as few tokens as can be.
    unknown = tf.where(ids < 0)
    has_any = tf.strings.regex_full_match(tf.gather_nd(tokens, unknown), HAS_NO_BREAK_SPACE)
    at = tf.gather_nd(unknown, tf.where(has_any))
    spaced = tf.strings.regex_replace(tf.gather_nd(tokens, at), ZERO_WIDTH_SPACE, "")
    spaced = tf.strings.regex_replace(spaced, f"[{NO_BREAK_SPACES}]", " ")
    trimmed = tf.strings.regex_replace(spaced, "^ +| +$", "")
    found = exact_ids(trimmed, theirs := fitted.at(at))
    if fitted.once("has spaces at ends", lambda: any(map(_has_spaces_at_ends, fitted.members))):
        untrimmed = exact_ids(spaced, theirs)
        found = tf.where(untrimmed < 0, found, untrimmed)
    update = tf.tensor_scatter_nd_update
    return update(ids, at, found), update(tokens, at, trimmed)


def _has_spaces_at_ends(fitted: Fitted) -> bool:
    texts = read_tokens(fitted.asset(_listing(fitted)))
    return bool(pc.any(pc.or_(pc.starts_with(texts, " "), pc.ends_with(texts, " "))).as_py())


def host_ids(texts: pa.Array, fitted: Fitted) -> np.ndarray:
    """The ids of `token_ids`, without TensorFlow."""
    forms = Forms.of_fit(fitted)
    ids = forms.ids_of(texts)
    for trim in (False, True):
        if (plain := with_plain_spaces(texts, trim=trim)) is not texts:
            ids = np.where(ids < 0, forms.ids_of(plain), ids)
    return ids
