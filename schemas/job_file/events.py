"""`events`: the tables whose past a row's features are made from."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..conditions import parse_condition
from ..errors import InvalidSetting, JobError, quoted, suggestion
from ..graph import SECONDS_AGO, Step
from ..history.durations import seconds_in
from ..job import EventTable, ReadSettings, RowSettings
from ..manifest.columns import ColumnSpec, EventSpec
from ..settings import OF_THE_DATA, Events, Source
from ..value_type import ValueType
from .document import Entry, Problems, mapping, validate
from .validator import Formats, Schema, check_format

_OWN_KEYS = ("key", "time", "from", "at", "delay", "tolerance", "where")
"""All that the source's own rows take, as they are read by the source's settings."""


@dataclass(frozen=True)
class DeclaredEvents:
    table: EventTable
    schema: dict[str, ValueType]
    """With the columns that no feature uses."""

    def step(self, column: str) -> Step:
        """Raises InvalidSetting."""
        spec = self.table.spec
        if column == SECONDS_AGO and column in self.schema:
            problem = f"events {quoted(spec.name)} has a column {quoted(column)} of its own"
            raise InvalidSetting(f"{problem}, which hides the age of an event. Rename it.")
        if column != SECONDS_AGO and column not in spec.inputs:
            if kind := self.schema.get(column):
                problem = f"column {quoted(column)} is {kind.with_article()}"
                raise InvalidSetting(f"{problem}, and an event has single values. Name another.")
            fix = suggestion(column, [*self.schema, SECONDS_AGO], "Add it to its schema.")
            problem = f"events {quoted(spec.name)} has no column {quoted(column)}"
            raise InvalidSetting(f"{problem}. {fix}")
        return Step.of_events(spec, column)


def parse_events(
    entry: Entry,
    source: ReadSettings,
    schema: Schema,
    named: Collection[str],
    lookups: Collection[str],
    formats: Formats,
    problems: Problems,
) -> dict[str, DeclaredEvents | None]:
    """`named` is all that features are made `from`. A table with a mistake has None."""
    tables: dict[str, DeclaredEvents | None] = {}
    with problems.gathering():
        for name, child in mapping(entry, "events").items():
            tables[name] = None
            with problems.gathering():
                reader = _Reader(name, child, validate(Events, child, f"events.{name}"))
                reader.check_name([*schema, *lookups])
                if None not in schema.values():
                    tables[name] = reader.declared(source, named, formats)
    return tables


@dataclass(frozen=True)
class _Reader:
    name: str
    entry: Entry
    settings: Events

    def error(self, key: str | None, message: str) -> JobError:
        at = self.entry.find([key])[0]
        return at.key_error(f"events {quoted(self.name)}: {message}")

    def check_name(self, taken: Iterable[str]) -> None:
        if not self.name or set(self.name) & set(".$="):
            raise self.error(None, 'a name can\'t be empty, or hold ".", "$" or "=". Rename it.')
        for other in (n for n in taken if n.partition(".")[0].lower() == self.name.lower()):
            problem = f"the job has a column or a lookup {quoted(other)} too"
            raise self.error(None, f"{problem}, which a request couldn't tell apart. Rename one.")

    def declared(
        self, source: ReadSettings, named: Collection[str], formats: Formats
    ) -> DeclaredEvents:
        own = self.settings
        row_key, row_time = own.from_ or own.key, own.at or own.time
        how = self._source(source.source, formats)
        schema = dict(source.schema) if own.is_own else self._schema()
        self._check_keys(schema, row_key, source.schema)
        if not own.is_own:
            schema.setdefault(own.time, ValueType("timestamp"))
        self._check_time("time", own.time, schema)
        self._check_time("at" if own.at else "time", row_time, source.schema)
        try:
            where = tuple(parse_condition(text, schema, how.timezone) for text in own.where)
        except InvalidSetting as problem:
            raise self.error("where", f"where: {problem}") from None
        single = [name for name, kind in schema.items() if not kind.depth and kind.base != "image"]
        used = tuple(name for name in single if f"{self.name}.{name}" in named)
        read = {*own.key, own.time, *used, *(n for each in where for n in each.columns)}
        for name in sorted(read.difference(single)):
            found = f"where: column {quoted(name)} is {schema[name].with_article()}"
            raise self.error("where", f"{found}, and an event has single values. Name another.")
        # A sum of float32 amounts would lose cents.
        kinds = {n: replace(k, wide=k.base == "float") for n, k in schema.items() if n in read}
        spec = EventSpec(
            name=self.name,
            key=own.key,
            time=own.time,
            row_key=row_key,
            row_time=row_time,
            delay=seconds_in(own.delay or "0"),
            columns={name: ColumnSpec(str(kind), name) for name, kind in kinds.items()},
            used=used,
            where=own.where,
            source=_how_written(how),
            is_own=own.is_own,
            tolerance=None if own.tolerance is None else seconds_in(own.tolerance),
        )
        place = self.entry.key_place or self.entry.place
        whole = ReadSettings(how, schema, source.limits, source.folder, place)
        rows = RowSettings(whole.with_schema(kinds), where)
        return DeclaredEvents(EventTable(spec, rows, own.delay is not None), schema)

    def _source(self, source: Source, formats: Formats) -> Source:
        own = self.settings
        if own.is_own:
            for key in (key for key in self.entry.value if key not in _OWN_KEYS):
                problem = f"with no path, its events are the source's rows, so it takes no {key}"
                raise self.error(key, f"{problem}. Remove it, or add path.")
            return replace(source, where=own.where)
        try:
            check_format(own, formats)
        except InvalidSetting as problem:
            raise self.error(problem.key, str(problem)) from None
        return replace(own, timezone=own.timezone or source.timezone)

    def _schema(self) -> dict[str, ValueType]:
        schema = {}
        for column, text in self.settings.schema.items():
            at = self.entry.find(["schema", column])[0]
            with at.blamed(f"events {quoted(self.name)}: column {quoted(column)}: "):
                schema[column] = ValueType.parse(text)
        return schema

    def _type_in(self, schema: Mapping[str, ValueType], key: str, name: str) -> ValueType:
        if name not in schema:
            fix = suggestion(name, schema, "Add it there.")
            if not self.settings.is_own and key in ("key", "time"):
                fix = f"Name the row's own column with `{'from' if key == 'key' else 'at'}`."
            raise self.error(key, f"column {quoted(name)} is not in the job's schema. {fix}")
        return schema[name]

    def _check_keys(
        self, schema: dict[str, ValueType], row_key: tuple[str, ...], rows: Mapping[str, ValueType]
    ) -> None:
        """Unless its schema says otherwise, a table's key has the type of the row's."""
        own, key = self.settings, "from" if self.settings.from_ else "key"
        for name, row_name in zip(own.key, row_key, strict=True):
            kind = self._type_in(rows, key, row_name)
            if kind.depth or not (kind.is_text or kind.is_integer):
                found = f"{quoted(row_name)} is {kind.with_article()}"
                fix = "Declare it as one, or name another column."
                raise self.error(key, f"a key is a string or an int, but {found}. {fix}")
            if not own.is_own:
                schema.setdefault(name, kind)
            other = self._type_in(schema, "key", name)
            if (other.base, other.depth) != (kind.base, 0):
                raise self.error(
                    "key",
                    f"its key {quoted(name)} is {other.with_article()}, but the row's "
                    f"{quoted(row_name)} is {kind.with_article()}. Declare both with one type.",
                )

    def _check_time(self, key: str, name: str, schema: Mapping[str, ValueType]) -> None:
        kind = self._type_in(schema, key, name)
        if kind.base != "timestamp" or kind.depth:
            problem = f"{key} needs a timestamp, but column {quoted(name)} is {kind.with_article()}"
            raise self.error(key, f"{problem}. Declare it as timestamp in schema.")


def _how_written(source: Source) -> dict[str, Any]:
    fields = (field for field in dataclasses.fields(Source) if field.name not in OF_THE_DATA)
    given = {f.name: value for f in fields if (value := getattr(source, f.name)) != f.default}
    return {key: list(value) if isinstance(value, tuple) else value for key, value in given.items()}


def with_labels(table: EventTable, labels: Mapping[str, Collection[str]]) -> EventTable:
    """`labels` has the columns of each. Raises JobError if a row's history would tell its label."""
    spec = table.spec
    for label, columns in labels.items():
        if len(columns) == 1 and set(columns) <= set(spec.row_key):
            raise JobError(
                f"{table.title}: a row's events are picked by {quoted(next(iter(columns)))}, which "
                f"is its label {quoted(label)}, so they would give it away. Use another key."
            )
        for name in (*spec.used, *spec.only_filtered):
            if name in columns and name != spec.time:
                table = replace(table, shown_label=(label, name))
    if spec.is_own:
        table.require_delay()
    return table
