"""Ops, fitted values and what was detected, in a few words: for the commands and the report."""

from typing import Any

from ..schemas.errors import quoted
from ..schemas.manifest import FeatureSpec, FittedOp

_SHOWN = {
    "impute": ("value",),
    "z_score": ("mean", "std"),
    "min_max": ("min", "max"),
    "bucketize": ("boundaries",),
    "vocabulary": ("size", "distinct", "first_tokens"),
    "tfidf": ("documents",),
    "normalize": ("mean", "variance"),
}
_MOST_ITEMS = 10


def brief(value: Any) -> str:
    if isinstance(value, list | tuple):
        more = [f"… {len(value) - _MOST_ITEMS:,} more"] if len(value) > _MOST_ITEMS else []
        return f"[{', '.join([*map(brief, value[:_MOST_ITEMS]), *more])}]"
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.5g}"
    return quoted(value, 30) if isinstance(value, str) else str(value)


def type_text(spec: FeatureSpec) -> str:
    shape = (
        f"[{', '.join('?' if size is None else str(size) for size in spec.shape)}]"
        if spec.shape
        else ""
    )
    return (
        spec.dtype + shape + (f", {spec.cardinality:,} ids" if spec.cardinality is not None else "")
    )


def op_text(op: FittedOp) -> str:
    options = ", ".join(f"{key}={brief(value)}" for key, value in op.options.items())
    return f"{op.op}({options})" if options else op.op


def fitted_text(op: FittedOp) -> str:
    parts = [
        f"{key.replace('_', ' ')} {brief(op.fitted[key])}"
        for key in _SHOWN.get(op.op, ())
        if key in op.fitted
    ]
    if "per" in op.fitted:
        parts.append(f"and for each of {len(op.fitted['per']):,} keys")
    return ", ".join(parts)


def detected_text(detected: dict[str, Any]) -> str:
    words = {
        "bom": lambda _: "a byte order mark",
        "delimiter": lambda mark: f"delimiter {quoted(mark)}",
        "header_line": lambda line: f"the table from line {line}",
        "decimal": lambda _: "decimal commas",
        "day_first": lambda first: f"dates with the {'day' if first else 'month'} first",
        "column_names": lambda _: "no header",
    }
    return ", ".join(words.get(key, str)(value) for key, value in detected.items())
