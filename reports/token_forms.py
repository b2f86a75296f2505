"""Finds tokens that look alike, and differ only in how Unicode spells their accents."""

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
        if len(twice := _spelled_twice(read_tokens(output / ASSETS / file))):
            yield (
                f"Feature {quoted(name)} has {counted(len(twice), 'token')} in two Unicode forms, "
                f"such as {quoted(twice[0].as_py())}, and each form has an id of its own. "
                "Normalize the text to NFC, in the data and in requests."
            )


def _spelled_twice(tokens: pa.Array) -> pa.Array:
    tokens = tokens.filter(pc.invert(pc.string_is_ascii(tokens.view(pa.large_string()))))
    text = as_written(tokens, ValueType("string")).drop_null()
    counts = pc.value_counts(pc.utf8_normalize(text, "NFD"))
    return counts.field(0).filter(pc.greater(counts.field(1), 1))
