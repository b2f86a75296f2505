"""Where the first scan keeps its ranges, and what their files looked like before it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from ...sources.base import Part
from ...storage.location import Location, stamps_of
from ..rows.parsed import ParsedRange
from .stage import Artifact


@dataclass(frozen=True)
class ParsedRanges:
    parts: Artifact[list[list[Part]]]
    folder: Location
    stamps: Artifact[dict[str, str]]

    def note_stamps(self) -> None:
        """A later try keeps those that its finished tasks saw."""
        if not self.stamps.exists():
            self.stamps.save(stamps_of(_files(self.parts.load())))

    def listed(self) -> list[ParsedRange]:
        return [ParsedRange(own, self.folder / str(n)) for n, own in enumerate(self.parts.load())]

    def watched(self) -> list[ParsedRange]:
        """The same, for a last pass. A file that was rewritten in mid-scan gave ranges of two
        versions, so those of every file that has been written to are compared with it.
        """
        ranges, before = self.listed(), self.stamps.load()
        now = stamps_of(_files(each.parts for each in ranges))

        def has_changed(each: ParsedRange) -> bool:
            return any(before.get(f.path) != now.get(f.path) for f in _files([each.parts]))

        return [ParsedRange(each.parts, each.file, has_changed(each)) for each in ranges]


def _files(ranges: Iterable[list[Part]]) -> set[Location]:
    """A table's snapshot doesn't change, and an image is read in one piece."""
    parts = (part for own in ranges for part in own)
    return {part.data for part in parts if part.file.version is None and not part.file.members}
