"""Finds tokens that look alike, and differ only in how Unicode spells their accents or spaces."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from ..columns.coerce import as_written
from ..schemas.errors import counted, quoted
from ..schemas.manifest import ASSETS, Manifest
from ..schemas.value_type import ValueType
from ..storage.location import Location
from ..transforms.ops.common.token_files import read_tokens
from ..transforms.ops.registry import last_making


def form_warnings(manifest: Manifest, output: Location) -> Iterator[str]:
    files: dict[str, str] = {}
    for name, spec in manifest.features.items():
        if (op := last_making(spec, "tokens")) and isinstance(file := op.fitted.get("file"), str):
            files.setdefault(file, name)
    for file, name in files.items():
        tokens = read_tokens(output / ASSETS / file)
        is_ascii = pc.string_is_ascii(tokens.view(pa.large_string()))
        text = as_written(tokens.filter(pc.invert(is_ascii)), ValueType("string")).drop_null()
        if len(twice := _spelled_twice(text)):
            yield (
                f"Feature {quoted(name)} has {counted(len(twice), 'token')} in two Unicode forms, "
                f"such as {quoted(twice[0].as_py())}, and each form has an id of its own. "
                "Normalize the text to NFC, in the data and in requests."
            )
        if len(twice := _spaced_twice(text, tokens)):
            yield (
                f"Feature {quoted(name)} has {counted(len(twice), 'token')} both with plain and "
                f"with no-break spaces, such as {quoted(twice[0].as_py())}, and each has an id of "
                "its own. Replace the no-break spaces, in the data and in requests."
            )


def _spelled_twice(text: pa.Array) -> pa.Array:
    counts = pc.value_counts(pc.utf8_normalize(text, "NFD"))
    return counts.field(0).filter(pc.greater(counts.field(1), 1))


def _spaced_twice(text: pa.Array, tokens: pa.Array) -> pa.Array:
    plain = pc.replace_substring_regex(text, "[\u00a0\u2007\u202f]", " ")
    changed = plain.filter(pc.not_equal(plain, text)).cast(tokens.type)
    return tokens.filter(pc.is_in(tokens, changed)).cast(pa.large_string())
