"""How much a task reads. It depends on the data alone, so results don't depend on the workers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ....schemas.job import ReadSettings
from ....sources.base import SourceFile
from ....sources.registry import formats

T = TypeVar("T")

_LEAST_RANGE, _MOST_RANGE = 4 << 20, 16 << 20
_IMAGE_PATHS_RANGE = 16 << 10
_FEWEST_FILES, _MOST_FILES = 64, 512
"""On an object store, each file costs a task a request."""


@dataclass(frozen=True)
class RangeSize:
    bytes: int
    files: int

    @classmethod
    def of(cls, files: Sequence[SourceFile], settings: ReadSettings) -> RangeSize:
        most_files = min(max(len(files) // 16, _FEWEST_FILES), _MOST_FILES)
        return cls(_range_bytes(files, settings), most_files)

    def grouped(self, items: Sequence[T], size_of: Callable[[T], int]) -> list[list[T]]:
        """Puts small neighbours together."""
        groups: list[list[T]] = []
        filled = 0
        for item in items:
            if not groups or filled + size_of(item) > self.bytes or len(groups[-1]) == self.files:
                groups.append([])
                filled = 0
            groups[-1].append(item)
            filled += size_of(item)
        return groups


def _range_bytes(files: Sequence[SourceFile], settings: ReadSettings) -> int:
    if settings.source.range_bytes:
        return settings.source.range_bytes
    if settings.has_images and any(formats()[file.format].has_text_rows for file in files):
        return _IMAGE_PATHS_RANGE
    # Each range costs a little per column, so wide tables get longer ones.
    most = _MOST_RANGE * (2 if len(settings.schema) > 200 else 1)
    return min(max(sum(file.size for file in files) // 8, _LEAST_RANGE), most)
