"""The registry: every format in a module of this folder, by its name in a job file."""

import importlib
import pkgutil

from .base import Format


def _registered() -> dict[str, Format]:
    names = [f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__)]
    members = [member for name in names for member in vars(importlib.import_module(name)).values()]
    classes = [m for m in members if isinstance(m, type) and issubclass(m, Format)]
    return {cls.name: cls() for cls in classes if "name" in vars(cls)}


FORMATS = _registered()
