"""Beam's DaskRunner, fitted to a chain of stages. Importing this module needs the dask extra."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import dask
from apache_beam.runners.dask import dask_runner, overrides, transform_evaluator
from apache_beam.runners.runner import PipelineResult, PipelineState
from dask.bag import Bag
from distributed import Client, KilledWorker

from ...schemas.errors import SkewlessError

_PARTITIONS_PER_THREAD, _FEWEST_PARTITIONS = 8, 32


class DaskRunner(dask_runner.DaskRunner):
    """Runs on a client that its caller opens and closes. `run` returns when the pipeline ends."""

    def __init__(self, client: Client, partitions: int | None) -> None:
        super().__init__()
        threads = sum(client.nthreads().values())
        self._client = client
        self._partitions = partitions or max(_FEWEST_PARTITIONS, _PARTITIONS_PER_THREAD * threads)

    def run_pipeline(self, pipeline: beam.Pipeline, options: Any) -> PipelineResult:
        pipeline.replace_all(overrides.dask_overrides())
        translator = _Translator(self.to_dask_bag_visitor({"npartitions": 1}), self._partitions)
        # The other method goes through a worker's own disk, which no other worker can read.
        with dask.config.set({"dataframe.shuffle.method": "tasks"}):
            pipeline.visit(translator)
        try:
            # Beam's own wait takes a job that the scheduler has dropped for one that is done.
            # Dask tells fused tasks apart by 4 digits of a hash, so it could skip a stage.
            self._client.compute(translator.last, optimize_graph=False).result()
        except KilledWorker as error:
            raise SkewlessError(
                f"Dask: {error.allowed_failures + 1} workers died on the same task, the last at "
                f"{error.last_worker.address}. See its log. If it ran out of memory, give the "
                "workers more, or fewer threads."
            ) from error
        return PipelineResult(PipelineState.DONE)


@dataclass
class _Translator(beam.pipeline.PipelineVisitor):
    """Beam's translation, but a GroupByKey goes from one partition to many, or from many to one.

    Beam's keeps the number of partitions. With one, a single worker would do every task. With
    many, it links each pair of them, and the scheduler would spend minutes on empty links.
    """

    beams: Any
    partitions: int

    @property
    def last(self) -> Bag:
        return next(reversed(self.beams.bags.values()))

    def visit_transform(self, node: Any) -> None:
        bags = self.beams.bags
        operation = transform_evaluator.TRANSLATIONS.get(type(node.transform))
        if operation is not transform_evaluator.GroupByKey:
            self.beams.visit_transform(node)
            return
        given = bags[node.inputs[0].producer]
        grouped = operation(node).apply(given.repartition(npartitions=1))
        bags[node] = grouped.repartition(self.partitions if given.npartitions == 1 else 1)
