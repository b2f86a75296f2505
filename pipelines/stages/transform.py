"""Runs the saved graph over ranges, and counts how its ids are used."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...columns.arrays import any_item
from ...columns.examples import Field
from ...reports.usage import IdCounter
from ...schemas.errors import JobError, quoted
from ...schemas.job import RowSettings
from ...schemas.manifest import GRAPH
from ...storage.disk import LocalPath
from ...transforms.label_check import LabelCheck, label_check
from ...transforms.lazy import tf
from ...transforms.raw import raw_tensors, rows_per_call
from ...transforms.records import to_fields
from ...transforms.saved import SavedTransform
from ..rows.batch import Batch, always, surviving
from ..rows.ledger import Ledger
from ..rows.reading import read_batches
from ..sources.base import Part
from ..sources.common.objects import as_json
from .plan import Ranges
from .save_graph import Graph
from .stage import Artifact, ParallelStage

Fields = dict[str, dict[str, Field]]
IdUsage = dict[str, dict[str, dict[str, Any]]]
"""By split and feature, as in statistics.json."""

_MOST_ROWS = 32_768
_MOST_VALUES = 8 << 20


@dataclass
class Transformed:
    """What became of one task's rows."""

    ledger: Ledger
    counts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By split, for an IdCounter."""


def id_usage(graph: Graph, results: Sequence[Transformed]) -> IdUsage:
    counter = IdCounter(graph.features)
    return {
        split: counter.to_json([r.counts[split] for r in results if split in r.counts])
        for split in dict.fromkeys(split for result in results for split in result.counts)
    }


@dataclass
class CountIds(ParallelStage[list[Part], Transformed, IdUsage]):
    """Transforms rows only to count their ids."""

    ranges: Artifact[Ranges]
    graph: Artifact[Graph]
    rows: RowSettings
    title = "Transforming"

    def tasks(self) -> list[list[Part]]:
        return self.ranges.load().ranges

    def prepare(self, scratch: str) -> None:
        folder = (self.work.output / GRAPH).on_disk(scratch)
        self._transformer = Transformer(self.graph.load(), folder, self.rows, checks_labels=False)

    def run(self, index: int, task: list[Part]) -> Transformed:
        result = Transformed(Ledger())
        for _ in self._transformer.transformed(task, result):
            pass
        return result

    def gather(self, results: Iterator[Transformed]) -> IdUsage:
        return id_usage(self.graph.load(), list(results))


class Transformer:
    """The saved graph in `folder`, with the checks on the rows that go through it."""

    def __init__(self, graph: Graph, folder: str, rows: RowSettings, checks_labels: bool) -> None:
        self.features, self._schema, self._settings = graph.features, graph.schema, rows
        self._graph, self._counter = SavedTransform(folder), IdCounter(graph.features)
        self._check = None
        if checks_labels and graph.labels:
            self._check = label_check(graph.label_steps, graph.features, LocalPath(folder))
        self._labels = graph.labels
        width = sum(math.prod(size or 1 for size in spec.shape) for spec in self.features.values())
        self._rows = max(1, min(_MOST_ROWS, _MOST_VALUES // width))

    def transformed(self, task: list[Part], result: Transformed) -> Iterator[tuple[Batch, Fields]]:
        ledger = result.ledger
        image = next(
            (name for name, kind in self._settings.schema.items() if kind.base == "image"), None
        )
        for batch in self._batches(task, ledger):
            if self._check:
                check = functools.partial(self._unseen_labels, self._check)
                batch, unseen = surviving(batch, check, ledger, image)
                batch = self._with_known_labels(batch, unseen or {}, ledger)
            if not len(batch):
                continue
            batch, fields = surviving(batch, self._fields, ledger, image)
            while fields:
                finite = self._with_finite_outputs(batch, fields, ledger)
                if len(finite) == len(batch):
                    self._counter.add(result.counts.setdefault(str(batch.split), {}), fields)
                    yield batch, fields
                    break
                batch, fields = finite, self._fields(finite) if len(finite) else None

    def _batches(self, task: list[Part], ledger: Ledger) -> Iterator[Batch]:
        """Small enough that neither the graph's input nor its output takes much memory."""
        for whole in read_batches(task, self._settings, ledger):
            yield from whole.slices(min(self._rows, rows_per_call(whole.columns, self._schema)))

    def _fields(self, batch: Batch) -> Fields:
        outputs = self._graph(raw_tensors(batch.columns, self._schema))
        for name, spec in self.features.items():
            tensor = outputs[name]
            is_unchecked = (spec.has_plugin or not spec.ops) and not isinstance(
                tensor, tf.SparseTensor
            )
            if is_unchecked and tensor.shape[0] != len(batch):
                raise JobError(
                    f"Feature {quoted(name)} has {tensor.shape[0]} rows for {len(batch)} rows of "
                    f"input. Make the {'plug-in' if spec.ops else 'preprocessing_fn'} keep a row "
                    "per row."
                )
        return to_fields(outputs, self.features, len(batch))

    def _unseen_labels(self, check: LabelCheck, batch: Batch) -> dict[str, np.ndarray]:
        names = {name for label in self._labels for name in self.features[label].columns}
        unseen = check(raw_tensors({name: batch.columns[name] for name in names}, self._schema))
        return {label: unseen[label].numpy() for label in self._labels if label in unseen}

    def _with_known_labels(
        self, batch: Batch, unseen: dict[str, np.ndarray], ledger: Ledger
    ) -> Batch:
        kept = np.ones(len(batch), bool)
        for label, rows in unseen.items():
            column = self.features[label].columns[0]
            reason = functools.partial(_unseen_label, batch.columns[column])
            batch = batch.without(rows[kept], ledger, "unseen label", column, reason)
            kept &= ~rows
        return batch

    def _with_finite_outputs(self, batch: Batch, fields: Fields, ledger: Ledger) -> Batch:
        """Built-in ops give no NaN or infinity, but a user's function can."""
        for name, spec in self.features.items():
            if spec.dtype == "float32" and not spec.ops and spec.layout != "image":
                values = next(iter(fields[name].values()))
                bad = any_item(~np.isfinite(values.values), values.row_offsets(len(batch)))
                if bad.any():
                    reason = f"preprocessing_fn gives NaN or infinity for {quoted(name)}"
                    return batch.without(bad, ledger, "not finite", None, always(reason))
        return batch


def _unseen_label(cells: Any, row: int) -> str:
    value = cells[row].as_py()
    return (
        "the label is missing"
        if value is None
        else f"the label {as_json(value)[:80]} is not in train's vocabulary"
    )
