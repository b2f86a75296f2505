"""Loads a user's own ops, and names the line of an error in them."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence

from ...schemas.errors import JobError, SkewlessError, first_line_of, quoted
from ...schemas.op import Op
from ..ops.registry import is_built_in, ops_in
from .contract import check_members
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
