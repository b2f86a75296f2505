"""Which of a table's columns, or of a row's keys, a column of the job is read from.

That is the one with its name, or else the one with that name in another case or with outer
spaces. If there is none, a name that nearly matches is an error. Other names are ignored.
"""

from __future__ import annotations

import functools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..schemas.errors import DataError, listed, quoted, suggestion
from ..schemas.job import ReadSettings

_ONE_LETTER_WORD = re.compile(r"(?<![A-Za-z])[A-Za-z](?![A-Za-z])|(?<=[a-z])[A-Z](?![a-z])")


@dataclass(frozen=True)
class BadKey:
    """Stands in the cells for a value that the row's keys leave in doubt."""

    reason: str
    is_of_whole_row: bool = False


_NO_OBJECT = BadKey("its path leads through a value that is not an object")


@dataclass(frozen=True)
class Match:
    """Of the job's columns with some keys. A column that is in neither dict is absent."""

    positions: dict[str, int]
    bad: dict[str, BadKey]


class ColumnNames:
    def __init__(self, columns: Iterable[str], serving_names: Mapping[str, str]) -> None:
        """`serving_names` are those of a fit, and empty before there is one."""
        self._columns = dict.fromkeys(columns)
        self.of_job: Collection[str] = serving_names or self._columns
        """Without those that `predict` only copies."""
        self._by_serving_name = {alias: name for name, alias in serving_names.items()}
        self._by_folded: dict[str, list[str]] = {}
        self._by_shortened: dict[str, list[str]] = {}
        for name in self._columns:
            self._by_folded.setdefault(folded(name), []).append(name)
            for short in _with_a_letter_less(name):
                self._by_shortened.setdefault(short, []).append(name)
        self._longest = max(map(len, self._columns), default=0)
        self.depth = max((name.count(".") for name in self._columns), default=0)
        self.below: dict[str, list[str]] = {}
        """The dotted names, by each folded path that they lead through."""
        for name in self._columns:
            for dot in re.finditer(r"\.", name):
                self.below.setdefault(folded(name[: dot.start()]), []).append(name)
        self.match = functools.lru_cache(256)(self._match)
        self._cached_characters = 0

    @staticmethod
    def of(settings: ReadSettings) -> ColumnNames:
        columns = (*settings.schema, *sorted(settings.unread))
        return _shared_names(columns, tuple(settings.serving_names.items()))

    def named_by(self, key: str) -> list[str]:
        if key in self._columns:
            return [key]
        if len(key) > 4 * self._longest + 100:
            return []
        name = self._by_serving_name.get(key)
        return [name] if name else self._by_folded.get(folded(key), [])

    def nearly_named_by(self, key: str) -> list[str]:
        if len(key) > 2 * self._longest + 1 or self.named_by(key):
            return []
        like = {name for k in _with_a_letter_less(key) for name in self._by_shortened.get(k, ())}
        return [name for name in like if _is_near(key, name)]

    def _match(self, keys: tuple[Any, ...]) -> Match:
        texts = list(map(str, keys))
        self._cached_characters += sum(map(len, texts))
        if self._cached_characters > 1 << 20:  # a server keeps this for as long as it runs
            self.match.cache_clear()
            folded.cache_clear()
            self._cached_characters = 0
        found: dict[str, list[int]] = {}
        for position, key in enumerate(texts):
            for name in self.named_by(key):
                found.setdefault(name, []).append(position)
        positions, bad = {}, {}
        for name, own in found.items():
            own = [position for position in own if texts[position] == name] or own
            if len(own) == 1:
                positions[name] = own[0]
            else:
                same = listed([texts[position] for position in own])
                bad[name] = BadKey(f"{len(own)} columns are named {quoted(name)}: {same}; keep one")
        for key in texts if len(found) < len(self._columns) else ():
            for name in (name for name in self.nearly_named_by(key) if name not in found):
                bad[name] = BadKey(
                    f"it is absent, and {quoted(key)} is nearly its name; rename that key or, if "
                    f"it is another column, give {quoted(name)} too, as null"
                )
        is_known = any(name in self.of_job for name in (*found, *bad))
        is_known |= any(folded(key) in self.below for key in texts)
        # A writer that omits nulls gives {}, which a run takes. Later, it is more likely a mistake.
        if not is_known and (keys or self._by_serving_name):
            reason = (
                f"none of its keys is a column of the job: it has {listed(texts) or 'none'}, "
                f"and the job has {listed(list(self.of_job))}; use those names, "
                "with null for a missing value"
            )
            bad = dict.fromkeys(self.of_job, BadKey(reason, is_of_whole_row=True))
        return Match(positions, bad)

    def positions(
        self, wanted: Collection[str], found: Sequence[str], place: str
    ) -> dict[str, int]:
        """For the header of a table: those of the wanted columns that it has."""
        match = self.match(tuple(found))
        for name in wanted:
            if name in match.bad and not match.bad[name].is_of_whole_row:
                if count := sum(name in self.named_by(key) for key in found):
                    fix = "Rename all but one."
                    raise DataError(f"{place}: {count} columns are named {quoted(name)}. {fix}")
                near = next(key for key in found if name in self.nearly_named_by(key))
                raise DataError(
                    f"{place}: there is no column {quoted(name)}. Did you mean {quoted(near)}? "
                    "Rename one of them, or declare both in schema."
                )
        return {name: match.positions[name] for name in wanted if name in match.positions}


@functools.lru_cache(16)
def _shared_names(columns: tuple[str, ...], serving: tuple[tuple[str, str], ...]) -> ColumnNames:
    return ColumnNames(columns, dict(serving))


def is_row(value: Any) -> bool:
    """A dict, a NamedTuple or a beam.Row."""
    return isinstance(value, dict | Mapping) or hasattr(type(value), "_asdict")


class RowCells:
    """The cells of rows by column. A dotted name leads into nested rows."""

    def __init__(self, rows: Sequence[Any], names: ColumnNames) -> None:
        flat = (r if type(r) is dict and not names.depth else _flat(r, names) for r in rows)
        self._rows = [(names.match(tuple(row)), row, tuple(row.values())) for row in flat]

    def __len__(self) -> int:
        return len(self._rows)

    def all_keys(self) -> set[str]:
        return {str(key) for _, row, _ in self._rows for key in row}

    def cells(self, name: str) -> list[Any]:
        return [
            values[match.positions[name]] if name in match.positions else match.bad.get(name)
            for match, _, values in self._rows
        ]

    def lacks(self, name: str) -> np.ndarray:
        """Marks the rows that have no key for the column, not even a bad one."""
        matches = (match for match, _, _ in self._rows)
        return np.array([name not in m.positions and name not in m.bad for m in matches], bool)


def _flat(row: Any, names: ColumnNames, prefix: str = "") -> dict[str, Any]:
    """With the values of nested rows under their paths. A key that holds dots comes first."""
    own = {
        f"{prefix}{k}": v for k, v in (row if isinstance(row, Mapping) else row._asdict()).items()
    }
    nested: dict[str, Any] = {}
    for path, value in own.items():
        if is_row(value) and path.count(".") < names.depth:
            nested |= _flat(value, names, f"{path}.")
        elif below := names.below.get(folded(path)):
            is_null = value is None or (isinstance(value, float) and math.isnan(value))
            nested |= dict.fromkeys(below, None if is_null else _NO_OBJECT)
    return nested | own


@functools.lru_cache(1 << 16)
def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", folded(name))


def _with_a_letter_less(name: str) -> set[str]:
    """And as it is. Two names that are one edit apart have one of these in common."""
    bare = _bare(name)
    return {bare[:n] + bare[n + 1 :] for n in range(len(bare) + 1)}


def _is_near(key: str, name: str) -> bool:
    """Whether they differ only in punctuation, or by a slip of one Latin letter.

    `lag_1` and `lag_2`, `pos_x` and `pos_y`, or `date` and `rate` are two columns each.
    """
    short, long = sorted((_bare(key), _bare(name)), key=len)
    if not short or re.findall(r"\d+", key) != re.findall(r"\d+", name):
        return False
    if short == long:
        return True
    letters = [_ONE_LETTER_WORD.findall(each.strip()) for each in (key, name)]
    changed = (Counter(short) - Counter(long)) + (Counter(long) - Counter(short))
    if "".join(letters[0]).lower() != "".join(letters[1]).lower() or not "".join(changed).isascii():
        return False
    if len(long) < 4 or (short[0] != long[0] and len(long) < 7):
        return False
    if len(short) < len(long):
        return short in _with_a_letter_less(long)
    first, *later = (n for n in range(len(long)) if short[n] != long[n])
    return (later == [first + 1] and not changed) or (not later and len(long) > 4)


def no_column(
    name: str, wanted: Collection[str], found: Iterable[str], place: str, hint: str = ""
) -> DataError:
    unused = [other for other in found if other not in wanted]
    lead = "Add it to the data, or use one of the columns that the job doesn't read"
    fix = suggestion(name, unused, lead=lead) if unused else "Add it to the data."
    return DataError(f"{place}: there is no column {quoted(name)}. {fix}{hint}")
