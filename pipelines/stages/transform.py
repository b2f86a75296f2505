"""Runs the saved graph over ranges, and gathers statistics of the features that it gives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...columns.arrays import plain
from ...columns.tfrecord import Field
from ...reports.features import FeatureProfiler, IdCounter, Profiles, merged_profiles
from ...reports.statistics import Statistics
from ...runtime.featurizer import Featurizer
from ...runtime.ledger import Ledger
from ...schemas.job import RowSettings
from ...schemas.manifest import ASSETS
from ...storage.location import Location
from ...transforms.fitted_graph import SavedGraph
from ...transforms.raw import raw_tensors
from .graphs import Graph
from .parsed import ParsedBatch, ParsedRange
from .stage import Artifact, ParallelStage
from .summaries import Summaries

Fields = dict[str, dict[str, Field]]

_MOST_ROWS = 32_768


@dataclass
class Transformed:
    """What became of one task's rows."""

    ledger: Ledger
    counts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By split, for an IdCounter."""
    tallies: dict[str, Counter[tuple[str, str, str]]] = field(default_factory=dict)
    profiles: dict[str, Profiles] = field(default_factory=dict)
    """Both are by split."""


def usage_of(graph: Graph, results: Sequence[Transformed], output: Location) -> Statistics:
    """Without the columns' profiles."""
    counter, usage = IdCounter(graph.features), Statistics()
    for split in dict.fromkeys(split for result in results for split in result.counts):
        usage.features[split] = counter.to_json(
            [r.counts[split] for r in results if split in r.counts]
        )
        usage.distributions[split] = merged_profiles(
            (result.profiles.get(split, {}) for result in results), graph.features, output / ASSETS
        )
    for split, tallies in (item for result in results for item in result.tallies.items()):
        for (section, name, what), count in tallies.items():
            counts = getattr(usage, section).setdefault(split, {}).setdefault(name, {})
            counts[what] = counts.get(what, 0) + count
    return usage


@dataclass
class CountIds(ParallelStage[ParsedRange, Transformed, Statistics]):
    """Transforms rows only for the statistics of their features."""

    summaries: Artifact[Summaries]
    graph: Artifact[Graph]
    rows: RowSettings
    title = "Transforming"

    def tasks(self) -> list[ParsedRange]:
        return self.summaries.load().parsed.listed()

    def prepare(self, scratch: str) -> None:
        graph, by_split = self.graph.load(), self.summaries.load().rows
        loaded = graph.loaded(self.work.output, scratch)
        self._featurizer = CountingFeaturizer(
            graph, loaded, self.rows, by_split, checks_labels=False
        )

    def run(self, index: int, task: ParsedRange) -> Transformed:
        result = Transformed(Ledger())
        for _ in self._featurizer.transformed([task], result):
            pass
        return result

    def gather(self, results: Iterator[Transformed]) -> Statistics:
        return usage_of(self.graph.load(), list(results), self.work.output)


class CountingFeaturizer:
    """Gives the features of parsed ranges as the fields of records, and counts what they hold."""

    def __init__(
        self,
        graph: Graph,
        loaded: SavedGraph,
        rows: RowSettings,
        by_split: Counter[str],
        checks_labels: bool,
    ) -> None:
        self._graph = loaded
        self._featurizer = Featurizer(loaded, checks_labels)
        self._settings = rows
        self._by_split = by_split
        self._weight = graph.roles.weight
        self._counter = IdCounter(graph.features)
        keys = graph.roles.keys.values()
        unkeyed = {name: spec for name, spec in graph.features.items() if name not in keys}
        self._profiler = FeatureProfiler(unkeyed, graph.roles.labels, self._counter.names)

    def transformed(
        self, task: list[ParsedRange], result: Transformed
    ) -> Iterator[tuple[ParsedBatch, Fields]]:
        """In batches that are small enough to encode."""
        for read in (b for each in task for b in each.batches(self._settings, result.ledger)):
            names = [name for name in self._graph.features if name not in read.pixels]
            for batch, computed in self._featurizer.featurized(read, names, result.ledger):
                start = 0
                for some in batch.slices(min(_MOST_ROWS, read.rows_per_call)):
                    fields = {
                        name: {name: Field(some.columns[some.pixels[name]])}
                        if name in some.pixels
                        else computed.fields(name, start, start + len(some))
                        for name in self._graph.features
                    }
                    start += len(some)
                    self._count(some, fields, result)
                    yield some, fields

    def _count(self, batch: ParsedBatch, fields: Fields, result: Transformed) -> None:
        split, graph = str(batch.split), self._graph
        self._counter.add(result.counts.setdefault(split, {}), fields)
        profiles = result.profiles.setdefault(split, {})
        self._profiler.add(profiles, fields, len(batch), self._by_split[split])
        columns = {
            name: plain(a) for name, a in batch.columns.items() if name in graph.tally_columns
        }
        tallies = result.tallies.setdefault(split, Counter())
        tallies.update(graph.tallies(raw_tensors(columns, graph.schema)))
        if self._weight in fields:
            weights = fields[self._weight][self._weight].values
            tallies["weights", self._weight, "negative"] += int((weights < 0).sum())
            tallies["weights", self._weight, "positive"] += int((weights > 0).sum())
