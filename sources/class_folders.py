"""Which folders of a tree of images are classes, and which are splits or wrappers."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ..schemas.errors import DataError, quoted
from ..schemas.job import ReadSettings
from ..schemas.settings import TRAIN, is_split_name
from ..storage.location import Location
from .base import SourceFile
from .tables.partitions import is_partition, partition_of

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train|trn|test|tst|val|eval|dev|holdout|pred|fold(?=[ _-]?\d))"
    r"(ing|id|idation|uation)?"
    r"[ _-]?(set|data|images)?\d*(?![a-z])"
)
_SPLIT_NAMES = {"trn": TRAIN, "tst": "test", "val": "validation"}

_Paths = dict[str, tuple[str, ...]]
"""For each image, the folders that lead to it."""


@dataclass(frozen=True)
class SplitFolders:
    """What was found in a source folder that is divided into splits."""

    paths: dict[str, list[str]]
    """The value for `splits.files`, relative to the source folder."""
    has_classes: bool
    doubt: str | None
    """Why the job has to name the splits itself."""
    label_doubt: str | None
    """Why it has to if it reads the label."""

    def files(self, folder: str) -> dict[str, str | list[str]]:
        """`splits.files`, with paths that start at `folder`."""
        joined = {s: [os.path.join(folder, path) for path in own] for s, own in self.paths.items()}
        return {split: paths if paths[1:] else paths[0] for split, paths in joined.items()}

    def error(self, folder: Location, settings: ReadSettings, cause: str) -> DataError:
        files = self.files(str(folder).removeprefix(os.path.join(settings.folder, "")))
        pairs = (f"{split}: {json.dumps(own, ensure_ascii=False)}" for split, own in files.items())
        setting = f"files: {{{', '.join(pairs)}}}"
        return DataError(
            f"{folder}: its folders are named like splits, {cause}. Give splits.files in place of "
            f"source.path: `splits: {{{setting}}}`. If they are classes, start each name with "
            '"label=".'
        )


@dataclass(frozen=True)
class Images(SourceFile):
    class_depth: int | None = None
    """How many folders lie above the classes'. None if the source folder is itself the class."""
    split_folders: SplitFolders | None = None
    inner_folders: tuple[str, ...] = ()
    """Those that every class has, so that they may be the real classes."""

    def class_of(self, member: str) -> str | None:
        if (label := dict(partition_of(member)).get("label")) is not None:
            return label
        if self.class_depth is None:
            return member.partition("/")[0] if "/" in member else self.location.name
        return next(iter(_folders(member)[self.class_depth :]), None)


def split_folders(files: Iterable[SourceFile]) -> Iterator[tuple[Location, SplitFolders]]:
    """For each of the files that is from a folder of splits."""
    for file in files:
        if isinstance(file, Images) and file.split_folders:
            yield file.location, file.split_folders


def has_only_splits(files: Sequence[SourceFile], classes: Collection[str]) -> bool:
    """Whether the images lie right in folders of splits, or in one, as in seg_pred/seg_pred."""
    folders = {_folders(name) for file in files for name in file.members}
    lone = folders.pop()[-1:] if len(folders) == 1 else ()
    is_a_split = bool(_split_words(lone).keys() - classes)
    return is_a_split or any(not found.has_classes for _, found in split_folders(files))


def _is_folder(name: str) -> bool:
    """A partition doesn't count, unless it is a class."""
    return not is_partition(name) or name.startswith("label=")


def _folders(member: str) -> tuple[str, ...]:
    return tuple(filter(_is_folder, member.split("/")[:-1]))


def _below(paths: _Paths, depth: int) -> dict[str, _Paths]:
    """By the folder at this depth. The images that lie higher are under the empty name."""
    groups: dict[str, _Paths] = defaultdict(dict)
    for member, path in paths.items():
        groups[path[depth] if depth < len(path) else ""][member] = path
    return dict(sorted(groups.items()))


def _class_depth(paths: _Paths, depth: int, classes: Collection[str] = ()) -> int:
    """Goes down from `depth` past the wrappers: lone folders of folders, but for the `classes`."""
    while len(names := (groups := _below(paths, depth)).keys() - {""}) == 1:
        [name] = names
        inside = _below(groups[name], depth + 1)
        own = len(inside.pop("", ()))
        # A wrapper may hold a stray image, as a class may hold a few in subfolders.
        has_own = own and (len(inside) < 2 or 2 * own >= len(groups[name]))
        if name in classes or has_own or _is_one_flat_split(inside, depth + 1):
            break
        depth += 1
    return depth


def _is_one_flat_split(groups: dict[str, _Paths], depth: int) -> bool:
    """As the glob */test/*.png finds in a class."""
    names = [name for name in groups if _SPLIT_WORD.fullmatch(_words(name))]
    return len(groups) == len(names) == 1 and set(_below(groups[names[0]], depth + 1)) == {""}


def _words(name: str) -> str:
    """CatsTrain gives "cats train"."""
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()


def _split_words(names: Iterable[str]) -> dict[str, str]:
    """The split that each name suggests, if it does."""
    matches = {name: _SPLIT_WORD.search(_words(name)) for name in names if "=" not in name}
    return {name: _SPLIT_NAMES.get(m[1], m[1]) for name, m in matches.items() if m}


def _are_splits(groups: dict[str, _Paths], depth: int) -> bool:
    """One such name among others may be a class: a train, a bullet train or a test tube."""
    names = groups.keys() - {""}
    if len(names) < 2 or not (words := _split_words(names)):
        return False
    rests = {name: _SPLIT_WORD.sub("", _words(name)) for name in words}
    is_plain = len(set(words.values())) > 1 and (
        len(set(rests.values())) == 1 or any(not rests[n] and words[n] != TRAIN for n in words)
    )
    if any(len({path[depth + 1 :] for path in groups[name].values()} - {()}) > 1 for name in words):
        return is_plain or 2 * len(words) >= len(names)
    return is_plain and 2 * len(words) > len(names)


def by_split(images: Images, classes: Collection[str]) -> list[Images]:
    """Finds the folders of the classes, and those of any splits above or below them."""
    paths = {member: _folders(member) for member in images.members}
    if not any(paths.values()):
        return [images]
    depth = _class_depth(paths, 0, classes)
    for split_depth in (depth, depth + 1):  # train/cat/a.png, or cat/train/a.png
        if _are_splits(groups := _below(paths, split_depth), split_depth):
            return _splits(images, groups, split_depth, None if split_depth == depth else depth)
    return [replace(images, class_depth=depth, inner_folders=_inner_folders(paths, depth))]


def _inner_folders(paths: _Paths, depth: int) -> tuple[str, ...]:
    classes = {name: own for name, own in _below(paths, depth).items() if name}
    inner, *others = [tuple(_below(own, depth + 1)) for own in classes.values()] or [()]
    is_shared = others and all(own == inner for own in others) and inner[1:] and all(inner)
    return inner if is_shared and not any("=" in name for name in classes) else ()


def _splits(
    images: Images, groups: dict[str, _Paths], depth: int, class_depth: int | None
) -> list[Images]:
    """`groups` are at `depth`. Without `class_depth`, each has its classes inside it."""

    def depth_in(name: str, known: Collection[str] = ()) -> int:
        return _class_depth(groups[name], depth + 1, known) if class_depth is None else class_depth

    words = _split_words(groups)
    main = max(
        filter(None, groups), key=lambda n: (words.get(n) == TRAIN, len(groups[n]), n not in words)
    )
    classes = _below(groups[main], depth_in(main)).keys() - {"", main}
    doubt = label_doubt = None
    if words.get(main) != TRAIN or set(words.values()) == {TRAIN}:
        doubt = "they are not one train split and others"
        words[main] = TRAIN
    files: dict[str, list[str]] = defaultdict(list, {TRAIN: []})
    parts = []
    for name, paths in groups.items():
        split = words.get(name) or (name if is_split_name(name) else "other")
        own_depth = depth_in(name, classes)
        if name not in words:
            doubt = f"{quoted(name)} is not" if name else f"{quoted(min(paths))} is in none"
        if classes and not classes & _below(paths, own_depth).keys():
            label_doubt = f"{quoted(name)} has none of the classes of {quoted(main)}"
        elif name:
            files[split] += sorted({_path_to(member, depth, class_depth) for member in paths})
        parts.append(replace(images, members=tuple(paths), split=split, class_depth=own_depth))
    found = SplitFolders(dict(files), bool(classes), doubt, label_doubt)
    return [replace(part, split_folders=found) for part in parts]


def _path_to(member: str, depth: int, wild: int | None) -> str:
    """Up to the folder at `depth`, with a wildcard for the one at `wild`."""
    names = member.split("/")
    places = [place for place, name in enumerate(names) if _is_folder(name)]
    if wild is not None:
        names[places[wild]] = "*"
    return "/".join(names[: places[depth] + 1])
