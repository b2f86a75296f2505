"""Images in folders by class."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

from PIL import Image

from ..schemas.errors import DataError, listed, quoted
from ..schemas.job import ReadSettings
from ..storage.location import Location
from .base import Format, Part, Planner, Rows, SourceFile, Unreadable, extension_of
from .class_folders import Images, by_split, has_only_splits

_IMAGES_PER_PART = 256
_NOT_PICTURES = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "PDF")
"""Among the formats that Pillow knows."""
_NO_CLASS = "the image is beside the class folders, so it has no label; move it into one"


class ImageFolder(Format):
    name = "images"
    extensions = ("jpg", "jpeg", "jpe", "jfif", "mpo", "png", "apng", "gif", "bmp", "webp")
    columns: ClassVar = {"image": "image", "label": "string", "path": "string"}
    is_dataset = True

    def one_file(self, location: Location, size: int) -> SourceFile:
        folder = location.parent
        return Images(folder, str(folder), size, self.name, members=(location.name,))

    def select(
        self, folder: Location, files: dict[str, int], settings: ReadSettings
    ) -> list[SourceFile]:
        """In the order of a hash of the path, which spreads each class over the shards."""
        extensions = _picture_extensions()
        names = [name for name in files if extension_of(name) in extensions]
        names.sort(key=lambda name: hashlib.sha256(name.encode(errors="surrogateescape")).digest())
        selected: list[SourceFile] = []
        whole = Images(folder, str(folder), 0, members=tuple(names))
        for images in by_split(whole, settings.classes):
            for start in range(0, len(images.members), _IMAGES_PER_PART):
                group = images.members[start : start + _IMAGES_PER_PART]
                size = sum(files[name] for name in group)
                selected.append(replace(images, members=group, size=size))
        return selected

    def plan(self, file: SourceFile, planner: Planner) -> Iterator[Part]:
        settings = planner.settings
        # New data has no splits, and a label that the fit doesn't know rejects its row.
        if isinstance(file, Images) and (found := file.split_folders) and not settings.fitted:
            is_labelled = "label" in settings.schema
            if is_labelled and not found.has_classes:
                raise DataError(
                    f"{file.location}: its folders are named like splits, and hold no class "
                    "folders. Take the label out of the job, or set source.path to a table of "
                    'paths and labels. If they are classes, start each name with "label=".'
                )
            if doubt := found.doubt or (is_labelled and found.label_doubt):
                raise found.error(file.location, settings, f"but {doubt}")
        if isinstance(file, Images) and file.inner_folders and "label" in settings.schema:
            warning = (
                f"{file.location}: every class folder holds the same folders, "
                f"{listed(file.inner_folders)}. If those are the classes, list the outer ones in "
                'source.path or splits.files. If not, start the outer names with "label=".'
            )
            planner.warnings += [] if settings.fitted else [warning]
        if isinstance(file, Images) and "label" in settings.schema:
            # A row is named by the member at its index, so the images that give no row go last.
            class_of = file.class_of
            members = sorted(file.members, key=lambda member: class_of(member) is None)
            file = replace(file, members=tuple(members))
        yield Part(file, file.location, 0, planner.range_bytes)

    def read(self, part: Part, settings: ReadSettings) -> Iterator[Rows]:
        assert isinstance(part.file, Images)
        labels = {path: part.file.class_of(path) for path in part.file.members}
        loose = [path for path in labels if labels[path] is None and "label" in settings.schema]
        paths = [path for path in labels if path not in loose]
        columns = {"image": paths, "label": [labels[path] for path in paths], "path": paths}
        yield Rows(
            {name: columns[name] for name in settings.schema},
            len(paths),
            lambda _: 1,
            [Unreadable(1, "no class folder", f"{quoted(p)}: {_NO_CLASS}") for p in loose],
        )

    def new_data_columns(
        self, files: Sequence[SourceFile], planner: Planner, label_columns: Collection[str]
    ) -> tuple[ReadSettings, Collection[str]]:
        """If all images are in one folder, its name is no label. Nor is a split's."""
        is_flat = not any("/" in name for file in files for name in file.members)
        is_unlabelled = is_flat and len({file.location for file in files}) == 1
        is_unlabelled |= has_only_splits(files, planner.settings.classes)
        return planner.settings, ("image", "path") if is_unlabelled else self.columns


def _picture_extensions() -> set[str]:
    """With those that the graph can't decode, so that such a file counts as a rejected row."""
    known = Image.registered_extensions()
    pictures = {suffix[1:] for suffix, kind in known.items() if kind not in _NOT_PICTURES}
    return pictures | {*ImageFolder.extensions, "avif", "heic", "heif", "jxl"}
