"""`dataset`'s cache for Parquet: each row group as it was decoded, in memory or in a folder."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Iterator, Mapping

import pyarrow as pa

from ..schemas.manifest import FeatureSpec
from ..storage.locate import locate
from ..storage.location import os_errors_explained
from ..storage.outputs import OutputFiles
from .shards import Block, ShardReader
from .shares import Stretch


class CachingReader(ShardReader):
    def __init__(
        self,
        files: OutputFiles,
        features: Mapping[str, FeatureSpec],
        cache: bool | str | os.PathLike[str],
    ) -> None:
        super().__init__(files, features)
        self._folder = None if isinstance(cache, bool) else locate(cache)
        self._blocks = functools.cache(super().blocks)
        self._kept: dict[str, list[pa.RecordBatch]] = {}

    def blocks(self, stretch: Stretch) -> list[Block]:
        return self._blocks(stretch)

    def read(self, block: Block) -> Iterator[pa.RecordBatch]:
        contents = (block.stretch, block.group, self.schema.names)
        name = hashlib.sha256(repr(contents).encode()).hexdigest()[:32]
        if self._folder is None:
            if name not in self._kept:
                self._kept[name] = list(super().read(block))
            yield from self._kept[name]
            return
        file = self._folder / f"{name}.arrow"
        with os_errors_explained():
            if (data := file.read_if_there()) is None:
                file.make_parents()
                file.write(data := self._serialized(super().read(block)))
        yield from pa.ipc.open_stream(data)

    def _serialized(self, batches: Iterator[pa.RecordBatch]) -> bytes:
        buffer = pa.BufferOutputStream()
        with pa.ipc.new_stream(buffer, self.schema) as writer:
            for batch in batches:
                writer.write(batch)
        return buffer.getvalue().to_pybytes()
