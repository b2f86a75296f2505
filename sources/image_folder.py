"""Images in folders by class."""

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from PIL import Image

from ..schemas.errors import counted, quoted
from ..schemas.job import ReadSettings
from ..storage.location import Location
from .base import Format, Part, Planner, Rows, SourceFile, extension_of
from .tables.partitions import is_partition, partition_of

_IMAGES_PER_PART = 256
_NOT_PICTURES = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "PDF")
"""Among the formats that Pillow knows."""
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train|test|val|eval|dev)(ing|id|idation|uation)?(set)?(?![a-z])"
)


@dataclass(frozen=True)
class _Images(SourceFile):
    label_warning: str | None = None
    """It is about the whole folder, so only the first group of images has it."""


def class_of(member: str, folder: Location) -> str:
    """The top folder in an image's path from `folder`. Without one, `folder` is the class."""
    if (label := dict(partition_of(member)).get("label")) is not None:
        return label
    return next(iter(_folders(member) or member.split("/")[:-1]), folder.name)


def _folders(member: str) -> list[str]:
    """Those that are not partitions."""
    return [name for name in member.split("/")[:-1] if not is_partition(name)]


class ImageFolder(Format):
    name = "images"
    extensions = ("jpg", "jpeg", "jpe", "jfif", "mpo", "png", "apng", "gif", "bmp", "webp")
    columns: ClassVar = {"image": "image", "label": "string", "path": "string"}
    is_dataset = True

    def one_file(self, location: Location, size: int) -> SourceFile:
        folder = location.parent
        return SourceFile(folder, str(folder), size, self.name, members=(location.name,))

    def select(
        self, folder: Location, files: dict[str, int], settings: ReadSettings
    ) -> list[SourceFile]:
        """In the order of a hash of the path, which spreads each class over the shards."""
        extensions = _picture_extensions()
        names = [name for name in files if extension_of(name) in extensions]
        warning = label_warning(folder, names)
        names.sort(key=lambda name: hashlib.sha256(name.encode(errors="surrogateescape")).digest())
        groups = [names[i : i + _IMAGES_PER_PART] for i in range(0, len(names), _IMAGES_PER_PART)]
        return [
            _Images(
                folder,
                str(folder),
                sum(files[name] for name in group),
                members=tuple(group),
                label_warning=None if number else warning,
            )
            for number, group in enumerate(groups)
        ]

    def plan(self, file: SourceFile, planner: Planner) -> Iterator[Part]:
        if isinstance(file, _Images) and file.label_warning and "label" in planner.settings.schema:
            planner.warnings.append(file.label_warning)
        yield Part(file, file.location, 0, planner.range_bytes)

    def read(self, part: Part, settings: ReadSettings) -> Iterator[Rows]:
        paths = list(part.file.members)
        labels = [class_of(path, part.data) for path in paths]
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


def _picture_extensions() -> set[str]:
    """With those that the graph can't decode, so that such a file counts as a rejected row."""
    known = Image.registered_extensions()
    pictures = {suffix[1:] for suffix, kind in known.items() if kind not in _NOT_PICTURES}
    return pictures | {*ImageFolder.extensions, "avif", "heic", "heif", "jxl"}


def label_warning(folder: Location, members: Sequence[str]) -> str | None:
    """If the top folders don't look like classes."""
    tops = sorted({class_of(member, folder) for member in members if "/" in member})
    nested = {class_of(member, folder) for member in members if len(_folders(member)) > 1}
    splits = {top: word[1] for top in tops if (word := _SPLIT_WORD.search(top.lower()))}
    rule = f"{folder}: an image's label is its top folder"
    # One such name among others may be a class: a train, or a test tube.
    if 2 * len(set(splits.values())) > len(tops) or (nested and nested <= set(splits)):
        names = ", ".join(map(quoted, list(splits)[:3]))
        return (
            f"{rule}, and these are named like splits: {names}. If they are splits, give each "
            "one's folder in splits.files, in place of source.path."
        )
    if len(tops) == 1 and nested:
        return (
            f"{rule}, and the only one is {quoted(tops[0])}. If the folders inside it are the "
            f"classes, set source.path to {folder / tops[0]}."
        )
    if tops and (loose := [member for member in members if "/" not in member]):
        return (
            f"{rule}, and {quoted(folder.name)} is the label of {counted(len(loose), 'image')} "
            f"with none, such as {quoted(loose[0])}. Move each into its class's folder."
        )
    return None
