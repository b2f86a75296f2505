"""Every format that is defined in this folder, by its name in a job file."""

import functools
import importlib
import pkgutil
from collections.abc import Iterator
from dataclasses import replace

from ..schemas.job import ReadSettings
from .base import Format, Part, Rows
from .tables.partitions import as_cells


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


def read_part(part: Part, settings: ReadSettings) -> Iterator[Rows]:
    """Through its format, with the columns that its file lacks."""
    own = {name: kind for name, kind in settings.schema.items() if name not in part.supplied}
    for rows in formats()[part.file.format].read(part, settings.with_schema(own)):
        supplied = {
            name: as_cells(part.supplied[name], name, settings, rows.count)
            for name in settings.schema
            if name not in own
        }
        yield replace(rows, columns=rows.columns | supplied)
