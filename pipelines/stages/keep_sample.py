"""Joins the tasks' samples of raw rows, and notes where each row's record ended up."""

import io
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from ...schemas.manifest import SAMPLE, SAMPLE_RECORD, SAMPLE_SHARD
from ..rows.sample import ID
from .assemble import Shards
from .stage import Artifact, Stage
from .write import Pieces


@dataclass
class KeepSample(Stage[None]):
    pieces: Artifact[Pieces]
    shards: Artifact[Shards]
    title = "Keeping a sample"

    def make(self, scratch: str) -> None:
        batches = [batch for sample in self.pieces.load().samples for batch in sample.load()]
        if not batches:
            return
        table, places = pa.Table.from_batches(batches), self.shards.load().sampled
        paths, records = zip(*(places[name] for name in table[ID].to_pylist()), strict=True)
        table = table.drop_columns(ID).append_column(SAMPLE_SHARD, [paths])
        buffer = io.BytesIO()
        pq.write_table(table.append_column(SAMPLE_RECORD, [records]), buffer)
        (self.work.output / SAMPLE).write(buffer.getvalue())
