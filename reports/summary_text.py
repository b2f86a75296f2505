"""Ops, fitted values and what was detected, in a few words: for the commands and the report."""

from typing import Any

from ..schemas.errors import quoted
from ..schemas.manifest import FeatureSpec, FittedOp, Manifest
from ..schemas.spelling import UNIT_NAMES
from ..transforms.ops.registry import restore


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


def op_text(op: FittedOp) -> str:
    options = restore(op).describe_options(op.options)
    return f"{op.op}({options})" if options else op.op


def fitted_text(op: FittedOp) -> str:
    return restore(op).describe(op.fitted)


def detected_text(detected: dict[str, Any]) -> str:
    words = {
        "bom": lambda _: "a byte order mark",
        "delimiter": lambda mark: f"delimiter {quoted(mark)}",
        "header_line": lambda line: f"the table from line {line}",
        "decimal": lambda _: "decimal commas",
        "day_first": lambda first: f"dates with the {'day' if first else 'month'} first",
        "column_names": lambda _: "no header",
        "epoch_units": lambda units: ", ".join(
            f"{quoted(name)} in epoch {UNIT_NAMES[unit]}" for name, unit in units.items()
        ),
    }
    return ", ".join(words.get(key, str)(value) for key, value in detected.items())
