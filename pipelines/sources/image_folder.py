"""Images in folders by class."""

import hashlib
from collections.abc import Iterator
from typing import ClassVar

from ...schemas.job import Job
from ...storage.location import Location
from .base import Format, Part, Planner, Rows, SourceFile, extension_of

_IMAGES_PER_PART = 256


class ImageFolder(Format):
    name = "images"
    extensions = ("jpg", "jpeg", "png", "gif", "bmp", "webp")
    columns: ClassVar = {"image": "image", "label": "string", "path": "string"}

    def select(self, folder: Location, files: dict[str, int], job: Job) -> list[SourceFile]:
        """In the order of a hash of the path, which spreads each class over the shards."""
        names = [name for name in files if extension_of(name) in self.extensions]
        names.sort(key=lambda name: hashlib.sha256(name.encode(errors="surrogateescape")).digest())
        groups = [names[i : i + _IMAGES_PER_PART] for i in range(0, len(names), _IMAGES_PER_PART)]
        return [
            SourceFile(
                folder, str(folder), sum(files[name] for name in group), members=tuple(group)
            )
            for group in groups
        ]

    def plan(self, file: SourceFile, planner: Planner) -> Iterator[Part]:
        yield Part(file, file.location, 0, planner.range_bytes)

    def read(self, part: Part, job: Job) -> Iterator[Rows]:
        paths = list(part.file.members)
        labels = [path.rpartition("/")[0].rpartition("/")[2] or part.data.name for path in paths]
        columns = {"image": paths, "label": labels, "path": paths}
        yield Rows(
            {name: columns[name] for name in job.schema}, len(paths), lambda row: (1, paths[row])
        )
