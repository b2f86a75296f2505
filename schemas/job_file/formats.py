"""The check of a source's format, or a lookup's."""

from collections.abc import Mapping
from typing import Protocol

from ..errors import InvalidSetting, quoted, suggestion
from ..settings import Source


class SourceFormat(Protocol):
    """What a job's checks need to know of a format."""

    @property
    def columns(self) -> Mapping[str, str]: ...
    @property
    def image_size(self) -> tuple[int, int] | None: ...
    @property
    def takes_name(self) -> bool: ...
    @property
    def takes_table(self) -> bool: ...


def check_format(source: Source, formats: Mapping[str, SourceFormat]) -> None:
    """That it exists, and that it suits the key that names the data."""
    if source.format is None:
        return
    if source.format not in formats:
        fix = suggestion(source.format, formats)
        raise InvalidSetting(f"unknown format {quoted(source.format)}. {fix}", "format")
    takes_table = formats[source.format].takes_table
    if takes_table and source.path:
        problem = f"format {source.format} reads no files"
        raise InvalidSetting(f"{problem}. Give table or query in place of path.", "path")
    if source.table_key and not takes_table:
        others = " or ".join(name for name, kind in formats.items() if kind.takes_table)
        problem = f"format {source.format} takes no {source.table_key}"
        raise InvalidSetting(f"{problem}. Give path, or format: {others}.", source.table_key)
