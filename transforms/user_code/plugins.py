"""Loads a user's own ops, holds them to the contract, and names the line of an error in them."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ...schemas.errors import JobError, SkewlessError, first_line_of, quoted
from ...schemas.lazy import Tensor, tf
from ...schemas.op import Op
from ...schemas.value_type import ValueType
from ...summaries.summary import Summary
from ..fitted import Asset, Fitted
from ..ops.registry import is_built_in, ops_in
from ..saved import calls_python
from ..values import Values
from .modules import imported, last_own_line

_NEEDED_WITH = {"result": "apply", "summary": "fit", "known_values": "fit_with"}
Plugin = str | os.PathLike[str] | type[Op]
"""A Python file with ops in it or, from Python, an op's class."""


def _broken(op: Op | type[Op], problem: str) -> JobError:
    return JobError(f"Op {op.name}: {problem}. Fix the plug-in.")


def check_members(cls: type[Op]) -> None:
    own = {name for base in cls.__mro__ if base is not Op for name in vars(base)}
    own |= {"fit"} if "fit_with" in own else set()  # an op may always have known values
    for given, needed in _NEEDED_WITH.items():
        if given in own and needed not in own:
            raise _broken(cls, f"it has `{given}`, so it needs `{needed}` too")


def empty_summary(op: Op) -> Summary:
    if not isinstance(summary := op.summary(), Summary):
        raise _broken(op, "`summary` must return an instance of a skewless.Summary")
    return summary


def update_in_place(op: Op, summary: Summary, method: str, argument: Any) -> None:
    """A new summary that `observe` or `merge` returned would be lost, and the fit left empty."""
    returned = getattr(summary, method)(argument)
    if isinstance(returned, Summary) and returned is not summary:
        raise _broken(op, f"its summary's `{method}` must change self, not return a new summary")


def checked_fit(op: Op, fitted: Any) -> dict[str, Any]:
    """As the manifest will hold it, so that NumPy's numbers and arrays may be given too."""
    if not isinstance(fitted, dict):
        raise _broken(op, "`fit` must return a dict")
    checked = {}
    for key, value in fitted.items():
        try:
            checked[str(key)] = value if isinstance(value, Asset) else _as_json_data(value)
        except (TypeError, ValueError) as error:
            raise _broken(
                op,
                f"`fit` gives {quoted(key)}, which JSON can't hold ({error}). It may give finite "
                "numbers, text, lists, dicts and Assets",
            ) from None
    return checked


def _as_json_data(value: Any) -> Any:
    def from_numpy(item: Any) -> Any:
        return item.tolist() if hasattr(item, "tolist") else json.JSONEncoder().default(item)

    return json.loads(json.dumps(value, allow_nan=False, default=from_numpy))


class _Input(Values):
    def floats(self) -> Tensor:
        """So that arithmetic on a missing value gives a missing one, also from an int column."""
        return self.unless_missing(super().floats(), float("nan"))


def checked_apply(op: Op, x: Values, fitted: Fitted, kind: ValueType) -> Values:
    """In the graph's own types. As in a column, a float that is not finite is missing."""
    others = tuple(_Input(**vars(other)) for other in x.other_inputs)
    values = op.apply(replace(_Input(**vars(x)), other_inputs=others), fitted)
    if problem := _difference(values, kind):
        raise _broken(op, f"`apply` {problem}")
    values = Values(**vars(values))
    if kind.optional and values.missing is None and not x.splits:
        values = replace(values, missing=x.missing)
    if kind.base == "bool":
        values = replace(values, cardinality=2)
    if kind.is_integer:
        return _with_ids_in_range(op, replace(values, flat=tf.cast(values.flat, tf.int64)))
    if kind.base != "float":
        return values
    flat = values.floats()
    is_finite = tf.math.is_finite(flat)
    if kind.vector:
        return replace(values, flat=tf.where(is_finite, flat, tf.zeros_like(flat)))
    missing = ~is_finite if values.missing is None else values.missing | ~is_finite
    return replace(values, flat=flat, missing=missing)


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


def _with_ids_in_range(op: Op, values: Values) -> Values:
    """The saved graph fails on a row with another id, so it is rejected before any Embedding."""
    if values.cardinality is None or op.rejects_rows() or tf.executing_eagerly():
        return values
    ids = values.unless_missing(values.flat, 0)
    in_range = tf.reduce_all((ids >= 0) & (ids < values.cardinality))
    problem = f"op {op.name} gives an id outside its cardinality of {values.cardinality}"
    with tf.control_dependencies([tf.debugging.Assert(in_range, [problem])]):
        return replace(values, flat=tf.identity(values.flat))


def refuse_python_calls(names: Iterable[str]) -> None:
    """In the graph that is being traced, which has the plug-in ops of these names."""
    if calls_python(tf.compat.v1.get_default_graph().as_graph_def()):
        raise JobError(
            f"Op {' or '.join(sorted(names))}: `apply` calls Python (tf.py_function or "
            "tf.numpy_function), which a saved graph can't hold. Write it in TensorFlow ops."
        )


@contextlib.contextmanager
def plugin_ops(
    plugins: Sequence[Plugin], place: str, job_folder: str = "."
) -> Iterator[dict[str, type[Op]]]:
    """By name. Inside the block their modules are imported, so their annotations resolve."""
    paths = [os.path.abspath(plugin) for plugin in plugins if not isinstance(plugin, type)]
    for path in paths:
        if not (path.endswith(".py") and os.path.isfile(path)):
            raise JobError(
                f"{place}: there is no Python file {quoted(path, 300)}. Check the plug-in's path."
            )
    classes = [plugin for plugin in plugins if isinstance(plugin, type)]
    with plugin_errors_explained(), imported(paths, os.path.abspath(job_folder)) as modules:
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
            check_members(cls)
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
        cause = first_line_of(error)
        raise JobError(f"{place}: {type(error).__name__}: {cause}. Fix the plug-in.") from error
