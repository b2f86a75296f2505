"""The stages that compute the window values of each partition's rows."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....columns.arrays import arrow_type, to_bool_array
from ....runtime.history.grouped import Grouped, Keyed, as_arrays
from ....runtime.history.keys import earlier, times_in
from ....schemas.errors import DataError, quoted
from ....schemas.graph import Step
from ....schemas.history.windows import table_of
from ....schemas.lazy import Tensor, tf
from ....schemas.manifest import EventSpec
from ....transforms.evaluation import Evaluation, traced
from ....transforms.fitted import FittedSteps
from ....transforms.history.functions import Columns, grouped_schema, window_function
from ....transforms.saved import cause_of, readable_failures
from ....transforms.user_code.plugins import empty_summary, update_in_place
from ..graphs import Graph
from ..merge import Fit
from ..scan.observer import observed_in_windows
from ..sorting.runs import PLACE, Runs
from ..stage import Artifact, ParallelStage
from ..summaries import Sections, SectionWriter, joined
from .deal import IS_TRAIN, ROW_ID, Dealt, key_names
from .handing import Handed
from .sample import events_of_sample

RUN_BYTES = 64 << 20


class _Partition(NamedTuple):
    table: str
    low: int
    high: int


@dataclass
class _Done:
    table: str
    runs: list[Runs] = field(default_factory=list)
    sections: Sections = field(default_factory=dict)
    token_bytes: Counter[str] = field(default_factory=Counter)
    sampled: Artifact[pa.Table] | None = None


def events_in(spec: EventSpec, runs: Runs, low: int, high: int) -> tuple[Keyed, dict]:
    """Those that the rows from one place up to another may see, and their other columns."""
    found = runs.read(int(earlier(np.array(low), spec.delay + spec.reach)), high)
    if found is None:
        columns = {name: pa.array([], arrow_type(kind)) for name, kind in spec.schema.items()}
        return Keyed([columns[name] for name in spec.key], np.empty(0, np.int64)), columns
    return _keyed(spec, found), dict(zip(found.schema.names, found.columns, strict=True))


def _keyed(spec: EventSpec, batch: pa.RecordBatch) -> Keyed:
    return Keyed([batch[name] for name in key_names(spec)], times_in(batch[PLACE].to_numpy()))


@contextlib.contextmanager
def failures_explained(spec: EventSpec) -> Iterator[None]:
    """An event is in many rows' windows, so no one row can be rejected for it."""
    try:
        with readable_failures():
            yield
    except tf.errors.InvalidArgumentError as error:
        raise DataError(
            f"Events {quoted(spec.name)}: the graph fails on a window: {cause_of(error)}. Fix the "
            "data, or leave such events out with the table's where."
        ) from None


@dataclass
class _Windowing(ParallelStage[_Partition, _Done, Handed]):
    dealt: Artifact[Dealt]

    title = "Computing windows"

    def _tables(self) -> Iterable[str]:
        return self.dealt.load().specs

    def _computed(
        self, spec: EventSpec, raw: Mapping[str, Tensor], is_train: np.ndarray, out: SectionWriter
    ) -> Columns:
        raise NotImplementedError

    def tasks(self) -> list[_Partition]:
        cuts = self.dealt.load().cuts
        return [
            _Partition(n, *span) for n in self._tables() for span in itertools.pairwise(cuts[n])
        ]

    def prepare(self, scratch: str) -> None:
        self._dealt = self.dealt.load()
        self._runs = self._dealt.runs.load()

    def run(self, index: int, task: _Partition) -> _Done:
        spec, done = self._dealt.specs[task.table], _Done(task.table)
        if (rows := self._runs[task.table, False].read(task.low, task.high)) is None:
            return done
        events = events_in(spec, self._runs[task.table, True], task.low, task.high)
        grouped = Grouped.of(spec, _keyed(spec, rows), *events)
        ids, is_train = rows[ROW_ID].to_numpy(), to_bool_array(rows[IS_TRAIN])
        if (sampled := events_of_sample(grouped, ids, self._dealt.sampled)) is not None:
            done.sampled = self.saved(f"sample-{index}", sampled)
        waiting: list[pa.RecordBatch] = []
        with SectionWriter() as writer, failures_explained(spec):
            for some, raw in grouped.calls():
                if columns := self._computed(spec, raw, is_train[some], writer):
                    waiting.append(pa.record_batch({ROW_ID: ids[some]} | as_arrays(columns)))
                if sum(batch.nbytes for batch in waiting) > RUN_BYTES:
                    self._hand_over(waiting, index, done)
            self._hand_over(waiting, index, done)
            done.sections = writer.write(self.file(str(index), "summaries"))
            done.token_bytes = writer.token_bytes
        return done

    def _hand_over(self, waiting: list[pa.RecordBatch], index: int, done: _Done) -> None:
        if not waiting:
            return
        batch = pa.concat_batches(waiting)
        waiting.clear()
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        ids, file = columns.pop(ROW_ID).to_numpy(), self.file(f"{index}-{len(done.runs)}")
        done.runs.append(Runs.written(file, ids, np.argsort(ids), columns))

    def gather(self, results: Iterator[_Done]) -> Handed:
        done = list(results)
        names = dict.fromkeys(each.table for each in done if each.runs)
        runs = {
            n: Runs.joined(r for each in done if each.table == n for r in each.runs) for n in names
        }
        return Handed(
            self.saved("runs", runs),
            self.file(""),
            self.saved("sections", joined(each.sections for each in done)),
            self.file("", "summaries"),
            sum((each.token_bytes for each in done), Counter()),
            {n: [each.sampled for each in done if each.table == n and each.sampled] for n in names},
        )


@dataclass
class ComputeWindows(_Windowing):
    """Before the graph is saved. It traces the same function, with the fit so far."""

    fit: Artifact[Fit] | None
    values: list[Step]
    to_fit: list[tuple[int, Step]]
    """The steps on windows' items that the next scan fits, each after its position there."""
    marked: list[str]
    """The tables that have their last values computed here."""
    features: dict[str, Step]

    def _tables(self) -> Iterable[str]:
        steps = (*self.values, *(step for _, step in self.to_fit))
        return dict.fromkeys(table_of(step).name for step in steps)

    def prepare(self, scratch: str) -> None:
        super().prepare(scratch)
        self._fitted = self.fit.load().steps(scratch) if self.fit else FittedSteps.empty()
        self._functions = {}
        for spec in map(self._dealt.specs.__getitem__, self._tables()):
            marked = self.features if spec.name in self.marked else {}
            function = window_function(spec, self.values, marked, self._fitted)
            self._functions[spec.name] = traced(function, grouped_schema(spec))

    def _computed(
        self, spec: EventSpec, raw: Mapping[str, Tensor], is_train: np.ndarray, out: SectionWriter
    ) -> Columns:
        evaluation = Evaluation(raw, self._fitted)
        for position, step in self.to_fit if is_train.any() else ():
            if step.op and table_of(step).name == spec.name:
                observed = observed_in_windows(step, evaluation, is_train)
                update_in_place(step.op, summary := empty_summary(step.op), "observe", observed)
                out.deal(position, step.fit_key, summary)
        return self._functions[spec.name](raw)


@dataclass
class ApplyWindows(_Windowing):
    """For new data, with the function in the saved graph."""

    graph: Artifact[Graph]

    def prepare(self, scratch: str) -> None:
        super().prepare(scratch)
        self._graph = self.graph.load().loaded(self.work.output, scratch)

    def _computed(self, spec: EventSpec, raw: Mapping[str, Tensor], *_: object) -> Columns:
        return self._graph.windows[spec.name](raw)
