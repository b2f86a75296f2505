"""What each command does. A function here has its command's name, and may return an exit status."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
import re
import shlex
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .. import output as api
from ..columns.arrays import as_text
from ..schemas.errors import JobError, OutputError, counted, one_line, printable, quoted
from ..schemas.job_file.document import parse_document
from ..storage.locate import locate
from ..storage.location import os_errors_explained
from ..storage.outputs import OutputFiles
from ..storage.ownership import check_replaceable
from . import printing
from .events import named_events
from .printing import shown_progress

if TYPE_CHECKING:
    from ..pipelines.launch import Launch


def demo_data(arguments: Namespace) -> None:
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


def init(arguments: Namespace) -> None:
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
        text, guesses = draft_job(arguments.data, arguments.label, _settings(arguments), folder)
        if path != "-":
            locate(path).make_parents()
            locate(path).resolved().write(text.encode())
    if path == "-":
        print(text, end="")
        return
    print("\n  ".join([one_line(f"Wrote {path}. It holds these guesses:"), *guesses]))
    checks = sum(guess.startswith("CHECK") for guess in guesses)
    first = f"Settle {counted(checks, 'line')} marked CHECK" if checks else "Read it over"
    print(one_line(f"{first}, then: skewless run {shlex.quote(path)}"))


def run(arguments: Namespace) -> None:
    from ..pipelines.run import run_job

    started = time.monotonic()
    with _launch(arguments) as launch:
        path, _ = run_job(arguments.job, arguments.output, arguments.extend, launch)
    printing.print_summary(api.load(path).manifest, str(locate(path)), time.monotonic() - started)


@contextlib.contextmanager
def _launch(arguments: Namespace) -> Iterator[Launch]:
    """The commands that take one print their own warnings, which Python's calls would repeat."""
    from ..pipelines.launch import Launch

    overwrite, resume = (getattr(arguments, name, False) for name in ("overwrite", "resume"))
    with shown_progress() as progress, os_errors_explained():
        yield Launch(arguments.beam_args, overwrite, None, arguments.verbose, progress, resume)


def inspect(arguments: Namespace) -> None:
    output = api.load(arguments.folder)
    output.manifest.split(arguments.split)
    rows, tokens = _first_rows(output, arguments.split, arguments.rows)
    if arguments.json:
        _print_json(
            dataclasses.asdict(output.manifest) | {"first_rows": rows, "first_rows_tokens": tokens}
        )
        return
    printing.print_splits(output.manifest)
    print("\nFeatures")
    printing.print_features(output.manifest)
    if rows:
        print(f"\nFirst rows of {arguments.split}")
        printing.print_rows(rows, tokens)
    if output.manifest.warnings:
        print(printable("\n  ".join(["\nWarnings", *output.manifest.warnings])))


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


def export(arguments: Namespace) -> None:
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
    printing.print_export(Description.read(locate(arguments.to)), arguments.to)


def predict(arguments: Namespace) -> None:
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
            _settings(arguments),
            launch,
            *named_events(arguments),
        )
    printing.print_predictions(result, str(target), time.monotonic() - started)


def verify(arguments: Namespace) -> None:
    for check in api.load(arguments.folder).verify(arguments.export):
        print(f"ok  {check}")


def apply(arguments: Namespace) -> None:
    from ..pipelines.new_data import NewData, apply_output

    started, target = time.monotonic(), locate(arguments.output)
    files = OutputFiles(locate(arguments.folder))
    data = NewData(files, arguments.data, _settings(arguments), *named_events(arguments))
    with _launch(arguments) as launch:
        apply_output(data, target, launch)
    printing.print_summary(OutputFiles(target).manifest, str(target), time.monotonic() - started)


def drift(arguments: Namespace) -> int:
    from ..pipelines.jobs import load_job
    from ..pipelines.new_data import NewData, drift_from

    thresholds = dataclasses.asdict(load_job(arguments.job).drift) if arguments.job else None
    files = OutputFiles(locate(arguments.folder))
    data = NewData(
        files, arguments.data, _settings(arguments), *named_events(arguments), thresholds
    )
    with _launch(arguments) as launch:
        result = drift_from(data, locate(arguments.report) if arguments.report else None, launch)
    if arguments.json:
        _print_json(result.to_json())
    else:
        printing.print_drift(result)
    return 1 if result.drifted else 0


def schema(arguments: Namespace) -> None:
    from ..pipelines.jobs import json_schema

    _print_json(json_schema(arguments.plugin))


def _print_json(value: Any) -> None:
    json.dump(value, sys.stdout, indent=1)
    print()


def _settings(arguments: Namespace) -> dict[str, Any]:
    """From --source KEY=VALUE. A list, a number or a bool is as in a job file; the rest is text."""
    settings: dict[str, Any] = {}
    for pair in arguments.source:
        key, equals, text = pair.partition("=")
        if not equals:
            raise JobError(
                f"--source {quoted(pair)}: write KEY=VALUE, as in --source delimiter=';'."
            )
        is_yaml = re.fullmatch(r'\[.*\]|".*"|true|false|null|-?\d+(\.\d+)?', text)
        settings[key] = (
            parse_document(text.encode(), f"--source {key}").plain() if is_yaml else text
        )
    return settings
