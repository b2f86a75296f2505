"""Runs the saved graph over parsed ranges, and counts what the features hold."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ....columns.tfrecord import Field
from ....reports.statistics import SplitStatistics
from ....reports.usage import Fields, UnknownKeys, Usage, UsageCounter, statistics_of
from ....runtime.featurizer import Computed, Featurizer
from ....runtime.history.grouped import gaps_in_windows
from ....runtime.ledger import Ledger, RowWarning
from ....schemas.history.windows import NO_HISTORY
from ....schemas.job import RowSettings
from ....schemas.manifest import ASSETS
from ....schemas.settings import TRAIN
from ..graphs import Graph
from ..history.handing import History, WindowValues
from ..parsed import ParsedBatch, ParsedRange
from ..stage import Artifact, ParallelStage, Result, T, Task
from ..summaries import Summaries

_MOST_ROWS = 32_768


@dataclass
class Transformed:
    """What became of one task's rows."""

    ledger: Ledger
    usage: dict[str, Usage] = field(default_factory=dict)
    """By split."""


@dataclass
class Featurizing(ParallelStage[Task, Result, T]):
    """Gives the features of parsed ranges as the fields of records."""

    summaries: Artifact[Summaries]
    graph: Artifact[Graph]
    rows: RowSettings
    history: History | None = field(default=None, kw_only=True)
    checks_labels: ClassVar[bool] = True

    def prepare(self, scratch: str) -> None:
        graph = self.graph.load()
        self._graph = graph.loaded(self.work.output, scratch)
        checked = graph.request_checks.values()
        self._featurizer = Featurizer(self._graph, self.checks_labels, checked)
        self._windows = WindowValues(self.history)
        self._by_split = self.summaries.load().rows
        self._counter = UsageCounter(self._graph, graph.roles.labels, graph.roles.keys.values())

    def _transformed(
        self, task: list[ParsedRange], result: Transformed
    ) -> Iterator[tuple[ParsedBatch, Fields]]:
        """In batches that are small enough to encode."""
        parsed = (b for each in task for b in each.batches(self.rows, result.ledger))
        for read, marks in self._windows.added_to(parsed):
            usage = result.usage.setdefault(split := str(read.split), Usage())
            self._note_gaps(read, gaps_in_windows(read, marks), result.ledger)
            for name in (name for name in marks if name.startswith(NO_HISTORY)):
                usage.events[name.removeprefix(NO_HISTORY), "total"] += len(read)
                usage.events[name.removeprefix(NO_HISTORY), "without"] += marks[name].true_count
            names = [name for name in self._graph.features if name not in read.pixels]
            for batch, computed in self._featurizer.featurized(read, names, result.ledger):
                gaps = self._featurizer.gaps(batch, computed)
                usage.missing_results.update(gaps.lost)
                self._note_gaps(batch, gaps.unfilled, result.ledger)
                self._check(batch, computed, result)
                of_rows = self._by_split[split]
                left = self._counter.add_counted(usage, computed.counted(), len(batch), of_rows)
                start = 0
                for some in batch.slices(min(_MOST_ROWS, read.rows_per_call)):
                    fields = {
                        name: {name: Field(some.columns[some.pixels[name]])}
                        if name in some.pixels
                        else computed.fields(name, start, start + len(some))
                        for name in self._graph.features
                    }
                    start += len(some)
                    self._counter.add(usage, some, {name: fields[name] for name in left}, of_rows)
                    yield some, fields

    def _check(self, batch: ParsedBatch, computed: Computed, result: Any) -> None:
        """Raises DataError for what must not be written."""

    def _note_gaps(self, batch: ParsedBatch, gaps: Iterable[RowWarning], ledger: Ledger) -> None:
        """Likewise."""


_Counted = tuple[dict[str, Usage], Counter[tuple[str, str]]]
"""With the totals of UnknownKeys."""


class CountUsage(Featurizing[ParsedRange, _Counted, SplitStatistics]):
    """For `drift`: transforms new data only for the statistics of its features."""

    title = "Transforming"
    checks_labels = False

    def tasks(self) -> list[ParsedRange]:
        return self.summaries.load().parsed.listed()

    def prepare(self, scratch: str) -> None:
        super().prepare(scratch)
        self._keys = UnknownKeys(self._graph.features, self.work.output / ASSETS)

    def run(self, index: int, task: ParsedRange) -> _Counted:
        result = Transformed(Ledger())
        keys = self._keys.counted(batch for batch, _ in self._transformed([task], result))
        return result.usage, keys

    def gather(self, results: Iterator[_Counted]) -> SplitStatistics:
        done, features, assets = (
            list(results),
            self.graph.load().features,
            self.work.output / ASSETS,
        )
        unknown = UnknownKeys(features, assets).to_json(sum((keys for _, keys in done), Counter()))
        usage = statistics_of((own for own, _ in done), features, assets)
        return usage.of(TRAIN) | {"unknown_keys": unknown}
