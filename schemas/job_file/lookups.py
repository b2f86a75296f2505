"""`lookups`: each side table's settings and columns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..conditions import parse_condition
from ..errors import InvalidSetting, JobError, quoted
from ..graph import Step
from ..job import ReadSettings, RowSettings
from ..settings import Lookup
from ..value_type import ValueType
from .document import Entry, Problems
from .formats import SourceFormat, check_format
from .validation import mapping, validate


@dataclass(frozen=True)
class DeclaredLookup:
    name: str
    settings: Lookup
    columns: dict[str, ValueType]
    entry: Entry

    @property
    def key(self) -> str:
        return self.settings.key or str(self.settings.from_)

    @property
    def keyed_by(self) -> str:
        """The name of what has each row's key."""
        return self.settings.from_ or self.key

    def error(self, key: str, message: str) -> JobError:
        return self.entry.find([key])[0].key_error(f"lookup {quoted(self.name)}: {message}")

    def check_key(self, keys: Step) -> None:
        own = self.columns.get(self.key, replace(keys.type, depth=0))
        for key, name, kind in (("from", self.keyed_by, keys.type), ("schema", self.key, own)):
            if not (kind.is_text or kind.is_integer) or kind.final or own.depth:
                problem = (
                    f"a key is a string or an int, but {quoted(name)} is {kind.with_article()}"
                )
                raise self.error(key, f"{problem}. Declare it as one, or name another column.")

    def rows(self, keys: Step, source: ReadSettings) -> RowSettings:
        """Unless its schema says otherwise, the table's keys have the type of the rows' keys."""
        schema = {self.key: ValueType(keys.type.base)} | self.columns
        try:
            where = [parse_condition(text, schema) for text in self.settings.where]
        except InvalidSetting as problem:
            raise self.error("where", f"where: {problem}") from None
        place = self.entry.key_place or self.entry.place
        reading = ReadSettings(self.settings, schema, source.limits, source.folder, place)
        return RowSettings(reading, tuple(where))


def parse_lookups(
    entry: Entry, formats: Mapping[str, SourceFormat], problems: Problems
) -> dict[str, DeclaredLookup | None]:
    """One with a mistake has None, so that its uses cause no further errors."""
    lookups: dict[str, DeclaredLookup | None] = {}
    with problems.gathering():
        for name, child in mapping(entry, "lookups").items():
            lookups[name] = None
            with problems.gathering():
                lookups[name] = _lookup(name, child, formats)
    return lookups


def _lookup(name: str, entry: Entry, formats: Mapping[str, SourceFormat]) -> DeclaredLookup:
    lookup = DeclaredLookup(name, validate(Lookup, entry, f"lookups.{name}"), {}, entry)
    try:
        check_format(lookup.settings, formats)
    except InvalidSetting as problem:
        raise lookup.error(str(problem.key), str(problem)) from None
    for column, text in lookup.settings.schema.items():
        try:
            lookup.columns[column] = ValueType.parse(text)
            if lookup.columns[column].base == "image":
                raise InvalidSetting("a lookup can't hold images. Put them in the source.")
        except InvalidSetting as problem:
            at = entry.find(["schema", column])[0]
            raise at.error(f"lookup {quoted(name)}: column {quoted(column)}: {problem}") from None
    return lookup
