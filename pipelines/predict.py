"""`predict`: raw files through an export, to Parquet with a row for each of theirs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..runtime.description import Description
from ..runtime.export.files import ExportFiles
from ..runtime.history.named import require_all
from ..schemas.errors import DataError, JobError, argument, quoted, warn
from ..schemas.job import ReadSettings, RowSettings
from ..sources.names import ColumnNames
from ..storage.location import Location
from ..storage.nesting import PREDICTIONS
from ..storage.publishing import publishing
from .held_events import NamedEvents
from .jobs import load_job
from .launch import Launch
from .new_source import NewSource, source_section
from .sinks.predictions import ERROR, Predictions
from .stages.plan import Plan
from .stages.predict import Predict
from .stages.publish import add_publishing
from .stages.stage import Chain


def predict_files(
    export: ExportFiles,
    paths: Sequence[str],
    target: Location,
    keep: Sequence[str],
    source: Mapping[str, Any],
    launch: Launch,
    events: Mapping[str, Any],
    tolerance: Mapping[str, Any] | None,
) -> Predictions:
    about = export.description
    require_all(about.events, events)
    columns = {name: c for name, c in about.columns.items() if not c.kind.of_events}
    names = ColumnNames(columns, {n: c.serving_name for n, c in columns.items()})
    keep = [next(iter(names.named_by(name)), name) for name in keep]
    kept = list(dict.fromkeys([*about.keys, *keep]))
    if ERROR in kept:
        raise JobError(f'Column "{ERROR}" can\'t be kept, as predict writes its own. Rename it.')
    settings = _settings(replace(about, columns=columns), paths, kept, source)
    needs_beam = about.format != "onnx" or launch.beam_args
    start = launch.started if needs_beam else launch.started_in_threads
    with (
        start(RowSettings(settings), target) as (runner, found),
        publishing(target, launch.overwrite, PREDICTIONS) as publisher,
    ):
        chain = Chain(publisher.work)
        named = NamedEvents(about.events, about.limits)
        tables = named.tables(events, tolerance, target=target)
        needed = {*about.inputs, *tables.row_columns}
        new = NewSource(settings, columns, about.formats, needed, about.label_columns)
        reading = new.reading(launch, found, chain.work)
        kept = _present(kept, keep, reading)
        wanted = {*needed, *kept}
        reading = reading.with_schema({n: k for n, k in reading.schema.items() if n in wanted})
        export.copy_to(copy := chain.work.root / "export")  # workers may not see the export

        ranges = chain.add(Plan(launch.files(found, RowSettings(reading), chain), reading))
        predictions = chain.add(Predict(ranges, copy, reading, kept, chain.given("events", tables)))
        add_publishing(chain, predictions, publisher)
        runner.run(chain)
        result = predictions.load()
    for name in (name for name in about.keys if name not in kept):
        warn(f"The data lacks the key {quoted(name)}, so the predictions do too.")
    return result


def _settings(
    about: Description, paths: Sequence[str], kept: Sequence[str], changes: Mapping[str, Any]
) -> ReadSettings:
    schema = dict.fromkeys(kept, "optional string") | {n: c.type for n, c in about.columns.items()}
    job = {
        "source": source_section(about.source, paths, {**changes, "where": None}),
        "schema": schema,
        "limits": about.limits,
        "features": dict.fromkeys(about.features),
    }
    reading = load_job(job, only_features=()).rows.reading
    return replace(reading, place=argument("--source", "source"))


def _present(kept: Sequence[str], asked_for: Sequence[str], reading: ReadSettings) -> list[str]:
    for name in (name for name in asked_for if name not in reading.schema):
        raise DataError(
            f"{argument('--keep', 'keep')}: the data has no column {quoted(name)}. Check its name."
        )
    return [name for name in kept if name in reading.schema]
