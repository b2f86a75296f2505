"""Reads a manifest of any format as one of today's."""

import json
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..errors import OutputError, quoted
from ..spelling import Spelling
from . import FORMAT_VERSION, GRAPH, ColumnSpec, Manifest, file_groups

_HASHES = ("hash", "cross")
_READ_IN_PYTHON = {"avro", "csv", "jsonl", "memory", "text"}


def parse_manifest(text: bytes, place: str) -> Manifest:
    try:
        data = json.loads(text)
        if data["format_version"] > FORMAT_VERSION:
            raise OutputError(
                f"{place}: written in format {data['format_version']}, and this skewless reads "
                f"up to {FORMAT_VERSION}. Upgrade skewless."
            )
        manifest = TypeAdapter(Manifest).validate_python(data)
        for path in (manifest.root, *manifest.paths):
            if path.startswith("/") or ".." in path.split("/"):
                raise ValueError(f"the path {quoted(path)} leaves the output")
        groups = manifest.file_groups or file_groups(manifest.detected)  # format 1 has no groups
        named = {name: manifest.detected[g.names[0]] for g in groups for name in g.names}
        manifest = replace(manifest, detected=manifest.detected | named, file_groups=groups)
        manifest = manifest if manifest.fit_id else _from_format_1(manifest)
        return manifest if manifest.format_version >= 3 else _from_format_2(manifest)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (ValueError, LookupError, TypeError) as error:
        cause = str(error)
    raise OutputError(f"{place}: damaged, or not a skewless manifest ({cause}). Run the job again.")


def migrated_columns(
    columns: dict[str, ColumnSpec], source_formats: Collection[str], version: int
) -> dict[str, ColumnSpec]:
    """Before format 3, a typed value's text depended on its source, and the tokens are those."""
    if version >= 3:
        return columns
    through_arrow = source_formats and _READ_IN_PYTHON.isdisjoint(source_formats)
    verbatim: Any = ("times",) if through_arrow else ("numbers", "times")
    return columns | {
        name: replace(column, spelling=replace(column.spelling, verbatim=verbatim))
        for name, column in columns.items()
        if column.kind.is_text
    }


def _from_format_2(manifest: Manifest) -> Manifest:
    job = {} if manifest.applied else manifest.job
    shuffled = bool((job.get("output") or {}).get("shuffle"))
    by_hash = bool((job.get("splits") or {}).get("fractions"))
    splits = {
        name: replace(s, shuffled=shuffled, interleaved=by_hash and s.rows < manifest.rows.written)
        for name, s in manifest.splits.items()
    }
    columns = migrated_columns(manifest.columns, manifest.formats, manifest.format_version)
    # A manifest doesn't tell which of a feature's columns went through its hash.
    plain = (n for n, spec in manifest.features.items() if not any(map(spec.last, _HASHES)))
    hashed = manifest.columns_of(manifest.features) - manifest.columns_of(plain)
    tokens = (n for n, kind in manifest.schema.items() if kind.is_text or kind.base == "int")
    hashed_tokens = tuple(name for name in tokens if name in hashed)
    return replace(manifest, columns=columns, splits=splits, hashed=hashed_tokens)


def _from_format_1(manifest: Manifest) -> Manifest:
    """Adds what its job tells. Its graph neither trims text nor knows missing_values."""
    source = manifest.job.get("source") or {}
    listed = source.get("missing_values", [])
    detected = [{"decimal": ".", **found, **source} for found in manifest.detected.values()]
    orders = {found["day_first"] for found in detected if "day_first" in found}
    has_commas = all(found["decimal"] == "," and "delimiter" in found for found in detected)
    columns = {}
    for name, kind in manifest.schema.items():
        spelling = Spelling(
            "," if has_commas and kind.base in ("int", "float") else ".",
            next(iter(orders)) if len(orders) == 1 else None,
            tuple(map(str, listed if isinstance(listed, list) else [listed])),
        )
        columns[name] = replace(manifest.columns[name], spelling=spelling)
    code_digest = manifest.files.get(f"{GRAPH}/saved_model.pb") if manifest.has_function else None
    features = dict(manifest.features)
    for name, spec in () if manifest.has_function else manifest.features.items():
        has_bytes = any(columns[column].kind.base == "bytes" for column in spec.columns)
        features[name] = replace(spec, is_utf8=spec.dtype == "string" and not has_bytes)
    return replace(manifest, columns=columns, features=features).with_fit_id(code_digest)
