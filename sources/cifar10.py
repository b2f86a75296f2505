"""CIFAR-10's binary batches: a label byte, then 32 x 32 bytes each of red, green and blue."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pyarrow as pa

from ..schemas.job import ReadSettings
from ..storage.location import Location
from .base import Format, Part, Planner, Rows, SourceFile, damaged
from .common.compression import unpacked
from .common.objects import numbered
from .common.pixels import as_bmp

RECORD_BYTES = 1 + 3 * 32 * 32
_SPLITS = {"data_batch_5.bin": "validation", "test_batch.bin": "eval"}


class Cifar10(Format):
    name = "cifar10"
    extensions = ("bin",)
    columns: ClassVar = {"image": "image", "label": "int"}
    image_size = (32, 32)
    is_dataset = has_side_files = True

    def select(
        self, folder: Location, files: dict[str, int], settings: ReadSettings
    ) -> list[SourceFile]:
        selected = super().select(folder, files, settings)
        return [replace(file, split=_SPLITS.get(file.location.name, "train")) for file in selected]

    def plan(self, file: SourceFile, planner: Planner) -> Iterator[Part]:
        data = unpacked(file, planner, self.name)
        size = data.size() or 0
        if size % RECORD_BYTES:
            raise damaged(
                file.name, f"{size:,} bytes is not a whole number of {RECORD_BYTES:,}-byte images"
            )
        step = max(1, planner.range_bytes // RECORD_BYTES) * RECORD_BYTES
        for start in range(0, size, step):
            yield Part(file, data, start, min(start + step, size), start // RECORD_BYTES + 1)

    def read(self, part: Part, settings: ReadSettings) -> Iterator[Rows]:
        records = np.frombuffer(part.read(), np.uint8).reshape(-1, RECORD_BYTES)
        images = as_bmp(records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
        columns = {"image": images, "label": pa.array(records[:, 0].astype(np.int64))}
        wanted = {name: columns[name] for name in settings.schema}
        rows = numbered(wanted, part.first_line, len(records))
        rows.wrong = {name: records[:, 0] > 9 for name in settings.schema if name == "label"}
        yield rows
