"""What is validated of a job, or of a lookup, that involves more than one key."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..checks import Check, CheckSettings
from ..conditions import Condition, parse_condition
from ..errors import InvalidSetting, quoted, suggestion
from ..settings import DriftThresholds, Source, Splits
from ..value_type import ValueType
from .document import Entry, Problems, mapping, validate

if TYPE_CHECKING:
    from ...sources.base import Format

Schema = dict[str, ValueType | None]
"""A column whose type is wrong has None, so that its uses cause no further errors."""
Formats = Mapping[str, "Format"]


def check_format(source: Source, formats: Formats) -> None:
    """That it exists, and that it suits the key that names the data."""
    if source.format is None:
        return
    if source.format not in formats:
        fix = suggestion(source.format, formats)
        raise InvalidSetting(f"unknown format {quoted(source.format)}. {fix}", "format")
    takes_table = formats[source.format].takes_table
    if takes_table and source.path:
        problem = f"format {source.format} reads no files"
        raise InvalidSetting(f"{problem}. Give table or query in place of path.", "path")
    if source.table_key and not takes_table:
        others = " or ".join(name for name, kind in formats.items() if kind.takes_table)
        problem = f"format {source.format} takes no {source.table_key}"
        raise InvalidSetting(f"{problem}. Give path, or format: {others}.", source.table_key)


class Validator:
    def __init__(self, entries: Mapping[str, Entry], problems: Problems) -> None:
        self._entries = entries
        self._problems = problems

    def _refuse(self, section: str, key: str | None, message: str) -> None:
        self._problems.add(self._entries[section].find([key])[0].key_error(message))

    def _type_of(self, name: str, schema: Schema, section: str, key: str) -> ValueType | None:
        """Of a column that this key names."""
        if name not in schema:
            fix = suggestion(name, schema)
            self._refuse(section, key, f"column {quoted(name)} is not in schema. {fix}")
        return schema.get(name)

    def source(self, source: Source, splits: Splits, formats: Formats) -> None:
        try:
            check_format(source, formats)
        except InvalidSetting as problem:
            self._refuse("source", problem.key, str(problem))
        kind = formats.get(source.format or "")
        if splits.files is not None and (source.table_key or (kind and kind.takes_table)):
            fix = "Use splits.column, with a column that holds each row's split."
            self._refuse("splits", "files", f"splits.files can't divide a table or a query. {fix}")
        if source.path and splits.files is not None:
            fix = "Remove source.path."
            self._refuse("source", "path", f"splits.files names the data already. {fix}")
        by_name = [name for name, kind in formats.items() if kind.takes_name]
        if source.name and source.format not in by_name:
            fix = f"Add format: {' or '.join(by_name)}."
            self._refuse("source", "name", f"source.name names a prepared dataset. {fix}")

    def schema(self, source: Source, formats: Formats) -> Schema:
        source_format = formats.get(str(self._entries["source"].find(["format"])[0].value))
        own = source_format.columns if source_format else {}
        schema: Schema = {}
        with self._problems.gathering():
            for name, entry in mapping(self._entries["schema"], "schema").items():
                schema[name] = self._column_type(name, entry)
            if not schema and not own:
                fix = "List the columns, as in `fare: float`."
                self._refuse("schema", None, f"the job needs a schema. {fix}")
        schema = schema or {name: ValueType.parse(text) for name, text in own.items()}
        size = source.image_shape[:2] or (source_format.image_size if source_format else None)
        for name, kind in schema.items():
            if size and kind and kind.base == "image":
                schema[name] = replace(kind, size=(size[0], size[1]))
        return schema

    def _column_type(self, name: str, entry: Entry) -> ValueType | None:
        if not name:
            self._refuse("schema", name, "a column needs a name. Give it one through column_names.")
        with self._problems.gathering(), entry.blamed(f"column {quoted(name)}: "):
            return ValueType.parse(validate(str, entry, f"the type of {quoted(name)}"))
        return None

    def columns(
        self, source: Source, splits: Splits, drift: DriftThresholds, schema: Schema
    ) -> None:
        for name in splits.by:
            self._type_of(name, schema, "splits", "by")
        for name in (n for n in drift.ignore if n not in schema and not self._may_be_made(n)):
            problem = f"{quoted(name)} is no column, feature, lookup or table of events"
            self._refuse("drift", "ignore", f"{problem}. {suggestion(name, schema)}")
        for name in source.epoch_unit if isinstance(source.epoch_unit, dict) else ():
            self._need(name, schema, "source", "epoch_unit", "timestamp")
        if splits.column is not None:
            self._need(splits.column, schema, "splits", "column", "string")
        if splits.time:
            self._need(splits.time.column, schema, "splits", "time", "timestamp", "int")
        for name in schema if source.column_names else ():
            if name not in source.column_names:
                problem = f"column_names lacks the column {quoted(name)}"
                fix = suggestion(name, source.column_names)
                self._refuse("source", "column_names", f"{problem}. {fix}")

    def _may_be_made(self, name: str) -> bool:
        """Only tracing would tell the outputs of a function."""
        sections = (self._entries[key].value for key in ("events", "lookups", "features"))
        names = (own for section in sections if isinstance(section, dict) for own in section)
        patterns = (re.escape(own).replace(r"\{\}", ".+") for own in names)
        has_function = bool(self._entries["preprocessing_fn"].value)
        return has_function or any(re.fullmatch(pattern, name) for pattern in patterns)

    def _need(self, name: str, schema: Schema, section: str, key: str, *bases: str) -> None:
        kind = self._type_of(name, schema, section, key)
        if kind and (kind.base not in bases or (kind.depth and section == "splits")):
            found = f"column {quoted(name)} is {kind.with_article()}"
            fix = f"Declare it as {bases[0]} in schema."
            self._refuse(section, key, f"{section}.{key} needs a {bases[0]}, but {found}. {fix}")

    def keys(self, keys: tuple[str, ...], schema: Schema) -> None:
        for name in keys:
            if name not in schema:
                fix = suggestion(name, schema, "Add it there.")
                self._refuse("keys", None, f"key {quoted(name)} is not in schema. {fix}")
            elif (kind := schema[name]) and (kind.depth or kind.base == "image"):
                problem = f"key {quoted(name)} is {kind.with_article()}"
                self._refuse("keys", None, f"{problem}. Name a column of single values.")

    def input_tensors(self, forms: Mapping[str, str], schema: Schema) -> None:
        for name, form in forms.items():
            if kind := self._type_of(name, schema, "input_tensors", name):
                fitting = ("ragged", "sparse")[: 3 - max(kind.depth, 1)]
                if not kind.is_required and form not in fitting:
                    problem = f"column {quoted(name)} is declared as {kind}, so it can't be {form}"
                    self._refuse("input_tensors", name, f"{problem}. Give {' or '.join(fitting)}.")

    def where(self, source: Source, schema: Schema) -> tuple[Condition, ...]:
        types = {name: kind or ValueType("string") for name, kind in schema.items()}
        conditions: list[Condition] = []
        for text in source.where:
            try:
                conditions.append(parse_condition(text, types, source.timezone))
            except InvalidSetting as problem:
                self._refuse("source", "where", f"source.where: {problem}")
        return tuple(conditions)

    def checks(
        self, given: Sequence[CheckSettings], source: Source, schema: Schema
    ) -> tuple[Check, ...]:
        types, checks = {name: kind for name, kind in schema.items() if kind}, []
        for number, settings in enumerate(given if len(types) == len(schema) else ()):
            entry = self._entries["checks"].find([number])[0]
            with self._problems.gathering(), entry.blamed("checks: "):
                checks.append(Check.of(settings, types, source.timezone))
        return tuple(checks)

    def features(
        self, is_stored: Mapping[str, bool], labels: tuple[str, ...], schema: Schema
    ) -> None:
        """For a job with no function, which could make features of its own."""
        if not self._entries["features"].value:
            fix = "Add `features`, or a `preprocessing_fn`."
            self._refuse("features", None, f"the job makes no features. {fix}")
            return
        if is_stored and not any(is_stored.values()):
            self._refuse("features", None, "no feature is stored. Remove `store` from one.")
        for label in (label for label in labels if label not in is_stored):
            is_column = label in schema
            fix = (
                f"Add it to features, as {label}: []."
                if is_column
                else suggestion(label, is_stored)
            )
            self._refuse("label", None, f"label {quoted(label)} is not a feature. {fix}")
