"""Ops, fitted values and what was detected, in a few words: for the commands and the report."""

import re
from collections.abc import Iterator
from typing import Any

from ..schemas.errors import brief, counted, printable, quoted, shortened
from ..schemas.manifest import EventSpec, FeatureSpec, FittedOp, Manifest
from ..schemas.spelling import UNIT_NAMES
from ..transforms.ops.registry import restore

_SHOWN = {
    "bucketize": ("boundaries",),
    "date_part": ("changes_of_offset",),
    "min_max": ("min", "max"),
    "quantile_scale": ("min", "median", "max", "points"),
    "tfidf": ("documents",),
    "tft.vocabulary": ("size", "distinct", "first_tokens"),
    "vocabulary": ("size", "distinct", "first_tokens"),
    "z_score": ("mean", "std"),
}
"""The fitted values to show, for the built-in ops that have more than a reader needs."""
_SHOWN_CHARACTERS = 200
_ASSET = re.compile(r"[0-9a-f]{8}_[0-9a-f]{12}\b")


def format_text(manifest: Manifest) -> str:
    name = {"tfrecord": "TFRecords", "parquet": "Parquet"}[manifest.format]
    return name if manifest.compression == "none" else f"{name} with {manifest.compression}"


def type_text(spec: FeatureSpec) -> str:
    shape = (
        f"[{', '.join('?' if size is None else str(size) for size in spec.shape)}]"
        if spec.shape
        else ""
    )
    return (
        spec.dtype + shape + (f", {spec.cardinality:,} ids" if spec.cardinality is not None else "")
    )


def role_text(name: str, manifest: Manifest) -> str:
    """What follows the name of a feature that is no input of a model."""
    role = " (label)" * (name in manifest.label) + " (weight)" * (name == manifest.weight)
    return role + " (key)" * (name in manifest.keys.values())


def percent(share: float) -> str:
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.001 else f"{min(share, 0.999):.1%}"


def events_text(table: EventSpec) -> str:
    """Its counts, as those of rows are written."""
    if not (rows := table.rows):
        return ""
    return (
        f"{rows.read:,} read: {rows.written:,} used, {rows.rejected:,} rejected, "
        f"{rows.filtered:,} filtered out"
    )


def op_text(op: FittedOp) -> str:
    if op.op == "expr" and not op.plugin:
        options = printable(shortened(" ".join(op.options["text"].split()), _SHOWN_CHARACTERS))
    elif op.op == "lookup" and not op.plugin:
        options = quoted("{table}.{column}".format_map(op.options))
    else:
        options = ", ".join(f"{key}={brief(value)}" for key, value in op.options.items())
    return f"{op.op}({options})" if options else op.op


def fitted_text(op: FittedOp, shows_text: bool = True) -> str:
    """The report shows no text that an op has fitted, as it may be rare, or a key."""
    if op.plugin:
        has_text = any(re.search(text, op.plugin.description) for text in _texts_in(op.fitted))
        return op.plugin.description if shows_text or not has_text else ""
    fitted = op.fitted
    keys = fitted.get("keys", len(fitted.get("per", ())))  # format 1 has no count of them
    match op.op:
        case "balanced":
            low, high = map(brief, fitted["range"])
            return f"weights from {low} to {high}, for {keys:,} classes"
        case "count":
            return f"{counted(keys, 'value')}, largest count {fitted['largest']:,}"
        case "lookup":
            return counted(keys, "key")
        case "target_encode":
            prior, values = brief(fitted["prior"]), counted(keys, "value")
            return f"prior {prior}, {values}; train's rows are encoded out of fold"
    per = op.options.get("per")
    shown = {key: fitted[key] for key in _SHOWN.get(op.op, fitted) if key in fitted}
    shown = {key: value for key, value in shown.items() if shows_text or not any(_texts_in(value))}
    return restore(op).describe(shown) + f", and for each of {keys:,} keys" * bool(per)


def _texts_in(value: Any) -> Iterator[str]:
    """A pattern for each, which also finds a long one that is cut short."""
    if isinstance(value, str) and value and not _ASSET.match(value):
        yield rf"(?<!\w){re.escape(value[:20])}" + r"(?!\w)" * (len(value) <= 20)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)


def detected_text(detected: dict[str, Any]) -> str:
    words = {
        "bom": lambda _: "a byte order mark",
        "sheet": lambda name: f"sheet {quoted(name)}",
        "delimiter": lambda mark: f"delimiter {quoted(mark)}",
        "escape": lambda _: "backslashes as escapes",
        "header_line": lambda line: f"the table from line {line}",
        "decimal": lambda _: "decimal commas",
        "day_first": lambda first: f"dates with the {'day' if first else 'month'} first",
        "column_names": lambda _: "no header",
        "epoch_units": lambda units: ", ".join(
            f"{quoted(name)} in epoch {UNIT_NAMES[unit]}" for name, unit in units.items()
        ),
    }
    return ", ".join(words.get(key, str)(value) for key, value in detected.items())
