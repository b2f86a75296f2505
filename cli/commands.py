"""What each command does. A function has its command's name, and returns what --json prints."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import shlex
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .. import output as api
from ..columns.arrays import as_text
from ..schemas.errors import (
    JobError,
    OutputError,
    SkewlessError,
    counted,
    one_line,
    printable,
    warn,
)
from ..schemas.job_file.document import wrap_document
from ..schemas.manifest import REPORT
from ..storage.locate import locate
from ..storage.location import Location, os_errors_explained
from ..storage.outputs import OutputFiles
from ..storage.ownership import check_replaceable
from . import printing
from .events import named_events
from .printing import shown_progress
from .results import Result, as_json, failure
from .values import job_changes, source_settings

if TYPE_CHECKING:
    from ..pipelines.launch import Launch


class _Drifted(SkewlessError):
    kind = "drift"


def demo_data(arguments: Namespace) -> Result:
    from .demo_data import demo_files

    with os_errors_explained():
        tables = {locate(arguments.to) / name: table for name, table in demo_files().items()}
        contents = {file: table.to_csv(index=False).encode() for file, table in tables.items()}
        for file, data in contents.items():
            if file.read_if_there() not in (None, data):
                raise JobError(f"{file}: it exists already, with other data. Name another folder.")
        for file, data in contents.items():
            file.make_parents()
            file.write(data)
            print(printable(f"Wrote {len(tables[file]):,} made-up trips to {file}"))
    return {"files": [file.path for file in tables]}


def init(arguments: Namespace) -> Result:
    from ..inference.job_writer import draft_job
    from ..pipelines.jobs import is_job_file

    path = arguments.job
    if path != "-" and os.path.exists(path) and not arguments.overwrite:
        raise JobError(
            f"{path}: it exists already. Name another file with -o, or pass --overwrite."
        )
    if os.path.realpath(path) == os.path.realpath(arguments.data):
        raise OutputError(
            f"{path}: that is the data itself, so it is left alone. Name another file with -o."
        )
    with os_errors_explained():
        if path != "-":
            check_replaceable(locate(path), "a job file", functools.partial(is_job_file, path))
        folder = os.path.dirname(os.path.abspath(path))
        source = wrap_document(source_settings(arguments)).plain()
        text, guesses = draft_job(arguments.data, arguments.label, source, folder)
        if path != "-":
            locate(path).make_parents()
            locate(path).resolved().write(text.encode())
    checks = [guess for guess in guesses if guess.startswith("CHECK")]
    result = {"text": text, "guesses": guesses, "to_check": checks}
    if path == "-":
        print(text, end="")
        return {"job": None} | result
    print("\n  ".join([one_line(f"Wrote {path}. It holds these guesses:"), *guesses]))
    first = f"Settle {counted(len(checks), 'line')} marked CHECK" if checks else "Read it over"
    print(one_line(f"{first}, then: skewless run {shlex.quote(path)}"))
    return {"job": locate(path).path} | result


def run(arguments: Namespace) -> Result:
    from ..pipelines.run import run_job

    started, changes = time.monotonic(), job_changes(arguments)
    with _launch(arguments) as launch:
        path, _ = run_job(arguments.job, arguments.output, arguments.extend, launch, changes)
    return _summary(locate(path), time.monotonic() - started)


def _summary(output: Location, seconds: float) -> Result:
    """Of `run` and `apply`."""
    manifest = OutputFiles(output).manifest
    printing.print_summary(manifest, str(output), seconds)
    return {
        "output": output.path,
        "report": (output / REPORT).path,
        "fit_id": manifest.fit_id,
        "splits": {name: split.rows for name, split in manifest.splits.items()},
        "rows": manifest.rows,
        "rejects": manifest.rejects,
        "checks": manifest.checks,
        "extended": manifest.extended,
        "seconds": round(seconds, 1),
        "warnings": manifest.warnings,
    }


@contextlib.contextmanager
def _launch(arguments: Namespace) -> Iterator[Launch]:
    """The commands that take one print their own warnings, which Python's calls would repeat."""
    from ..pipelines.launch import Launch

    overwrite, resume = (getattr(arguments, name, False) for name in ("overwrite", "resume"))
    with shown_progress() as progress, os_errors_explained():
        yield Launch(arguments.beam_args, overwrite, None, arguments.verbose, progress, resume)


def inspect(arguments: Namespace) -> Result:
    output = api.load(arguments.folder)
    output.manifest.split(arguments.split)
    rows, tokens = _first_rows(output, arguments.split, arguments.rows)
    if not arguments.json:
        printing.print_output(output.manifest, arguments.split, rows, tokens)
    return dataclasses.asdict(output.manifest) | {"first_rows": rows, "first_rows_tokens": tokens}


def _first_rows(
    output: api.Output, split: str, count: int
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """As plain values; and for features that end in a vocabulary, the tokens."""
    if not count or not output.splits[split]:
        return [], []
    from ..serving.verify.findings import by_row
    from ..transforms.ops.registry import id_source

    manifest = output.manifest
    names = list(manifest.features)
    batch = next(iter(output.dataset(split, count, shuffle=False, lists="ragged", features=names)))
    if manifest.label:
        features, labels, *weight = batch
        batch = features | (labels if len(manifest.label) > 1 else {manifest.label[0]: labels})
        batch |= {manifest.weight: weight[0]} if weight else {}
    columns, tokens = {}, {}
    for name, spec in manifest.features.items():
        is_image = spec.layout == "image"
        columns[name] = [
            f"image {' x '.join(map(str, v.shape))}" if is_image else _plain(v)
            for v in by_row(batch[name])
        ]
        if spec.dtype == "int64" and id_source(spec)[1] == "tokens":
            with contextlib.suppress(JobError):
                tokens[name] = _plain(output.decode(name, batch[name]))
    rows = range(min(count, output.splits[split]))

    def transposed(by_name: dict[str, list[Any]]) -> list[dict[str, Any]]:
        return [{name: values[row] for name, values in by_name.items()} for row in rows]

    return transposed(columns), transposed(tokens)


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return as_text(value) if isinstance(value, bytes) else value


def export(arguments: Namespace) -> Result:
    os.environ["KERAS_BACKEND"] = "tensorflow"  # a .keras file loads under any
    from ..runtime.description import Description

    api.load(arguments.folder).export(
        arguments.model,
        arguments.to,
        format=arguments.format,
        decode=arguments.decode,
        overwrite=arguments.overwrite,
        allow_other_fit=arguments.allow_other_fit,
        verbose=arguments.verbose,
    )
    about = Description.read(folder := locate(arguments.to))
    printing.print_export(about, arguments.to)
    return {
        "export": folder.path,
        "format": about.format,
        "fit_id": about.fit_id,
        "inputs": {column.serving_name: column.type for column in about.input_columns.values()},
    }


def predict(arguments: Namespace) -> Result:
    from ..pipelines.predict import predict_files
    from ..runtime.export.files import ExportFiles

    started, target = time.monotonic(), locate(arguments.output)
    with _launch(arguments) as launch:
        export = ExportFiles(locate(arguments.export))
        result = predict_files(
            export,
            arguments.data,
            target,
            arguments.keep,
            source_settings(arguments),
            launch,
            *named_events(arguments),
        )
    seconds = time.monotonic() - started
    printing.print_predictions(result, str(target), seconds)
    return {
        "output": target.path,
        "files": [(target / path).path for path in result.paths],
        "fit_id": result.fit_id,
        "rows": result.rows,
        "errors": result.errors,
        "first_error": result.first_error,
        "seconds": round(seconds, 1),
        "warnings": result.warnings,
    }


def verify(arguments: Namespace) -> Result:
    from ..serving.verify import verifier

    files = OutputFiles(locate(arguments.folder))
    export, log = (None if p is None else locate(p) for p in (arguments.export, arguments.log))
    with os_errors_explained():
        findings = verifier.verify(files, export, log)
    for check in findings.passed:
        print(f"ok  {check}")
    about = {"output": files.folder.path, "fit_id": files.manifest.fit_id}
    return about | {"passed": findings.passed} | findings.details


def apply(arguments: Namespace) -> Result:
    from ..pipelines.new_data import NewData, apply_output

    started, target = time.monotonic(), locate(arguments.output)
    files = OutputFiles(locate(arguments.folder))
    data = NewData(files, arguments.data, source_settings(arguments), *named_events(arguments))
    with _launch(arguments) as launch:
        apply_output(data, target, launch)
    return _summary(target, time.monotonic() - started)


def drift(arguments: Namespace) -> Result:
    from ..pipelines.jobs import load_job
    from ..pipelines.new_data import NewData
    from ..pipelines.new_data.drift import drift_from

    changes, thresholds, checks = job_changes(arguments), None, None
    if arguments.job:
        job = load_job(arguments.job, changes=changes)
        thresholds, checks = dataclasses.asdict(job.drift), job.document.get("checks") or []
    elif changes:
        raise JobError("--set changes the job file that --job names. Add --job JOB.")
    for change in (change for change in changes if change.path[0] == "source"):
        warn(f"{change.entry.place} does not change how drift reads DATA. --source does.")
    files = OutputFiles(locate(arguments.folder))
    data = NewData(
        files,
        arguments.data,
        source_settings(arguments),
        *named_events(arguments),
        thresholds,
        checks,
    )
    with _launch(arguments) as launch:
        result = drift_from(data, locate(arguments.report) if arguments.report else None, launch)
    printing.print_drift(result)
    return result.to_json() | (failure(_Drifted(result.verdict)) if result.drifted else {})


def schema(arguments: Namespace) -> None:
    from ..pipelines.jobs import json_schema

    print(as_json(json_schema(arguments.plugin)))
