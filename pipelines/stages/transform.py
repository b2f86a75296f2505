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
from ...schemas.graph import Step, ops_of
from ...schemas.job import RowSettings
from ...schemas.manifest import ASSETS, GRAPH
from ...storage.disk import LocalPath
from ...transforms.evaluation import Evaluation
from ...transforms.fitted import FittedSteps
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
        steps = {name: ops_of(last) for name, last in graph.label_steps.items()}
        # A manifest has a feature's ops in the same order, though maybe under other keys.
        fitted = {
            step.key: saved.fitted
            for name, ops in steps.items()
            for (step, _), saved in zip(ops[::-1], self.features[name].ops[::-1], strict=False)
        }
        self._fitted = FittedSteps(fitted, LocalPath(folder + ASSETS.removeprefix(GRAPH)))
        self._labels = [
            step
            for ops in steps.values()
            for step, op in ops
            if checks_labels and op.rejects_rows()
        ]
        width = sum(math.prod(size or 1 for size in spec.shape) for spec in self.features.values())
        self._rows = max(1, min(_MOST_ROWS, _MOST_VALUES // width))

    def transformed(self, task: list[Part], result: Transformed) -> Iterator[tuple[Batch, Fields]]:
        ledger = result.ledger
        image = next(
            (name for name, kind in self._settings.schema.items() if kind.base == "image"), None
        )
        for batch in self._batches(task, ledger):
            for step in self._labels:
                batch = self._with_known_labels(batch, step, ledger) if len(batch) else batch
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
            is_unchecked = not spec.ops and not isinstance(tensor, tf.SparseTensor)
            if is_unchecked and tensor.shape[0] != len(batch):
                raise JobError(
                    f"preprocessing_fn: output {quoted(name)} has {tensor.shape[0]} rows for "
                    f"{len(batch)} rows of input. Make it keep a row per row."
                )
        return to_fields(outputs, self.features, len(batch))

    def _with_known_labels(self, batch: Batch, step: Step, ledger: Ledger) -> Batch:
        raw = raw_tensors({name: batch.columns[name] for name in step.columns}, self._schema)
        ids = Evaluation(raw, self._fitted).values(step)
        unseen = ids.flat.numpy() < 0
        for splits in reversed(ids.splits):
            unseen = any_item(unseen, splits.numpy())
        cells = batch.columns[step.columns[0]]
        reason = functools.partial(_unseen_label, cells)
        return batch.without(unseen, ledger, "unseen label", step.columns[0], reason)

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
