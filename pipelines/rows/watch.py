"""What the rows that are written show, and no column's profile does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from ...columns.distinct import plain
from ...columns.examples import Field
from ...columns.hashing import hash_rows
from ...reports.labels import LabelBatch, leak_warnings, order_warnings
from ...reports.overlap import HashedRows, overlap_warnings
from ...runtime.batch import Batch
from ...schemas.job import RowSettings
from ...schemas.manifest import FeatureSpec, Manifest
from ...schemas.settings import TRAIN


@dataclass
class Watched:
    """Its size hardly grows with the data, as the samples get thinner."""

    hashed: list[HashedRows] = field(default_factory=list)
    labels: dict[str, list[LabelBatch]] = field(default_factory=dict)

    @classmethod
    def joined(cls, parts: Iterable[Watched]) -> Watched:
        whole = cls()
        for part in parts:
            whole.hashed += part.hashed
            for name, batches in part.labels.items():
                whole.labels.setdefault(name, []).extend(batches)
        return whole

    def warnings(self, manifest: Manifest, is_shuffled: bool) -> Iterator[str]:
        yield from leak_warnings(manifest, self.labels)
        by_hash = "fractions" in (manifest.job.get("splits") or {})
        yield from overlap_warnings(self.hashed, manifest.rows.written, by_hash)
        if not (is_shuffled or manifest.applied):
            yield from order_warnings(manifest, self.labels)


class Watcher:
    def __init__(
        self, rows: RowSettings, labels: Mapping[str, FeatureSpec], by_split: Counter[str]
    ) -> None:
        self._all_rows, self._train_rows = by_split.total(), by_split[TRAIN]
        self._labels = {n: spec.columns for n, spec in labels.items() if spec.layout == "dense"}
        splits = rows.splits
        self._has_images = rows.reading.has_images
        # Copies of an image are in files of different names.
        unlike = (splits.column, "path" if self._has_images else None)
        may_cross = self._train_rows < self._all_rows and not (splits.by or splits.time)
        self._compared = [name for name in rows.schema if may_cross and name not in unlike]

    def add(
        self, watched: Watched, batch: Batch, fields: Mapping[str, Mapping[str, Field]]
    ) -> None:
        if columns := [batch.columns[name] for name in self._compared]:
            hashes = batch.key_hashes
            if hashes is None or self._has_images:
                hashes = hash_rows(map(plain, columns), len(batch), 0)
            split = str(batch.split)
            watched.hashed.append(HashedRows.sampled(split, columns, hashes, self._all_rows))
        for name, made_from in self._labels.items() if batch.split == TRAIN else ():
            own = {column: plain(batch.columns[column]) for column in made_from}
            label = LabelBatch.of(fields[name][name], own, len(batch), self._train_rows)
            watched.labels.setdefault(name, []).append(label)
