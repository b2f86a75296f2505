"""Images in folders by class."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from typing import ClassVar

from ...schemas.job import ReadSettings
from ...storage.location import Location
from .base import Format, Part, Planner, Rows, SourceFile, extension_of

_IMAGES_PER_PART = 256


class ImageFolder(Format):
    name = "images"
    extensions = ("jpg", "jpeg", "png", "gif", "bmp", "webp")
    columns: ClassVar = {"image": "image", "label": "string", "path": "string"}
    is_dataset = True

    def one_file(self, location: Location, size: int) -> SourceFile:
        folder = location.parent
        return SourceFile(folder, str(folder), size, self.name, members=(location.name,))

    def select(
        self, folder: Location, files: dict[str, int], settings: ReadSettings
    ) -> list[SourceFile]:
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

    def read(self, part: Part, settings: ReadSettings) -> Iterator[Rows]:
        paths = list(part.file.members)
        labels = [path.rpartition("/")[0].rpartition("/")[2] or part.data.name for path in paths]
        columns = {"image": paths, "label": labels, "path": paths}
        yield Rows(
            {name: columns[name] for name in settings.schema},
            len(paths),
            lambda row: (1, paths[row]),
        )

    def new_data_columns(
        self, files: Sequence[SourceFile], planner: Planner, label_columns: Collection[str]
    ) -> tuple[ReadSettings, Collection[str]]:
        """If all images are in one folder, its name is no label."""
        is_flat = not any("/" in name for file in files for name in file.members)
        is_unlabelled = is_flat and len({file.location for file in files}) == 1
        return planner.settings, ("image", "path") if is_unlabelled else self.columns
