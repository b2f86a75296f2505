"""Proves that an output is whole, and that its graph and an export reproduce its records."""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

from ..columns.arrays import combine_chunks
from ..schemas.errors import VerificationError, counted, quoted
from ..schemas.manifest import SAMPLE, SAMPLE_RECORD, SAMPLE_SHARD, Manifest
from ..schemas.private_apis import ARCHIVE_ATTRIBUTE
from ..storage.location import Location
from ..transforms.failures import cause_of
from ..transforms.raw import raw_tensors
from ..transforms.records import parse_records
from ..transforms.saved import ModelInputs, SavedTransform
from .differences import Difference, first_difference
from .export import DESCRIPTION
from .integrity import Place, Problems, check_files, check_shards
from .requests import as_examples, as_request

FEATURE_TOLERANCE = 1e-6
PREDICTION_TOLERANCE = 1e-4
_BATCH_ROWS, _IMAGE_BATCH_ROWS = 256, 8
_COLUMNS, _EXAMPLES = "serving_default", "serve_examples"

Request = dict[str, np.ndarray]


@dataclass
class _Replay:
    """Some sampled rows, and the features that their records hold."""

    columns: dict[str, pa.Array]
    places: list[Place]
    stored: dict[str, tf.Tensor]


class _Export:
    """An export, loaded as a model server loads it and, to see inside it, as Python does."""

    def __init__(self, folder: str) -> None:
        self._loaded = tf.saved_model.load(folder)  # which owns the variables that its parts use
        self.parts = getattr(self._loaded, ARCHIVE_ATTRIBUTE)
        logger = tf.get_logger()
        level = logger.level
        logger.setLevel("ERROR")  # TensorFlow calls this loader deprecated, for Python programs
        try:
            with tf.Graph().as_default():
                self.session = tf.compat.v1.Session()
                meta_graph = tf.compat.v1.saved_model.load(self.session, ["serve"], folder)
        finally:
            logger.setLevel(level)
        self._signatures = meta_graph.signature_def

    def features(self, signature: str, request: Request) -> list[tf.Tensor]:
        given = {
            key: tf.constant(value, tf.string if value.dtype == object else None)
            for key, value in request.items()
        }
        if signature == _EXAMPLES:
            return self.parts.from_examples(given["examples"])
        return self.parts.from_columns(given)

    def serve(self, signature: str, request: Request) -> dict[str, np.ndarray]:
        tensors = self._signatures[signature]
        feeds = {tensors.inputs[key].name: value for key, value in request.items()}
        return self.session.run({key: out.name for key, out in tensors.outputs.items()}, feeds)


@dataclass
class Verifier:
    root: Location
    manifest: Manifest
    load_graphs: Callable[[], tuple[SavedTransform, ModelInputs]]
    passed: list[str] = field(default_factory=list)
    _problems: Problems = field(default_factory=dict)

    def run(self, export: str | None) -> list[str]:
        """Returns what was checked. Raises VerificationError if any of it failed."""
        manifest = self.manifest
        self._problems |= check_files(self.root, manifest)
        sample = self._sample()
        wanted = [] if sample is None else _places(sample)
        damage, records = check_shards(self.root, manifest, wanted)
        self._problems |= damage
        shards = counted(sum(len(split.shards) for split in manifest.splits.values()), "shard")
        self.passed += [
            f"{shards}, {counted(manifest.rows.written, 'row')}: checksums and row counts match",
            f"{counted(len(manifest.files), 'other file')}: checksums match",
        ]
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

    def _sample(self) -> pa.Table | None:
        if SAMPLE not in self.manifest.files or SAMPLE in self._problems:
            return None
        return pq.read_table(io.BytesIO((self.root / SAMPLE).read()))

    def _replay(self, sample: pa.Table, records: Mapping[Place, bytes], export: str | None) -> None:
        graph, model_inputs = self.load_graphs()
        features, schema = self.manifest.features, self.manifest.schema
        sample = sample.filter(np.array([place in records for place in _places(sample)], bool))
        has_images = any(spec.layout == "image" for spec in features.values())
        size = _IMAGE_BATCH_ROWS if has_images else _BATCH_ROWS

        def replays() -> Iterator[_Replay]:
            for start in range(0, len(sample), size):
                rows = sample.slice(start, size)
                serialized = tf.constant([records[place] for place in _places(rows)])
                stored = parse_records(serialized, features, self.manifest.record)
                columns = {
                    name: combine_chunks(rows[name]) for name in schema if name in rows.column_names
                }
                yield _Replay(columns, _places(rows), model_inputs(stored, features))

        for replay in replays():
            computed = model_inputs(graph(raw_tensors(replay.columns, schema)), features)
            self._compare("the saved graph", computed, replay)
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
        foreign = [name for name in names if name not in self.manifest.features]
        foreign += [name for name in keys if str(schema.get(name)) != description["types"][name]]
        if foreign:
            self._problems["export"] = (
                f"The export was made from another output: this one has no {quoted(foreign[0])} "
                "of the same type."
            )
            return
        export = _Export(folder)
        for replay in replays:
            columns = {name: replay.columns[name] for name in keys}
            requests = {
                _COLUMNS: {keys[n]: as_request(column, schema[n]) for n, column in columns.items()},
                _EXAMPLES: {"examples": np.array(as_examples(columns, schema), object)},
            }
            for signature, request in requests.items():
                features = dict(zip(names, export.features(signature, request), strict=True))
                self._compare(f"the export's {signature}", features, replay)
            try:
                expected = export.parts.predict([replay.stored[name] for name in names])
            except TypeError:
                self._problems["export"] = "The export's model takes features of another shape."
                break
            for signature, request in requests.items():
                source = f"the export's {signature}"
                for key, value in export.serve(signature, request).items():
                    served = tf.constant(value)
                    if found := first_difference(served, expected[key], PREDICTION_TOLERANCE):
                        other = "the model gives, from the record,"
                        self._note(source, f"Output {quoted(key)}", other, found, replay)
        export.session.close()
        self.passed += [
            f"the export's {signature}, in a Session: features and predictions match"
            for signature in (_COLUMNS, _EXAMPLES)
        ]

    def _compare(self, source: str, computed: Mapping[str, tf.Tensor], replay: _Replay) -> None:
        for name, tensor in computed.items():
            if found := first_difference(tensor, replay.stored[name], FEATURE_TOLERANCE):
                self._note(source, f"Feature {quoted(name)}", "the record holds", found, replay)

    def _note(
        self, source: str, subject: str, other: str, found: Difference, replay: _Replay
    ) -> None:
        shard, number = replay.places[found.row]
        message = f"{subject}: {source} gives {found.got}, but {other} {found.wanted}"
        self._problems.setdefault(f"{source} {subject}", f"{message} ({shard}, record {number}).")


def _places(sample: pa.Table) -> list[Place]:
    shards, numbers = sample[SAMPLE_SHARD].to_pylist(), sample[SAMPLE_RECORD].to_pylist()
    return list(zip(shards, numbers, strict=True))
