"""A job that is fitted on every row of a DataFrame, with its label given beside them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ...runtime.ledger import Reject
from ...runtime.reading import may_pass
from ...runtime.typed_rows import typed_columns
from ...schemas.errors import DataError, JobError, counted, listed, warn
from ...schemas.graph import Step, ops_of, walk
from ...schemas.job import Job
from ...schemas.job_file.changes import Change
from ...schemas.manifest import REJECTS
from ...schemas.settings import TRAIN, OutputSettings, Splits
from ...schemas.spelling import ANY_UNIT
from ...sources import memory
from ...sources.file_search import SourceFiles
from ...sources.names import ColumnNames, folded
from ...storage.disk import LocalPath
from ...storage.locate import Path
from ...storage.location import os_errors_explained
from ...storage.outputs import OutputFiles
from ...storage.publishing import publishing
from ...transforms.user_code.plugins import plugin_errors_explained
from ..checked_job import CheckedJob
from ..fit_stages import local_analysis
from ..launch import side_files
from ..logs import quiet_dependencies
from ..progress import Progress
from ..run import add_stages
from ..runners.threads import ThreadRunner
from ..stages.stage import Chain

_OUTPUT = OutputSettings(shards=1, shuffle=False, sample_rows=0, format="parquet")


def fit_frame(
    given: Path | Mapping[str, Any],
    changes: Sequence[Change],
    frame: pd.DataFrame,
    y: Any,
    scratch: str,
) -> tuple[OutputFiles, np.ndarray]:
    """An output in `scratch`, and a mask of the rows that it has: those that pass `where`."""
    checked = CheckedJob.of(given, has_data=True, changes=changes)
    target = LocalPath(scratch) / "output"
    if checked.job.events:
        raise JobError(
            f"{checked.job.places['events']}: a transformer gets some rows at a time, without "
            "their past. Run the job, and use its output's to_matrix and transform."
        )
    with quiet_dependencies(), os_errors_explained(), plugin_errors_explained():
        if y is not None:
            checked, frame = _with_labels(checked, frame, y)
        job, function = checked.traced(warn)
        job = _for_inputs(job, frame)
        if y is None and (absent := _absent(job.rows.targets, frame)):
            raise DataError(f"target_encode needs {listed(absent)}, which X lacks. Pass it as y.")
        with publishing(target, overwrite=False) as publisher:
            chain = Chain(publisher.work)
            spilled = memory.spill(frame, job.rows.reading, chain.work.root / "data", TRAIN)
            files, tables = chain.given("files", SourceFiles(spilled)), side_files(job, target)
            analyze = local_analysis(function, target, scratch)
            add_stages(chain, job, files, publisher, None, function, analyze, tables, "")
            ThreadRunner(scratch, Progress()).run(chain)
    output = OutputFiles(target)
    _refuse_rejects(output)
    return output, _passing(job, frame, output)


def _with_labels(
    checked: CheckedJob, frame: pd.DataFrame, y: Any
) -> tuple[CheckedJob, pd.DataFrame]:
    """`y` is the label's column where that is the label's alone. Otherwise it is its value."""
    job, values = checked.job, pd.DataFrame(y)
    if len(values) != len(frame):
        raise DataError(f"X has {len(frame):,} rows, and y has {len(values):,}. Give one for each.")
    if set(job.labels) == set(values.columns):
        values = values[list(job.labels)]
    if job.labels and len(job.labels) != values.shape[1]:
        raise DataError(
            f"y has {counted(values.shape[1], 'column')}. Give those of {listed(job.labels)}."
        )
    used = {name for step in _inputs(job).values() for name in step.columns}
    absent = _absent([name for name in job.schema if name not in job.keys], frame)
    added: dict[str, Any] = {}
    changes: list[Change] = []
    for label, (_, own) in zip(job.labels, values.items(), strict=False):
        step, cells = job.features.get(label), own.array
        if step is None or step.needs_function:
            added |= {absent[0]: cells} if len(absent) == 1 else {}
        elif _is_of_one_column(step) and step.columns[0] not in used:
            added[step.columns[0]] = cells
        else:
            is_amount = own.dtype.kind in "bfiu" and (step.type.base == "bool" or not step.type.ids)
            added[column := f"y: {label}"] = cells
            chain = {"from": column, "ops": [] if is_amount else ["vocabulary"]}
            changes.append(Change.named("schema", column, "float64" if is_amount else "string"))
            changes.append(Change.named("features", label, chain))
    replaced = [name for name in frame.columns if folded(str(name)) in map(folded, added)]
    frame = frame.drop(columns=replaced).assign(**added)
    return checked.changed(changes), frame


def _absent(names: Iterable[str], frame: pd.DataFrame) -> list[str]:
    present = set(map(folded, memory.column_names(frame) or ()))
    return [name for name in names if folded(name) not in present]


def _is_of_one_column(step: Step) -> bool:
    return len(step.columns) == 1 and all(op.is_for_chains for _, op in ops_of(step))


def _inputs(job: Job) -> dict[str, Step]:
    others = {*job.labels, job.weight, *job.keys.values()}
    return {name: step for name, step in job.features.items() if name not in others}


def _for_inputs(job: Job, frame: pd.DataFrame) -> Job:
    """Without what only training needs, and with every row in train.

    A fold or a resample has other counts than the data, so only the checks with an expr stay.
    """
    rows, features = job.rows, _inputs(job)
    steps = walk(features.values(), targets=True)
    needed = {name for step in steps for name in step.columns}
    if job.preprocessing_fn:
        needed |= rows.schema.keys() - job.keys.keys()
    absent = set(_absent(rows.schema.keys() - needed, frame))
    where = tuple(condition for condition in rows.where if absent.isdisjoint(condition.columns))
    targets = frozenset(name for step in steps if step.target for name in step.target.columns)
    splits = Splits(seed=rows.splits.seed, duplicates=rows.splits.duplicates)
    if targets and rows.splits.by:  # both decide which rows a row is encoded from
        splits = replace(rows.splits, fractions={TRAIN: 1})
    elif targets and rows.splits.time:
        splits = rows.splits
    lacked = absent | {name for own in job.label_steps.values() for name in own.columns} - needed
    checks = tuple(
        check for check in rows.checks if check.tree and lacked.isdisjoint(check.columns)
    )
    needed |= {name for condition in where for name in condition.columns}
    needed |= {name for check in checks for name in check.columns}
    needed |= {*splits.by, *([splits.time.column] if splits.time else ())}
    reading = rows.reading.with_schema({n: kind for n, kind in rows.schema.items() if n in needed})
    used = {step.fit_key: step for step in steps}
    return replace(
        job,
        rows=replace(
            rows,
            reading=reading.with_source(max_rejects=1),
            where=where,
            checks=checks,
            splits=splits,
            targets=targets,
            classes={},
            kept_share=1,
        ),
        features=features,
        labels=tuple(name for name in job.labels if name not in job.features),
        weight=None if job.weight in job.features else job.weight,
        keys={},
        lookups={
            name: replace(table, step=used[table.step.fit_key])
            for name, table in job.lookups.items()
            if table.step.fit_key in used
        },
        output=_OUTPUT,
    )


def _refuse_rejects(output: OutputFiles) -> None:
    for name in (name for name in sorted(output.manifest.files) if name.startswith(REJECTS)):
        first = json.loads((output.root / name).read().splitlines()[0])
        raise DataError(
            f"{Reject(**first)} A transformer can't leave rows out, so mend or drop the "
            f"{counted(output.manifest.rows.rejected, 'bad row')}."
        )


def _passing(job: Job, frame: pd.DataFrame, output: OutputFiles) -> np.ndarray:
    names = {name for condition in job.rows.where for name in condition.columns}
    table = memory.TableCells(frame, ColumnNames.of(job.rows.reading))
    schema = {n: replace(job.schema[n], wide=job.schema[n].base == "float") for n in names}
    spellings = {
        name: replace(output.manifest.columns[name].spelling, unit=ANY_UNIT) for name in names
    }
    columns, _ = typed_columns({name: table.cells(name) for name in names}, schema, spellings, {})
    return may_pass(job.rows.where, columns, {}, len(frame))
