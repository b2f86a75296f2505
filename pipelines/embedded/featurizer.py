"""Rows through an output's saved graph. Each gives its features, or the reason why it has none.

What a row gives never depends on the other rows of its batch, as a runner picks those.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...columns.arrays import is_finite, to_bool_array
from ...columns.coerce import Cells, coerce
from ...runtime.batch import Batch, constant_reason, run_rejecting_failures
from ...runtime.ledger import Ledger
from ...runtime.reading import good_batches
from ...runtime.typed_rows import wrong_as_a_whole
from ...schemas.errors import DataError, quoted
from ...schemas.job import RowSettings
from ...schemas.manifest import ASSETS
from ...sources import memory
from ...sources.base import Part, Rows, SourceFile
from ...sources.common.objects import cell_getter, numbered
from ...storage.disk import LocalPath
from ...storage.outputs import OutputFiles
from ...transforms.raw import raw_tensors, rows_per_call
from ...transforms.saved import load_graphs
from ...transforms.writing import MISSING, UNSEEN, TrainingOnlyFunctions, format_1_label_checks
from ..new_data import fitted_job, stored_features
from ..stages.transform import not_finite_reasons, unseen_label_reason
from .elements import Elements
from .feature_values import row_values

_MOST_ROWS, _MOST_VALUES = 4096, 1 << 20


@dataclass(frozen=True)
class Rejected:
    column: str | None
    reason: str


Outcome = tuple[int, dict[str, Any] | Rejected]
"""A row's index, and what became of it."""


class Featurizer:
    """One serves all threads of a process."""

    def __init__(self, files: OutputFiles) -> None:
        manifest = self._manifest = files.manifest
        job = fitted_job(manifest, [], {"where": None})
        self._graph, self._model_inputs = load_graphs(files)
        self._label_checks = TrainingOnlyFunctions(self._graph).label_checks(manifest.label)
        steps = {name: job.features[name] for name in manifest.label if name in job.features}
        self._label_checks |= format_1_label_checks(steps, manifest.features, files.root / ASSETS)

        used = manifest.columns_of(manifest.features)
        self.columns = {name: spec for name, spec in manifest.columns.items() if name in used}
        self._needed = manifest.columns_of(manifest.inputs)
        self._images = [name for name, spec in self.columns.items() if spec.kind.base == "image"]
        self._reading = job.rows.reading
        # An image's relative path starts beside this file, so from the worker's current folder.
        place = LocalPath(self._reading.resolve(memory.NAME))
        file = SourceFile(place, memory.NAME, 0, memory.Memory.name, "new")
        spellings = {name: spec.spelling for name, spec in self.columns.items()}
        self._part = Part(file, place, 0, 0, spellings=spellings)
        width = sum(spec.dense_width for spec in manifest.features.values())
        self._most_rows = max(1, min(_MOST_ROWS, _MOST_VALUES // width))

    def outcomes(self, elements: Elements) -> Iterator[Outcome]:
        """One for each row, in no fixed order."""
        cells = {name: self._with_either_mark(name, elements.cells(name)) for name in self.columns}
        rows, left = numbered(cells, 1, len(elements)), np.ones(len(elements), bool)
        for name, spec in self.columns.items():
            if cause := wrong_as_a_whole(cells[name], spec.kind):
                wrong = coerce(cells[name], spec.kind, spec.spelling)[1] & left
                yield from ((row, Rejected(name, cause)) for row in np.flatnonzero(wrong).tolist())
                left &= ~wrong
        lacking = {n: self._lacking(n, cells[n], elements) for n in cells if n not in self._needed}
        # The reader takes a batch's images either all for paths, or all for bytes.
        traits = [*lacking.values(), *(_are_text(cells[name]) for name in self._images)]
        for indexes in _alike(traits, left):
            names = [name for name in cells if not (name in lacking and lacking[name][indexes[0]])]
            some = cells if len(indexes) == rows.count else rows.cells(indexes)
            places, group = indexes.tolist(), numbered({n: some[n] for n in names}, 1, len(indexes))
            yield from ((places[row], outcome) for row, outcome in self._of_alike(group))

    def _with_either_mark(self, name: str, cells: Cells) -> Cells:
        """A column that was fitted with decimal commas takes "12.5" too, as in `transform`."""
        kind, spelling = self.columns[name].kind, self.columns[name].spelling
        if spelling.decimal != "," or not (wrong := coerce(cells, kind, spelling)[1]).any():
            return cells
        values, still_wrong = coerce(cells, kind, replace(spelling, decimal="."))
        if not (has_point := wrong & ~still_wrong).any():
            return cells
        given, numbers = cell_getter(cells), values.tolist()
        return [numbers[row] if fixed else given(row) for row, fixed in enumerate(has_point)]

    def _lacking(self, name: str, cells: Cells, elements: Elements) -> np.ndarray:
        """For a column that no input needs. Where it is optional, a missing value is a value."""
        column = self.columns[name]
        if not column.kind.is_required:
            return elements.lacks(name)
        values, wrong = coerce(cells, column.kind, column.spelling)
        return to_bool_array(values.is_null()) & ~wrong

    def _of_alike(self, rows: Rows) -> Iterator[Outcome]:
        schema = {name: self.columns[name].kind for name in rows.columns}
        settings, ledger = RowSettings(self._reading.with_schema(schema)), Ledger(keeps_all=True)
        names = list(stored_features(self._manifest, schema))
        for whole in good_batches(rows, self._part, settings, ledger):
            for batch in whole.slices(min(self._most_rows, rows_per_call(whole.columns, schema))):
                yield from self._features(batch, names, ledger)
        for reject in ledger.rejects:
            assert reject.row is not None
            yield reject.row, Rejected(reject.column, reject.reason)

    def _features(self, batch: Batch, names: list[str], ledger: Ledger) -> Iterator[Outcome]:
        compute = functools.partial(self._computed, names)
        try:
            batch, computed = run_rejecting_failures(
                batch, compute, ledger, next(iter(self._images), None)
            )
        except DataError:  # too many of one batch fail: that stops a run, but not a stream
            if len(batch) == 1:
                raise
            for half in batch.slices(-(-len(batch) // 2)):
                yield from self._features(half, names, ledger)
            return
        if computed is None:
            return
        (values, states), good = computed, np.ones(len(batch), bool)
        for bad, column, reason in self._faults(values, states):
            batch.without(bad & good, ledger, "bad feature", column, constant_reason(reason))
            good &= ~bad
        for row, is_good, *own in zip(batch.rows.tolist(), good, *values.values(), strict=True):
            if is_good:
                yield row, dict(zip(values, own, strict=True))

    def _computed(
        self, names: list[str], batch: Batch
    ) -> tuple[dict[str, list[Any]], dict[str, np.ndarray]]:
        """Each feature's value for each row, and each label's states."""
        manifest = self._manifest
        raw = raw_tensors(batch.columns, manifest.schema)
        stored = self._graph(raw)
        values = {n: row_values(n, manifest.features[n], stored, self._model_inputs) for n in names}
        for column, name in manifest.keys.items():
            if name in values and self.columns[column].kind.base == "string":
                values[name] = [key.decode() for key in values[name]]
        checks = {name: check for name, check in self._label_checks.items() if name in values}
        return values, {name: check(raw).numpy() for name, check in checks.items()}

    def _faults(
        self, values: Mapping[str, list[Any]], states: Mapping[str, np.ndarray]
    ) -> Iterator[tuple[np.ndarray, str | None, str]]:
        """What would keep a row out of the records, once the graph has run."""
        features = self._manifest.features
        for label, own in states.items():
            yield own == UNSEEN, features[label].columns[0], unseen_label_reason(label)
            yield own == MISSING, None, f"label {quoted(label)} has no value"
        for name, reason in not_finite_reasons(features).items():
            if name in values:
                yield ~np.fromiter(map(is_finite, values[name]), bool), None, reason


def _are_text(cells: Cells) -> np.ndarray:
    """An Arrow column has one type."""
    if isinstance(cells, list):
        return np.array([isinstance(cell, str) for cell in cells], bool)
    return np.zeros(len(cells), bool)


def _alike(traits: list[np.ndarray], among: np.ndarray) -> Iterator[np.ndarray]:
    """The indexes of each group of rows that agree in all these masks."""
    left = among.copy()
    while left.any():
        first = left.argmax()
        group = np.logical_and.reduce([left, *(mask == mask[first] for mask in traits)])
        yield np.flatnonzero(group)
        left &= ~group
