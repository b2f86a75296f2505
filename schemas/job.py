"""A job: the checked form of a job file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from .conditions import Condition, parse_conditions
from .errors import InvalidSetting, quoted, suggestion
from .job_file.document import Entry
from .job_file.features import parse_features
from .op import Op, Step
from .options import mapping, parse_options, parse_value
from .settings import DriftThresholds, Limits, OutputSettings, Source, Splits
from .value_type import ValueType

T = TypeVar("T")

SECTIONS: dict[str, type] = {
    "source": Source,
    "splits": Splits,
    "output": OutputSettings,
    "limits": Limits,
    "drift": DriftThresholds,
}
KEYS = (*SECTIONS, "schema", "features", "label", "preprocessing_fn", "custom_config")


@dataclass(frozen=True)
class Job:
    schema: dict[str, ValueType]
    source: Source = field(default_factory=Source)
    where: tuple[Condition, ...] = ()
    splits: Splits = field(default_factory=Splits)
    features: dict[str, Step] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    preprocessing_fn: str | None = None
    output: OutputSettings = field(default_factory=OutputSettings)
    limits: Limits = field(default_factory=Limits)
    drift: DriftThresholds = field(default_factory=DriftThresholds)
    folder: str = ""
    """What relative paths start from."""
    document: dict[str, Any] = field(default_factory=dict)
    """The job as JSON data, for the manifest."""
    places: dict[str, str] = field(default_factory=dict)
    """Where each top-level key stands, for errors that are found later."""

    def steps(self) -> list[Step]:
        """Every op of every feature."""
        return [step for last in self.features.values() for step in last.walk() if step.op]

    def resolve(self, path: str) -> str:
        if "://" in path:
            return path
        return os.path.abspath(os.path.join(self.folder, os.path.expanduser(path)))

    def place(self, key: str) -> str:
        return self.places.get(key, "job")


def parse_job(
    root: Entry,
    folder: str,
    ops: Mapping[str, type[Op]],
    formats: Mapping[str, Mapping[str, str]],
) -> Job:
    """Checks a whole job. `formats` gives each format's own columns, if it has any."""
    given = mapping(root, "the job")
    for key, entry in given.items():
        if key not in KEYS:
            raise entry.key_error(f"unknown key {quoted(key)}. {suggestion(key, KEYS)}")
    entries = {key: given.get(key, Entry(None, root.place)) for key in KEYS}

    def section(key: str, cls: type[T]) -> T:
        return parse_options(cls, entries[key], key)

    source, splits = section("source", Source), section("splits", Splits)
    _check_source(source, splits, entries["source"], formats)
    schema = _parse_schema(entries["schema"], formats.get(source.format or "", {}))
    _check_columns(source, splits, schema, entries)
    if size := source.image_size:
        schema |= {
            n: replace(kind, size=size) for n, kind in schema.items() if kind.base == "image"
        }
    labels = parse_value(tuple[str, ...] | None, entries["label"], "label") or ()
    features = parse_features(entries["features"], schema, labels, ops)
    function = parse_value(str | None, entries["preprocessing_fn"], "preprocessing_fn")
    if not features and not function:
        raise entries["features"].key_error(
            "the job makes no features. Add `features`, or a `preprocessing_fn`."
        )
    for label in labels:
        if label not in features and not function:
            fix = f"Add it to features, as {label}: []." if label in schema else ""
            raise entries["label"].error(
                f"label {quoted(label)} is not a feature. {fix or suggestion(label, features)}"
            )
    mapping(entries["custom_config"], "custom_config")
    drift = section("drift", DriftThresholds)
    for name in drift.ignore:
        _need_column(name, schema, entries["drift"].value["ignore"])
    return Job(
        schema=schema,
        source=source,
        where=_parse_where(source, schema, entries["source"]),
        splits=splits,
        features=features,
        labels=labels,
        preprocessing_fn=function,
        output=section("output", OutputSettings),
        limits=section("limits", Limits),
        drift=drift,
        folder=folder,
        document=root.plain() | {"schema": {name: str(kind) for name, kind in schema.items()}},
        places={key: entry.key_place or entry.place for key, entry in entries.items()},
    )


def _check_source(source: Source, splits: Splits, entry: Entry, formats: Mapping[str, Any]) -> None:
    if source.format is not None and source.format not in formats:
        raise entry.value["format"].error(
            f"unknown format {quoted(source.format)}. {suggestion(source.format, formats)}"
        )
    if source.path and splits.files is not None:
        raise entry.value["path"].error("splits.files names the data already. Remove source.path.")
    if source.name and source.format != "tfds":
        raise entry.value["name"].error("source.name names a TFDS dataset. Add format: tfds.")


def _parse_schema(entry: Entry, default: Mapping[str, str]) -> dict[str, ValueType]:
    schema = {}
    for name, child in mapping(entry, "schema").items():
        try:
            schema[name] = ValueType.parse(parse_value(str, child, f"the type of {quoted(name)}"))
        except InvalidSetting as problem:
            raise child.error(f"column {quoted(name)}: {problem}") from None
        if not name:
            raise child.key_error("a column needs a name. Give it one through column_names.")
        if default and name not in default:
            fix = suggestion(name, default)
            raise child.key_error(f"this format has no column {quoted(name)}. {fix}")
    if not schema and not default:
        raise entry.key_error("the job needs a schema. List the columns, as in `fare: float`.")
    return schema or {name: ValueType.parse(text) for name, text in default.items()}


def _need_column(name: str, schema: Mapping[str, ValueType], at: Entry) -> None:
    if name not in schema:
        raise at.error(f"column {quoted(name)} is not in schema. {suggestion(name, schema)}")


def _check_columns(
    source: Source, splits: Splits, schema: dict[str, ValueType], entries: Mapping[str, Entry]
) -> None:
    if splits.column is not None:
        schema.setdefault(splits.column, ValueType("string"))
    checks: list[tuple[str, str, tuple[str, ...]]] = [("by", name, ()) for name in splits.by]
    if splits.column is not None:
        checks.append(("column", splits.column, ("string",)))
    if splits.time:
        checks.append(("time", splits.time.column, ("timestamp", "int")))
    for key, name, bases in checks:
        at = entries["splits"].value[key]
        _need_column(name, schema, at)
        if bases and (schema[name].base not in bases or schema[name].depth):
            raise at.error(
                f"splits.{key} needs a {bases[0]}, but column {quoted(name)} is "
                f"{schema[name].with_article()}. Declare it as {bases[0]} in schema."
            )
    for name in schema:
        if source.column_names and name not in source.column_names:
            at = entries["source"].value["column_names"]
            fix = suggestion(name, source.column_names)
            raise at.key_error(f"column_names lacks the column {quoted(name)}. {fix}")


def _parse_where(
    source: Source, schema: Mapping[str, ValueType], entry: Entry
) -> tuple[Condition, ...]:
    try:
        return tuple(c for text in source.where for c in parse_conditions(text, schema))
    except InvalidSetting as problem:
        raise entry.value["where"].error(f"source.where: {problem}") from None
