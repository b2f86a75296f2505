"""Checks a whole job, and reports all of its errors at once."""

import contextlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from ..checks import Check, CheckSettings
from ..errors import JobError, quoted, suggestion
from ..graph import Step, ops_of, walk
from ..history.windows import with_windows
from ..job import EventTable, FunctionOutput, Job, LookupTable, ReadSettings, RowSettings
from ..op import ImpliedOps, Op
from ..settings import TRAIN, Downsample, DriftThresholds, Limits, OutputSettings, Source, Splits
from ..value_type import ValueType
from .document import Entry, Problems, mapping, validate
from .events import parse_events, with_labels
from .features import Linker, named_chains
from .names import Undecided, parse_lookups
from .validator import Formats, Validator

SETTINGS: dict[str, Any] = {
    "source": Source,
    "splits": Splits,
    "output": OutputSettings,
    "limits": Limits,
    "checks": tuple[CheckSettings, ...] | None,
    "drift": DriftThresholds,
    "label": tuple[str, ...] | None,
    "weight": str | None,
    "downsample": Downsample | None,
    "keys": tuple[str, ...] | None,
    "preprocessing_fn": str | None,
    "custom_config": dict[str, Any],
    "analyzers": Literal["auto", "beam"] | None,
    "input_tensors": dict[str, Literal["dense", "flat", "sparse", "ragged"]],
    "plugins": tuple[str, ...] | None,
}
"""The keys that their type alone describes."""
KEYS = (*SETTINGS, "schema", "lookups", "events", "features")


@dataclass(frozen=True)
class Catalogue:
    """What a job may name, beside what it declares itself."""

    ops: Mapping[str, type[Op]]
    implied: ImpliedOps
    formats: Formats
    outputs: Mapping[str, FunctionOutput] | None
    """Those of its preprocessing_fn, once that has been traced."""


def parse_job(
    root: Entry,
    folder: str,
    catalogue: Catalogue,
    problems: Problems,
    only_features: Collection[str] | None,
) -> Job:
    """`problems` has those that were found in reading the file."""
    given, formats = mapping(root, "the job"), catalogue.formats
    for key in (key for key in given if key not in KEYS):
        problems.add(given[key].key_error(f"unknown key {quoted(key)}. {suggestion(key, KEYS)}"))
    entries = {key: given.get(key, Entry(None, root.place)) for key in KEYS}
    places = {key: entry.key_place or entry.place for key, entry in entries.items()}
    values: dict[str, Any] = {}
    for key, annotation in SETTINGS.items():
        with problems.gathering():
            if key == "weight" and isinstance(entries[key].value, dict):
                raise entries[key].error("weight takes a name. Give a feature's, or balanced.")
            values[key] = validate(annotation, entries[key], key)
    validator = Validator(entries, problems)
    # In a section with a mistake, the columns that it names are still checked.
    source = values.get("source") or Source(where=_texts(entries["source"], "where"))
    splits = values.get("splits") or Splits({TRAIN: 1}, by=_texts(entries["splits"], "by"))
    labels, keys = values.get("label") or (), values.get("keys") or ()
    validator.source(source, splits, formats)
    schema = validator.schema(source, formats)
    if splits.column is not None:
        schema.setdefault(splits.column, ValueType("string"))
    if not schema:
        raise problems.error()
    types = {name: kind for name, kind in schema.items() if kind}
    reading = ReadSettings(source, types, values.get("limits", Limits()), folder, places["source"])
    validator.columns(source, splits, values.get("drift", DriftThresholds()), schema)
    validator.keys(keys, schema)
    validator.input_tensors(values.get("input_tensors", {}), schema)
    where = validator.where(source, schema)
    checks = validator.checks(values.get("checks") or (), source, schema)

    chains, has_function = {}, entries["preprocessing_fn"].value not in (None, "")
    with problems.gathering():
        chains = named_chains(entries["features"], problems)
        if not has_function:
            validator.features(
                {name: chain.is_stored for name, chain in chains.items()}, labels, schema
            )
    tables = parse_lookups(entries["lookups"], formats, problems)
    named = {entry.text or "" for chain in chains.values() for entry in chain.inputs}
    declared = parse_events(entries["events"], reading, schema, named, tables, formats, problems)
    linker = Linker(
        schema,
        tables,
        catalogue.outputs if has_function else {},
        catalogue.implied,
        features=chains,
        events=declared,
        labels=labels,
        weight_name=values.get("weight"),
        source=source,
        splits=splits,
        ops=catalogue.ops,
        problems=problems,
        width_limit=reading.limits.record_width,
    )
    features, weight, lookups = linker.steps(only_features), None, {}
    if only_features is None:
        if values.get("weight") is not None and "label" in values:
            entry = entries["weight"]
            with problems.gathering(), contextlib.suppress(Undecided), entry.blamed("weight: "):
                weight = linker.weight(entry.value, features)
        if (downsample := values.get("downsample")) and "label" in values:
            with problems.gathering(), contextlib.suppress(Undecided):
                weight = linker.downsampled(
                    entries["downsample"], downsample.keep, weight, features
                )
        lookups = linker.tables(features.values(), reading, problems)
    if problems:
        raise problems.error()

    stored_as = {name: f"{name}$key" if name in chains else name for name in keys}
    features |= {stored: Step.of_column(name, types[name]) for name, stored in stored_as.items()}
    steps = walk(features.values(), targets=True)
    targets = frozenset(name for step in steps if step.target for name in step.target.columns)
    reading = reading.widened(_floats_in_arithmetic(steps) | _floats_checked(checks, types))
    reading = _with_zoned(reading, steps, None)
    reading = replace(reading, label_lists=_label_lists(features, labels, reading.schema))
    made = {name: features[name] for name in labels if name in features}
    used = {step.events.name for step in steps if step.events}
    events = {
        n: _with_uses(own.table, features) for n, own in declared.items() if own and n in used
    }
    label_columns = {name: step.columns for name, step in made.items()}
    events = {name: with_labels(table, label_columns) for name, table in events.items()}
    rows = RowSettings(
        reading, where, splits, places["splits"], targets, classes=_class_steps(made), checks=checks
    )
    if values["downsample"]:
        rows = replace(rows, kept_share=values["downsample"].keep)
    return Job(
        rows=rows.with_classes_by_column(label_columns),
        features=features,
        labels=labels,
        keys=stored_as,
        weight=weight,
        lookups={name: _finished(table, steps) for name, table in lookups.items()},
        events=events,
        preprocessing_fn=values["preprocessing_fn"],
        analyzers=values["analyzers"] or "auto",
        input_tensors=values["input_tensors"],
        awaits_function=linker.awaits_function,
        output=values["output"],
        drift=values["drift"],
        document=root.plain() | {"schema": {name: str(kind) for name, kind in schema.items()}},
        places=places,
    )


def _floats_in_arithmetic(steps: Iterable[Step]) -> set[str]:
    """The columns of single floats that an expr reads, by itself or through other features."""
    read = walk(step for step in steps if step.op and step.op.needs_float64())
    columns = (step for step in read if not (step.op or step.needs_function or step.type.depth))
    return {step.sources[0] for step in columns if step.type.base == "float"}


def _floats_checked(checks: Iterable[Check], schema: Mapping[str, ValueType]) -> set[str]:
    names = (name for check in checks if check.needs_float64 for name in check.columns)
    return {name for name in names if schema[name].base == "float" and not schema[name].depth}


def _class_steps(labels: Mapping[str, Step]) -> dict[str, Step]:
    """Of each label's steps, the last that gives classes by an expr or by fixed buckets."""

    def gives_classes(last: Step) -> bool:
        ops = ops_of(last)
        is_fixed = all(
            op.is_expression or (op.makes_ids == "buckets" and not s.is_fitted) for s, op in ops
        )
        return bool(ops) and is_fixed and last.type.base != "float"

    found = {
        name: next(filter(gives_classes, last.own_path()), None) for name, last in labels.items()
    }
    return {name: step for name, step in found.items() if step}


def _label_lists(
    features: Mapping[str, Step], labels: Collection[str], schema: Mapping[str, ValueType]
) -> frozenset[str]:
    """To an input, an expr or a function, a missing list is an empty one."""
    lists, others = set[str](), set[str]()
    for name, last in features.items():
        chooses = last.needs_function or any(op.is_expression for _, op in ops_of(last))
        (lists if name in labels and not chooses else others).update(last.columns)
    return frozenset(name for name in lists - others if schema[name].depth)


def _finished(table: LookupTable, steps: Iterable[Step]) -> LookupTable:
    """Its floats are float64, as no signature has them. Lists of them would take twice the room."""
    rows = table.rows
    floats = [name for name, kind in rows.schema.items() if kind.base == "float" and not kind.depth]
    reading = _with_zoned(rows.reading.widened(floats), steps, table.step.fit_key)
    return replace(table, rows=replace(rows, reading=reading))


def _with_uses(table: EventTable, features: Mapping[str, Step]) -> EventTable:
    spec, steps = table.spec, walk(features.values(), targets=True)
    zoned = _with_zoned(table.rows.reading, steps, None).zoned
    own = {name: zoned[key] for name in spec.used if (key := spec.input_name(name)) in zoned}
    rows = replace(table.rows, reading=replace(table.rows.reading, zoned=own))
    return replace(table, spec=with_windows(spec, features.values()), rows=rows)


def _with_zoned(reading: ReadSettings, steps: Iterable[Step], lookup: str | None) -> ReadSettings:
    """For the source, or for the lookup with this fit_key."""
    zoned: dict[str, str] = {}
    for step, op in () if reading.source.timezone else ops_of(*steps):
        if zone := op.zone():
            looked_up = [o.to_json()["column"] for s, o in ops_of(step) if s.fit_key == lookup]
            zoned |= dict.fromkeys(looked_up if lookup else _columns_read(step), zone)
    return replace(reading, zoned=zoned)


def _columns_read(step: Step) -> tuple[str, ...]:
    """Without those that only pick and order its events."""
    return step.columns if step.needs_function else step.sources


def _texts(section: Entry, key: str) -> tuple[str, ...]:
    entry, found = section.find([key])
    with contextlib.suppress(JobError):
        return validate(tuple[str, ...], entry, key) if found else ()
    return ()
