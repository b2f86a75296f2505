"""A user's own ops: loading them, and holding what they give to the contract."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

from ...schemas.errors import JobError, SkewlessError, quoted
from ...schemas.op import Op
from ...schemas.value_type import ValueType
from ..fitted import Asset
from ..lazy import tf
from ..ops.registry import is_built_in, ops_in
from ..values import Values
from .modules import imported, last_own_line

Plugin = str | os.PathLike[str] | type[Op]
"""A Python file with ops in it or, from Python, an op's class."""


@contextlib.contextmanager
def plugin_ops(plugins: Sequence[Plugin], place: str) -> Iterator[dict[str, type[Op]]]:
    """By name. Inside the block their modules are imported, so their annotations resolve."""
    paths = [os.path.abspath(plugin) for plugin in plugins if not isinstance(plugin, type)]
    for path in paths:
        if not (path.endswith(".py") and os.path.isfile(path)):
            raise JobError(
                f"{place}: there is no Python file {quoted(path, 300)}. Check the plug-in's path."
            )
    classes = [plugin for plugin in plugins if isinstance(plugin, type)]
    with plugin_errors_explained(), imported(paths) as modules:
        for path, module in zip(paths, modules, strict=True):
            if not (own := [cls for cls in ops_in(module) if not is_built_in(cls)]):
                raise JobError(
                    f"{place}: {os.path.basename(path)} defines no op. Give it a subclass of "
                    "skewless.Op that has a `name`."
                )
            classes += own
        ops: dict[str, type[Op]] = {}
        for cls in classes:
            if not issubclass(cls, Op) or not hasattr(cls, "name"):
                raise JobError(
                    f"{place}: {cls.__name__} is no op. Subclass skewless.Op, and name it."
                )
            if ops.setdefault(cls.name, cls) is not cls:
                raise JobError(
                    f"{place}: two plug-in ops are named {quoted(cls.name)}. Rename one."
                )
            if "__dataclass_fields__" not in vars(cls):
                dataclasses.dataclass(frozen=True)(cls)
        yield ops


@contextlib.contextmanager
def plugin_errors_explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, SkewlessError) or not (place := last_own_line(error)):
            raise
        cause = (str(error).strip().splitlines() or [""])[0].rstrip(".")
        raise JobError(f"{place}: {type(error).__name__}: {cause}. Fix the plug-in.") from error


def checked_fit(op: Op, fitted: Any) -> dict[str, Any]:
    """As the manifest will hold it, so that NumPy's numbers and arrays may be given too."""
    try:
        return {
            str(key): value
            if isinstance(value, Asset)
            else json.loads(json.dumps(value, allow_nan=False, default=lambda v: v.tolist()))
            for key, value in fitted.items()
        }
    except (AttributeError, TypeError, ValueError):
        raise JobError(
            f"Op {op.name}: `fit` must return a dict of finite numbers, text, lists, dicts and "
            "Assets. Fix the plug-in."
        ) from None


def checked_values(op: Op, values: Any, kind: ValueType) -> Values:
    """In the graph's own types. As in a column, a float that is not finite is missing."""
    if problem := _difference(values, kind):
        raise JobError(f"Op {op.name}: `apply` {problem}. Fix the plug-in.")
    if kind.base == "bool":
        values = dataclasses.replace(values, cardinality=2)
    if kind.is_integer:
        return dataclasses.replace(values, flat=tf.cast(values.flat, tf.int64))
    if kind.base != "float":
        return values
    flat = values.floats()
    is_finite = tf.math.is_finite(flat)
    if kind.vector:
        return dataclasses.replace(values, flat=tf.where(is_finite, flat, tf.zeros_like(flat)))
    missing = ~is_finite if values.missing is None else values.missing | ~is_finite
    return dataclasses.replace(values, flat=flat, missing=missing)


def _difference(values: Any, kind: ValueType) -> str | None:
    """Between what `apply` gave and what `result` promised."""
    if not isinstance(values, Values) or not isinstance(values.flat, tf.Tensor):
        return "must return Values of a tensor, such as x.with_flat(tensor)"
    dtype, shape = values.flat.dtype, values.flat.shape
    if (dtype == tf.string) == kind.is_number or (dtype.is_floating and kind.base != "float"):
        return f"gives {dtype.name}, but `result` says {kind.base}"
    if len(values.splits) != kind.depth:
        return f"gives lists {len(values.splits)} deep, but `result` says {kind}"
    if not kind.final and (shape.rank != 1 + kind.vector or None in shape[1:].as_list()):
        wanted = "[rows, a fixed width]" if kind.vector else "[rows], unless `result` says vector"
        return f"gives the shape {shape}, and should give {wanted}"
    if kind.ids and kind.base != "bool" and values.cardinality is None:
        return "gives no cardinality, but `result` says ids"
    return None
