"""Proves that an output is whole, and that its graph and an export reproduce its records."""

from __future__ import annotations

import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

from ..columns.arrays import whole
from ..columns.tfrecord import DamagedRecord, read_records
from ..schemas.errors import VerificationError, counted, quoted
from ..schemas.location import Location
from ..schemas.manifest import ASSETS, SAMPLE, SAMPLE_RECORD, SAMPLE_SHARD, Manifest, Shard
from ..transforms.failures import cause_of
from ..transforms.raw import raw_tensors
from ..transforms.records import parse_records
from ..transforms.saved import ModelInputs, SavedTransform
from .export import DESCRIPTION
from .keras_internals import ATTRIBUTE
from .requests import as_examples, as_request

FEATURE_TOLERANCE = 1e-6
PREDICTION_TOLERANCE = 1e-4
_BATCH_ROWS, _IMAGE_BATCH_ROWS = 256, 8
_SIGNATURES = {"serving_default": "from_columns", "serve_examples": "from_examples"}


@dataclass
class _Replay:
    """Some sampled rows, and the features that their records hold."""

    columns: dict[str, pa.Array]
    places: list[tuple[str, int]]
    stored: dict[str, tf.Tensor]


@dataclass
class Verifier:
    root: Location
    manifest: Manifest
    load_graphs: Callable[[], tuple[SavedTransform, ModelInputs]]
    passed: list[str] = field(default_factory=list)
    _problems: dict[str, str] = field(default_factory=dict)
    """One for each thing that is wrong, however many rows show it."""

    def run(self, export: str | None) -> list[str]:
        """Returns what was checked. Raises VerificationError if any of it failed."""
        self._check_files()
        sample = self._sample()
        records = self._check_shards(sample)
        if sample is not None:
            try:
                self._replay(sample, records, export)
            except (tf.errors.OpError, OSError, ValueError, KeyError, RuntimeError) as error:
                self._problems["replay"] = f"The replay failed: {cause_of(error)}."
        elif export and not self._problems:
            self._problems["export"] = (
                "There is no sample to replay through the export. "
                "Run the job with output.sample_rows above 0."
            )
        else:
            self.passed.append("no rows replayed: the output keeps no sample")
        if self._problems:
            lines = "".join(f"\n  {problem}" for problem in self._problems.values())
            raise VerificationError(
                f"{self.root}: verification failed:{lines}\nRun the job, or the export, again."
            )
        return self.passed

    def _check_files(self) -> None:
        owners = {
            f"{ASSETS}/{op.fitted['file']}": name
            for name, spec in self.manifest.features.items()
            for op in spec.ops
            if "file" in op.fitted
        }
        for name, checksum in self.manifest.files.items():
            file = self.root / name
            if file.size() is None or file.checksum() != checksum:
                owner = owners.get(name)
                role = f", the vocabulary of feature {quoted(owner)}," if owner else ""
                state = "is missing" if file.size() is None else "has changed since it was written"
                self._problems[name] = f"{name}{role} {state}."
        for name, split in self.manifest.splits.items():
            present = {f"{name}/{n}" for n in (self.root / name).files() if ".tfrecord" in n}
            for stray in present - {shard.path for shard in split.shards}:
                self._problems[stray] = f"{stray} is not in the manifest."
        self.passed.append(f"{counted(len(self.manifest.files), 'other file')}: checksums match")

    def _sample(self) -> pa.Table | None:
        if SAMPLE not in self.manifest.files or SAMPLE in self._problems:
            return None
        return pq.read_table(io.BytesIO((self.root / SAMPLE).read()))

    def _check_shards(self, sample: pa.Table | None) -> dict[tuple[str, int], bytes]:
        """Returns the records of the sampled rows."""
        wanted = set(_places(sample)) if sample is not None else set()
        shards = [shard for split in self.manifest.splits.values() for shard in split.shards]
        records: dict[tuple[str, int], bytes] = {}
        for shard in shards:
            try:
                numbers = {number for path, number in wanted if path == shard.path}
                records |= {
                    (shard.path, n): record
                    for n, record in enumerate(self._records(shard))
                    if n in numbers
                }
            except (DamagedRecord, EOFError, zlib.error, gzip.BadGzipFile) as error:
                self._problems[shard.path] = f"{shard.path} is damaged: {error}."
        for name, split in self.manifest.splits.items():
            if split.rows != sum(shard.rows for shard in split.shards):
                self._problems[name] = (
                    f"The manifest's row count for split {quoted(name)} is not the sum of its "
                    "shards'."
                )
        self.passed.insert(
            0,
            f"{counted(len(shards), 'shard')}, {counted(self.manifest.rows.written, 'row')}: "
            "checksums and row counts match",
        )
        return records

    def _records(self, shard: Shard) -> Iterator[bytes]:
        file = self.root / shard.path
        if (size := file.size()) != shard.bytes:
            raise DamagedRecord(
                "it is missing"
                if size is None
                else f"it has {size:,} bytes, and {shard.bytes:,} were written"
            )
        if file.checksum() != shard.crc32c:
            raise DamagedRecord("its checksum is not the one that was written")
        rows = 0
        with file.open() as stream:
            plain: Any = (
                gzip.GzipFile(fileobj=stream) if self.manifest.compression == "gzip" else stream
            )
            for record in read_records(plain):
                rows += 1
                yield record
        if rows != shard.rows:
            raise DamagedRecord(f"it has {rows:,} rows, and the manifest says {shard.rows:,}")

    def _replay(
        self, sample: pa.Table, records: Mapping[tuple[str, int], bytes], export: str | None
    ) -> None:
        graph, model_inputs = self.load_graphs()
        features, schema = self.manifest.features, self.manifest.schema
        sample = sample.filter(np.array([place in records for place in _places(sample)], bool))
        size = (
            _IMAGE_BATCH_ROWS
            if any(spec.layout == "image" for spec in features.values())
            else _BATCH_ROWS
        )

        def replays() -> Iterator[_Replay]:
            for start in range(0, len(sample), size):
                rows = sample.slice(start, size)
                stored = parse_records(
                    tf.constant([records[p] for p in _places(rows)]), features, self.manifest.record
                )
                columns = {name: whole(rows[name]) for name in schema if name in rows.column_names}
                yield _Replay(columns, _places(rows), model_inputs(stored, features))

        for replay in replays():
            self._compare(
                "the saved graph",
                model_inputs(graph(raw_tensors(replay.columns, schema)), features),
                replay,
            )
        self.passed.append(
            f"{counted(len(sample), 'raw row')} through the saved graph: "
            f"{counted(len(features), 'feature')} match the records"
        )
        if export is not None:
            self._check_export(export, replays())

    def _check_export(self, folder: str, replays: Iterable[_Replay]) -> None:
        with open(f"{folder}/{DESCRIPTION}", "rb") as file:
            description = json.load(file)
        keys, names, schema = description["inputs"], description["features"], self.manifest.schema
        foreign = [n for n in names if n not in self.manifest.features] + [
            n for n in keys if str(schema.get(n)) != description["types"][n]
        ]
        if foreign:
            self._problems["export"] = (
                f"The export was made from another output: this one has no {quoted(foreign[0])} "
                "of the same type."
            )
            return
        loaded = tf.saved_model.load(folder)  # which owns the variables that its parts use
        parts = getattr(loaded, ATTRIBUTE)
        session, signatures = _in_session(folder)
        for replay in replays:
            columns = {name: replay.columns[name] for name in keys}
            expected = parts.predict([replay.stored[name] for name in names])
            requests: dict[str, dict[str, Any]] = {
                "serving_default": {
                    keys[name]: as_request(column, schema[name]) for name, column in columns.items()
                },
                "serve_examples": {"examples": np.array(as_examples(columns, schema), object)},
            }
            for name, request in requests.items():
                given = {
                    key: tf.constant(value, tf.string if value.dtype == object else None)
                    for key, value in request.items()
                }
                features = getattr(parts, _SIGNATURES[name])(
                    given.get("examples") if name == "serve_examples" else given
                )
                self._compare(
                    f"the export's {name}", dict(zip(names, features, strict=True)), replay
                )
                feeds = {signatures[name].inputs[key].name: value for key, value in request.items()}
                served = session.run(
                    {key: out.name for key, out in signatures[name].outputs.items()}, feeds
                )
                for key, value in served.items():
                    if found := _first_difference(
                        tf.constant(value), expected[key], PREDICTION_TOLERANCE
                    ):
                        self._note(
                            f"the export's {name}",
                            f"Output {quoted(key)}",
                            "the model gives, from the record,",
                            found,
                            replay,
                        )
        session.close()
        self.passed += [
            f"the export's {name}, in a Session: features and predictions match"
            for name in _SIGNATURES
        ]

    def _compare(self, source: str, computed: Mapping[str, tf.Tensor], replay: _Replay) -> None:
        for name, tensor in computed.items():
            if found := _first_difference(tensor, replay.stored[name], FEATURE_TOLERANCE):
                self._note(source, f"Feature {quoted(name)}", "the record holds", found, replay)

    def _note(
        self, source: str, subject: str, other: str, found: tuple[int, str, str], replay: _Replay
    ) -> None:
        shard, number = replay.places[found[0]]
        message = (
            f"{subject}: {source} gives {found[1]}, but {other} {found[2]} ({shard}, record "
            f"{number})."
        )
        self._problems.setdefault(f"{source} {subject}", message)


def _in_session(folder: str) -> tuple[tf.compat.v1.Session, Any]:
    """An export as a model server loads it, and its signatures."""
    logger = tf.get_logger()
    level = logger.level
    logger.setLevel("ERROR")  # TensorFlow calls this loader deprecated, for Python programs
    try:
        with tf.Graph().as_default():
            session = tf.compat.v1.Session()
            return session, tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def
    finally:
        logger.setLevel(level)


def _places(sample: pa.Table) -> list[tuple[str, int]]:
    return list(
        zip(sample[SAMPLE_SHARD].to_pylist(), sample[SAMPLE_RECORD].to_pylist(), strict=True)
    )


def _first_difference(
    got: tf.Tensor, wanted: tf.Tensor, tolerance: float
) -> tuple[int, str, str] | None:
    """The row, and what each has there."""
    rows = [by_row(got), by_row(wanted)]
    if isinstance(rows[0], np.ndarray) and _same(rows[0], np.asarray(rows[1]), tolerance):
        return None
    for row, (a, b) in enumerate(zip(*rows, strict=True)):
        if not _same(a, b, tolerance):
            return row, _shown(a, b), _shown(b, a)
    return None


def by_row(tensor: tf.Tensor) -> Any:
    if isinstance(tensor, tf.SparseTensor):
        tensor = tf.sparse.reorder(tensor)
        indices, values = tensor.indices.numpy(), tensor.values.numpy()
        masks = (indices[:, 0] == row for row in range(int(tensor.dense_shape[0])))
        return [[indices[mask, 1:], values[mask]] for mask in masks]
    return tensor.to_list() if isinstance(tensor, tf.RaggedTensor) else tensor.numpy()


def _same(a: Any, b: Any, tolerance: float) -> bool:
    if (
        isinstance(a, list)
        and isinstance(b, list)
        and any(isinstance(item, list | np.ndarray) for item in a[:1] + b[:1])
    ):
        return len(a) == len(b) and all(_same(x, y, tolerance) for x, y in zip(a, b, strict=True))
    a, b = np.asarray(a), np.asarray(b)
    if a.shape != b.shape:
        return False
    return bool(
        np.allclose(a, b, tolerance, tolerance, equal_nan=True)
        if a.dtype.kind == b.dtype.kind == "f"
        else (a == b).all()
    )


def _shown(value: Any, other: Any) -> str:
    if isinstance(value, np.ndarray) and value.size > 8 and value.shape == np.shape(other):
        index = np.argwhere(value != other)[0]
        return f"{value[tuple(index)]} at {index.tolist()}"
    return str(value.tolist() if hasattr(value, "tolist") else value)[:80]
