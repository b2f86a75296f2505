"""skewless as steps of your own Beam pipeline. See docs/beam.md."""

from __future__ import annotations

import apache_beam as beam

from .output import Output
from .pipelines.embedded.apply import apply_to
from .pipelines.embedded.host import label_for
from .storage.locate import Path, locate

__all__ = ["Apply"]


class Apply(beam.PTransform):
    """Rows through a fitted output's graph: a PCollection with a dict of features for each.

    It takes dicts, Rows, NamedTuples, Arrow batches or DataFrames, bounded or not. Each result has
    its row's window, timestamp and pane. The result's `rejects` is a PCollection of the bad rows,
    as {"row": ..., "column": ..., "reason": ...}. Every row is in one of the two.
    """

    def __init__(self, output: Path | Output) -> None:
        super().__init__(label_for("Apply", output.path if isinstance(output, Output) else output))
        self._output = output._files if isinstance(output, Output) else locate(output)

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        return apply_to(rows, self._output)
