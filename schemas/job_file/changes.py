"""Values that replace those of a job file, each at a dotted path such as splits.time.from.eval."""

import copy
import dataclasses
import difflib
import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from ..errors import JobError, one_line, quoted, suggestion
from ..options import keys_of
from .document import Entry, shown, wrap_document
from .parser import KEYS, SETTINGS

_PART = r'"[^"]*"|[^."]+'
# No later check knows the names of splits or of a user's own settings, so a slip would add one.
_FREELY_NAMED = ("splits", "custom_config")


class _Exact(str):
    """A part in quotes: one whole name, and never an index."""


@dataclasses.dataclass(frozen=True)
class Change:
    path: tuple[str, ...]
    entry: Entry
    """Null removes what is at the path. Its place names the change in messages."""

    @classmethod
    def at(cls, key: str, entry: Entry) -> Self:
        if not re.fullmatch(rf"(?:{_PART})(?:\.(?:{_PART}))*", key):
            raise entry.error("a key is names with a dot between them, such as source.path.")
        parts = re.findall(_PART, key)
        return cls(tuple(_Exact(p[1:-1]) if p[0] == '"' else p for p in parts), entry)

    @classmethod
    def named(cls, section: str, name: str, value: Any) -> Self:
        return cls((section, _Exact(name)), wrap_document(value))

    def apply(self, root: Entry) -> None:
        holder, rest, walked = root, self.path, list[str]()
        while True:
            self._open(holder, rest[0], walked)
            key, rest = self._next_key(holder, rest, walked)
            is_there = bool(holder.find([key])[1])
            if self.entry.value is None and not is_there:
                self._check_removable(holder, key, rest, walked)
            elif not is_there:
                self._add(holder, key, walked)
            if walked and self.entry.place not in holder.place:
                # A mistake that the change causes may show only in the section as a whole.
                holder.key_place = f"{holder.key_place or holder.place} with {self.entry.place}"
                holder.place = f"{holder.place} with {self.entry.place}"
            if self.entry.value is None and not is_there:
                return
            if not rest:
                break
            holder = holder.value[key]
            walked.append(str(key))
        if self.entry.value is None:
            del holder.value[key]
        else:
            holder.value[key] = copy.deepcopy(self.entry)  # the parser respells entries in place

    def _open(self, holder: Entry, part: str, walked: Sequence[str]) -> None:
        """Makes it a list or a mapping. As in a job file, one value stands for a list of it."""
        if holder.value is None:
            holder.value, holder.text = [] if _is_index(part) else {}, None
        elif not isinstance(holder.value, dict | list):
            if not _is_index(part):
                raise self.entry.error(
                    f"{_dotted(walked)} is {shown(holder)}, which has no key {quoted(part)}. "
                    "Set it as a whole."
                )
            holder.value, holder.text = [dataclasses.replace(holder)], None

    def _next_key(
        self, holder: Entry, rest: tuple[str, ...], walked: Sequence[str]
    ) -> tuple[Any, tuple[str, ...]]:
        """A name that has dots takes several parts."""
        if isinstance(holder.value, dict):
            unquoted = list(itertools.takewhile(lambda part: not isinstance(part, _Exact), rest))
            for count in range(len(unquoted), 1, -1):
                if (name := ".".join(rest[:count])) in holder.value:
                    return name, rest[count:]
            return rest[0], rest[1:]
        size = len(holder.value)
        if not _is_index(rest[0]) or int(rest[0]) > size:
            raise self.entry.error(
                f"{_dotted(walked)} is a list of {size}, and has no item {quoted(rest[0])}. "
                f"Count from 0; {size} adds an item."
            )
        return int(rest[0]), rest[1:]

    def _add(self, holder: Entry, key: Any, walked: Sequence[str]) -> None:
        if isinstance(holder.value, list):
            holder.value.append(Entry(None, self.entry.place))
            return
        may_be_slip = not (isinstance(key, _Exact) or _settings_at(walked))
        near = difflib.get_close_matches(key, holder.value, n=1, cutoff=0.7)
        if may_be_slip and near and walked[0] in _FREELY_NAMED:
            raise self.entry.error(
                f"{_dotted(walked)} has no {quoted(key)}. Did you mean {quoted(near[0])}? "
                "To add the name, put it in double quotes."
            )
        holder.value[str(key)] = Entry(None, self.entry.place)

    def _check_removable(
        self, holder: Entry, key: Any, rest: Sequence[str], walked: Sequence[str]
    ) -> None:
        """A setting that the job leaves out is removed already. Any other name is a slip."""
        path = [*walked, str(key), *rest]
        for depth in range(len(walked), len(path)):
            if path[depth] not in (known := _settings_at(path[:depth])):
                own = (
                    holder.value if isinstance(holder.value, dict) and depth == len(walked) else ()
                )
                raise self.entry.error(
                    f"{_dotted(path[:depth])} has no {quoted(path[depth])} to remove. "
                    f"{suggestion(path[depth], [*own, *known])}"
                )


def changes_of(values: Mapping[str, Any] | None) -> list[Change]:
    """From Python's `set`."""
    values = {} if values is None else values
    if not isinstance(values, Mapping) or not all(isinstance(key, str) for key in values):
        raise JobError('`set` takes a dict by dotted path, such as {"source.path": "today.csv"}.')
    return [
        Change.at(key, wrap_document(value, f"set[{quoted(key)}]")) for key, value in values.items()
    ]


def _is_index(part: str) -> bool:
    return not isinstance(part, _Exact) and bool(re.fullmatch(r"[0-9]{1,9}", part))


def _settings_at(path: Sequence[str]) -> Collection[str]:
    """The keys that the job, or one of its sections of plain settings, may have."""
    if not path:
        return KEYS
    section = SETTINGS.get(path[0]) if len(path) == 1 else None
    return keys_of(section) if isinstance(section, type) else ()


def _dotted(path: Sequence[str]) -> str:
    return one_line(".".join(path)) or "the job"
