"""Every format that is defined in this folder, by its name in a job file."""

import functools
import importlib
import pkgutil

from .base import Format


@functools.cache
def formats() -> dict[str, Format]:
    folder = importlib.import_module(__package__).__path__
    names = [module.name for module in pkgutil.walk_packages(folder, f"{__package__}.")]
    members = [member for name in names for member in vars(importlib.import_module(name)).values()]
    classes = [m for m in members if isinstance(m, type) and issubclass(m, Format)]
    return dict(sorted({cls.name: cls() for cls in classes if "name" in vars(cls)}.items()))


def file_formats() -> dict[str, Format]:
    """Those that `source.format` may name."""
    return {name: kind for name, kind in formats().items() if kind.is_for_files}
