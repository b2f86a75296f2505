"""What a command shows: results as plain text, and progress on standard error."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from rich import progress as bars
from rich.cells import cell_len
from rich.console import Console

from ..notices import of_predictions
from ..pipelines.progress import Progress
from ..reports.summary_text import (
    detected_text,
    events_text,
    fitted_text,
    format_text,
    op_text,
    percent,
    role_text,
    type_text,
)
from ..runtime.description import ONNX_FILE, Description
from ..schemas.errors import brief, counted, listed, one_line, printable, quoted, shortened
from ..schemas.history.durations import as_duration
from ..schemas.manifest import REJECTS, REPORT, CheckResult, Manifest
from ..schemas.spelling import UNIT_NAMES

if TYPE_CHECKING:
    from ..pipelines.sinks.predictions import Predictions
    from ..reports.drift import Drift

_MOST_WARNINGS = 10


def print_table(rows: Iterable[Sequence[str]], align: str) -> None:
    """`align` has < or > for each column."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        line = "  ".join(
            c + g if a == "<" else g + c for c, g, a in zip(row, gaps, align, strict=True)
        )
        print(f"  {line}".rstrip())


def print_counts(manifest: Manifest) -> None:
    print_table(
        (
            (
                name,
                counted(split.rows, "row"),
                counted(len(split.shards), "shard"),
                _size(sum(s.bytes for s in split.shards)),
                "shuffled" * split.shuffled,
            )
            for name, split in manifest.splits.items()
        ),
        "<>>><",
    )
    rows = manifest.rows
    print(
        f"Read {counted(rows.read, 'row')}: {rows.written:,} written, {rows.rejected:,} rejected, "
        f"{rows.filtered:,} filtered out."
    )
    if downsampled := sum(split.downsampled for split in manifest.splits.values()):
        print(f"Of those filtered out, downsample left out {downsampled:,}.")
    if manifest.skipped_files:
        print(f"Skipped {counted(manifest.skipped_files, 'file')} in partitions that fail `where`.")
    if manifest.rejects:
        reasons = [f"{count:,} {reason}" for reason, count in manifest.rejects.items()]
        print(f"In {REJECTS}/: {', '.join(reasons)}.")
    _print_events(manifest)
    files = sum(group.count for group in manifest.file_groups)
    for group in sorted(manifest.file_groups, key=lambda group: -group.count)[:5]:
        where = f" ({counted(group.count, 'file')})" if files > 1 else ""
        print(f"Detected: {detected_text(manifest.detected[group.names[0]])}{where}.")


def _print_events(manifest: Manifest) -> None:
    for name, table in manifest.events.items():
        rejects = f" (see {REJECTS}/)" * bool(table.rows and table.rows.rejected)
        shares = (
            f"{percent(split.without_history[name] / split.good)} of {split_name}"
            for split_name, split in manifest.splits.items()
            if split.rows and name in split.without_history
        )
        print(printable(f"Events {quoted(name)}, {events_text(table)}{rejects}."))
        tolerance = as_duration(table.tolerance or 0)
        print(f"  No history: {', '.join(shares)}. Tolerance: {tolerance}.")


def print_output(
    manifest: Manifest, split: str, rows: Sequence[dict[str, Any]], tokens: Sequence[dict[str, Any]]
) -> None:
    print(f"Fit {manifest.fit_id}\n\nSplits, as {format_text(manifest)}")
    print_counts(manifest)
    print("\nFeatures")
    print_features(manifest)
    if rows:
        print(f"\nFirst rows of {split}")
        print_rows(rows, tokens)
    if manifest.warnings:
        print(printable("\n  ".join(["\nWarnings", *manifest.warnings])))


def print_summary(manifest: Manifest, place: str, seconds: float) -> None:
    features = counted(len(manifest.features), "feature")
    print(printable(f"Wrote {place} in {seconds:.1f} s, with {features}."))
    print_counts(manifest)
    _print_checks(manifest.checks)
    for name, ids in manifest.extended.items():
        start, end = ids["new_ids"]
        if end > start:
            print(
                f"Extended {quoted(name)} by {counted(end - start, 'token')}; its OOV ids now "
                f"start at {end:,}."
            )
    print(printable(f"Report: {place}/{REPORT}"), flush=True)
    for warning in manifest.warnings[:_MOST_WARNINGS]:
        print(printable(f"warning: {warning}"), file=sys.stderr)
    if (more := len(manifest.warnings) - _MOST_WARNINGS) > 0:
        print(f"The report has {counted(more, 'more warning')}.", file=sys.stderr)


def print_export(description: Description, place: str) -> None:
    gives = "" if description.has_model else " With no model, it gives the features."
    print(printable(f"Wrote {place}, of fit {description.fit_id}.{gives}"))
    has_text = description.format == "savedmodel"
    if has_text:
        print("serve_examples takes raw tf.Examples. serving_default and serve_text take:")
    else:
        outputs = shortened(
            ", ".join([description.valid_output, *description.outputs.values()]), 200
        )
        print(printable(f"{ONNX_FILE} gives {outputs}. It takes:"))
    rows = []
    for name, column in description.input_columns.items():
        notes = [f"column {quoted(name)}"] if name != column.serving_name else []
        if column.kind.base == "timestamp":
            unit = UNIT_NAMES[column.spelling.epoch_unit or "s"]
            notes.append("epoch seconds" + f"; in serve_text, ISO 8601 or epoch {unit}" * has_text)
        if column.spelling.unit and has_text:
            notes.append(f"in serve_text, with or without {column.spelling.unit}")
        if column.spelling.decimal == "," and has_text:
            notes.append("in serve_text, with a decimal comma")
        rows.append((column.serving_name, column.type, "; ".join(notes)))
    print_table(rows, "<<<")
    for name, table in description.events.items():
        keys = listed(list(table.row_key))
        print(printable(f"With --events {name}=PATH, a row needs {keys} in place of those events."))


def print_predictions(result: Predictions, place: str, seconds: float) -> None:
    files = counted(len(result.paths), "file")
    print(printable(f"Wrote {place} in {seconds:.1f} s: {counted(result.rows, 'row')} in {files}."))
    for warning in of_predictions(result.warnings, result.errors, result.first_error):
        print(printable(f"warning: {warning}"), file=sys.stderr)


def print_features(manifest: Manifest) -> None:
    rows = []
    for name, spec in manifest.features.items():
        steps = [
            f"{op_text(op)}: {text}" if (text := fitted_text(op)) else op_text(op)
            for op in spec.ops
        ] or [""]
        rows.append((name + role_text(name, manifest), type_text(spec), steps[0]))
        rows += [("", "", step) for step in steps[1:]]
    print_table(rows, "<<<")
    renamed = [
        (name, column.serving_name)
        for name, column in manifest.columns.items()
        if name != column.serving_name
    ]
    if renamed:
        print("\nColumns with another name in serving_default")
        print_table(renamed, "<<")


def print_rows(rows: Sequence[dict[str, Any]], tokens: Sequence[dict[str, Any]]) -> None:
    """A line per feature, and a column per row."""

    def cell(name: str, row: dict[str, Any], decoded: dict[str, Any]) -> str:
        value = row[name]
        if len(str(value)) > 200 and isinstance(value, list) and isinstance(value[0], list):
            return f"{len(value)} x {len(value[0])} …"
        text = brief(value)
        if name in decoded:
            text += " (OOV)" if decoded[name] is None else f" {brief(decoded[name])}"
        return shortened(text, 40)

    pairs = list(zip(rows, tokens, strict=True))
    table = [(name, *(cell(name, *pair) for pair in pairs)) for name in rows[0]]
    print_table(table, "<" * (len(rows) + 1))


def print_drift(drift: Drift) -> None:
    def share(value: float | None) -> str:
        return "" if value is None else f"{value:.1%}"

    rows = [("column", "distance", "", "missing", "OOV", "out of range", "above threshold")]
    for name, column in drift.columns.items():
        distance = "" if column.distance is None else f"{column.distance:.4f}"
        metric = {"l_infinity": "L-inf", "jensen_shannon": "JS"}[column.metric] if distance else ""
        rows.append(
            (
                name,
                distance,
                metric,
                f"{column.missing_change:+.1%}",
                share(column.oov_rate),
                share(column.out_of_range),
                ", ".join(column.alarms),
            )
        )
    print_table(rows, "<><>>><")
    _print_checks(drift.checks)
    print(printable("\n".join([*drift.causes, drift.verdict])))
    for warning in drift.warnings:
        print(printable(f"warning: {warning}"), file=sys.stderr)


def _print_checks(results: Sequence[CheckResult]) -> None:
    if results:
        passed = sum(result.outcome == "passed" for result in results)
        print(f"Passed {passed} of {counted(len(results), 'check')}.")


def _size(size: float) -> str:
    unit = min((len(str(int(size))) - 1) // 3, 4)
    return f"{size / 1000**unit:.{min(unit, 1)}f} {('B', 'kB', 'MB', 'GB', 'TB')[unit]}"


class _Bars(Progress):
    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._current: tuple[str, bars.TaskID] | None = None

    def update(self, phase: str, done: int, total: int | None) -> None:
        if self._current is None or self._current[0] != phase:
            self._display.start()
            self._current = (phase, self._display.add_task(phase, total=None))
        self._display.update(self._current[1], completed=done, total=total)

    def note(self, text: str) -> None:
        self._display.console.print(text, markup=False, soft_wrap=True)


class _Lines(Progress):
    def __init__(self) -> None:
        self._start = time.monotonic()
        self._shown: tuple[str, int] | None = None

    def update(self, phase: str, done: int, total: int | None) -> None:
        """A line when a phase ends, and at each quarter of a long one."""
        state = (phase, 4 * done // total if total else 0)
        if state != self._shown and (state[1] == 4 or (state[1] and (total or 0) >= 40)):
            self.note(f"{phase}: {done}/{total} ({time.monotonic() - self._start:.1f} s)")
        self._shown = state

    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def shown_progress() -> Iterator[Progress]:
    """Bars on a terminal, and a line per phase in a log."""
    if not sys.stderr.isatty():
        yield _Lines()
        return
    columns = (
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
    )
    display = bars.Progress(
        *columns, console=Console(file=sys.stderr), refresh_per_second=4, redirect_stdout=False
    )
    try:
        yield _Bars(display)
    finally:
        if display.live.is_started:
            display.stop()
