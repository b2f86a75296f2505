"""The registry: every op in a module of this folder, by its name in a job file."""

import importlib
import pkgutil

from ...schemas.op import Op


def _registered() -> dict[str, type[Op]]:
    names = [f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__)]
    members = [member for name in names for member in vars(importlib.import_module(name)).values()]
    classes = [
        m for m in members if isinstance(m, type) and issubclass(m, Op) and "name" in vars(m)
    ]
    return {cls.name: cls for cls in sorted(classes, key=lambda cls: cls.name)}


OPS = _registered()
