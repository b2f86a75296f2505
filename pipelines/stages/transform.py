"""Runs the saved graph over ranges, and counts how its ids are used."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...columns.arrays import any_item
from ...columns.examples import Field
from ...reports.statistics import Statistics
from ...reports.usage import IdCounter
from ...schemas.errors import JobError, quoted
from ...schemas.job import RowSettings
from ...schemas.manifest import GRAPH
from ...storage.disk import LocalPath
from ...transforms.lazy import tf
from ...transforms.ops.registry import is_made_by_ops, restore
from ...transforms.raw import raw_tensors, rows_per_call
from ...transforms.records import to_fields
from ...transforms.saved import SavedTransform
from ...transforms.writing import MISSING, UNSEEN, Tallies, Writing, format_1_label_checks
from ..rows.batch import Batch, always, surviving
from ..rows.ledger import Ledger
from ..rows.reading import read_batches
from ..sources.base import Part
from ..sources.common.objects import as_json
from .plan import Ranges
from .save_graph import Graph
from .stage import Artifact, ParallelStage

Fields = dict[str, dict[str, Field]]

_MOST_ROWS = 32_768
_MOST_VALUES = 8 << 20


@dataclass
class Transformed:
    """What became of one task's rows."""

    ledger: Ledger
    counts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By split, for an IdCounter."""
    tallies: dict[str, Counter[tuple[str, str, str]]] = field(default_factory=dict)
    """By split."""


def usage_of(graph: Graph, results: Sequence[Transformed]) -> Statistics:
    """Without the columns' profiles."""
    counter, usage = IdCounter(graph.features), Statistics()
    for split in dict.fromkeys(split for result in results for split in result.counts):
        usage.features[split] = counter.to_json(
            [r.counts[split] for r in results if split in r.counts]
        )
    for split, tallies in (item for result in results for item in result.tallies.items()):
        for (section, name, what), count in tallies.items():
            counts = getattr(usage, section).setdefault(split, {}).setdefault(name, {})
            counts[what] = counts.get(what, 0) + count
    return usage


@dataclass
class CountIds(ParallelStage[list[Part], Transformed, Statistics]):
    """Transforms rows only to count their ids."""

    ranges: Artifact[Ranges]
    graph: Artifact[Graph]
    rows: RowSettings
    title = "Transforming"

    def tasks(self) -> list[list[Part]]:
        return self.ranges.load().parts.load()

    def prepare(self, scratch: str) -> None:
        folder = (self.work.output / GRAPH).on_disk(scratch)
        self._transformer = Transformer(self.graph.load(), folder, self.rows, checks_labels=False)

    def run(self, index: int, task: list[Part]) -> Transformed:
        result = Transformed(Ledger())
        for _ in self._transformer.transformed(task, result):
            pass
        return result

    def gather(self, results: Iterator[Transformed]) -> Statistics:
        return usage_of(self.graph.load(), list(results))


class Transformer:
    """The saved graph in `folder`, with the checks on the rows that go through it."""

    def __init__(self, graph: Graph, folder: str, rows: RowSettings, checks_labels: bool) -> None:
        self.features, self._schema, self._settings = graph.features, graph.schema, rows
        self._graph, self._counter = SavedTransform(folder), IdCounter(graph.features)
        self._writing, self._checks, self._weight = Writing(self._graph), {}, graph.roles.weight
        if checks_labels:
            assets = LocalPath(folder) / "assets"
            self._checks = self._writing.label_checks(graph.roles.labels)
            self._checks |= format_1_label_checks(graph.label_steps, graph.features, assets)
        self._makers = {
            name: "plug-in" if spec.has_plugin else "preprocessing_fn"
            for name, spec in self.features.items()
            if spec.has_plugin or not is_made_by_ops(spec)
        }
        width = sum(math.prod(size or 1 for size in spec.shape) for spec in self.features.values())
        self._rows = max(1, min(_MOST_ROWS, _MOST_VALUES // width))

    def transformed(self, task: list[Part], result: Transformed) -> Iterator[tuple[Batch, Fields]]:
        ledger = result.ledger
        image = next(
            (name for name, kind in self._settings.schema.items() if kind.base == "image"), None
        )
        for batch in self._batches(task, ledger):
            for label in self._checks:
                batch = self._with_good_labels(batch, label, ledger, image) if len(batch) else batch
            if not len(batch):
                continue
            batch, computed = surviving(batch, self._computed, ledger, image)
            while computed:
                (fields, tallies), split = computed, str(batch.split)
                finite = self._with_finite_outputs(batch, fields, ledger)
                if len(finite) == len(batch):
                    self._counter.add(result.counts.setdefault(split, {}), fields)
                    result.tallies.setdefault(split, Counter()).update(tallies)
                    yield batch, fields
                    break
                batch, computed = finite, self._computed(finite) if len(finite) else None

    def _batches(self, task: list[Part], ledger: Ledger) -> Iterator[Batch]:
        """Small enough that neither the graph's input nor its output takes much memory."""
        for whole in read_batches(task, self._settings, ledger):
            yield from whole.slices(min(self._rows, rows_per_call(whole.columns, self._schema)))

    def _computed(self, batch: Batch) -> tuple[Fields, Tallies]:
        raw = raw_tensors(batch.columns, self._schema)
        outputs = self._graph(raw)
        if batch.fold_hashes is not None:
            outputs |= self._writing.in_folds(raw, batch.fold_hashes)
        for name, maker in self._makers.items():
            tensor = outputs[name]
            if not isinstance(tensor, tf.SparseTensor) and tensor.shape[0] != len(batch):
                raise JobError(
                    f"Feature {quoted(name)} has {tensor.shape[0]} rows for {len(batch)} rows of "
                    f"input. Make the {maker} keep a row per row."
                )
        tallies = self._writing.tallies(raw)
        if self._weight in self.features:
            weights = outputs[self._weight].numpy()
            tallies["weights", self._weight, "negative"] = int((weights < 0).sum())
            tallies["weights", self._weight, "positive"] = int((weights > 0).sum())
        return to_fields(outputs, self.features, len(batch)), tallies

    def _with_good_labels(
        self, batch: Batch, label: str, ledger: Ledger, image: str | None
    ) -> Batch:
        names = self.features[label].columns

        def states_of(rows: Batch) -> np.ndarray:
            raw = raw_tensors({name: rows.columns[name] for name in names}, self._schema)
            return self._checks[label](raw).numpy()

        batch, states = surviving(batch, states_of, ledger, image)
        if states is None:
            return batch
        reason: Callable[[int], str] = functools.partial(_unseen_label, batch.columns[names[0]])
        if any(restore(op).replaces_values for op in self.features[label].ops):
            reason = always(f"label {quoted(label)} is missing, or not in train's vocabulary")
        batch = batch.without(states == UNSEEN, ledger, "unseen label", names[0], reason)
        text = f"the expr of label {quoted(label)} has no value; drop such rows with source.where"
        is_missing = states[states != UNSEEN] == MISSING
        return batch.without(is_missing, ledger, "missing label", None, always(text))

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
