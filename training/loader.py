"""A split as a tf.data.Dataset. Records are parsed after batching, which is much faster."""

import functools
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import tensorflow as tf

from ..schemas.errors import JobError, quoted
from ..schemas.manifest import FeatureSpec, Manifest, Shard
from ..storage.locate import locate
from ..storage.location import os_errors_explained
from ..storage.outputs import OutputFiles
from ..transforms.records import parse_records
from ..transforms.saved import ModelInputs
from ..transforms.tables import to_tensors
from .augment import Augment
from .epochs import LANES, Epochs, sliced, window_starts
from .options import LoaderOptions, Selection, check_consecutive
from .shards import Block, ShardReader, Stretch, check_sizes, is_by_file

_READ_BYTES = 1 << 20
_unconverted = tf.autograph.experimental.do_not_convert


def worker_and_batch_size(worker: Any, batch_size: int) -> tuple[Any, int]:
    """An InputContext tells which worker this is, and divides the batch among the replicas."""
    if not isinstance(worker, tf.distribute.InputContext):
        return worker, batch_size
    pair = worker.input_pipeline_id, worker.num_input_pipelines
    return pair, worker.get_per_replica_batch_size(batch_size)


@dataclass
class Loader:
    files: OutputFiles
    model_inputs: ModelInputs

    @property
    def manifest(self) -> Manifest:
        return self.files.manifest

    def dataset(
        self, split: str, options: LoaderOptions, augment: Augment | None
    ) -> tf.data.Dataset:
        manifest = self.manifest
        if augment and not isinstance(augment, Augment):
            raise JobError(f"augment is {augment!r}. Give skewless.Augment(flip=True, ...).")
        if options.window and options.window > 1:
            check_consecutive(manifest, split, options.allow_gaps)
        selection = Selection(manifest, options)
        if manifest.format == "parquet":
            batches, length = self._table_batches(split, options, selection.specs)
        else:
            batches, length = self._record_batches(split, options)
        batches = batches.apply(tf.data.experimental.assert_cardinality(length))
        if options.epochs != 1:
            batches = batches.repeat(options.epochs)
        augment = augment if manifest.is_training(split) else None
        parse = self._parser(options, selection, augment)
        if augment:
            seed = None if options.seed is None else options.seed * options.workers + options.index
            seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=True).batch(2)
            batches = tf.data.Dataset.zip(batches, seeds)
        dataset = batches.map(_unconverted(parse), tf.data.AUTOTUNE)
        settings = tf.data.Options()
        # Shards need not divide evenly among workers, so tf.distribute should divide the batches.
        policy = tf.data.experimental.AutoShardPolicy
        settings.experimental_distribute.auto_shard_policy = (
            policy.OFF if options.workers > 1 else policy.DATA
        )
        return dataset.prefetch(tf.data.AUTOTUNE).with_options(settings)

    def _table_batches(
        self, split: str, options: LoaderOptions, specs: Mapping[str, FeatureSpec]
    ) -> tuple[tf.data.Dataset, int]:
        """An epoch's batches of stored tensors, and how many. Arrow does all the work on rows."""
        files, cache = self.files, options.cache
        reader = CachingReader(files, specs, cache) if cache else ShardReader(files, specs)
        epochs, rows = Epochs(reader, split, options), options.batch_size * (options.window or 1)
        # Each call of Python is dear, so tf.data cuts large chunks up where it is able to.
        is_dense = all(spec.layout in ("dense", "image") for spec in specs.values())

        def tensors(seed: int) -> Iterator[dict[str, Any]]:
            chunks = epochs.chunks([seed])
            return (to_tensors(c, specs) for c in (chunks if is_dense else sliced(chunks, rows)))

        signature = _stored_spec(specs, rows if options.drop_remainder and not is_dense else None)

        def epoch(seed: tf.Tensor) -> tf.data.Dataset:
            return tf.data.Dataset.from_generator(tensors, args=[seed], output_signature=signature)

        # TensorFlow draws each epoch's seed, so its global seed counts as it does for records.
        seeds = tf.data.Dataset.random(options.seed, rerandomize_each_iteration=True)
        batches = seeds.take(1).flat_map(_unconverted(epoch))
        if is_dense:
            batches = batches.rebatch(rows, options.drop_remainder)
        return batches, epochs.batch_count

    def _record_batches(self, split: str, options: LoaderOptions) -> tuple[tf.data.Dataset, int]:
        """An epoch's batches of serialized records, and how many."""
        shuffle = options.shuffles(self.manifest, split)
        records, count = self._records(split, options, shuffle)
        if options.cache:
            share = (options.index, options.workers, shuffle)
            records = records.cache(self._cache_file(split, options, share))
        if shuffle and count:
            usual = self.manifest.shuffle_buffer(split, options.window or 1)
            records = records.shuffle(options.shuffle_buffer or usual, options.seed)
        return records.batch(options.batch_size, options.drop_remainder), options.batch_count(count)

    def _records(
        self, split: str, options: LoaderOptions, shuffle: bool
    ) -> tuple[tf.data.Dataset, int]:
        """This worker's serialized records or windows of them, and how many there are."""
        shards, index, workers = self.manifest.split(split).shards, options.index, options.workers
        by_file = is_by_file(shards, workers) and not options.window
        shards = shards[index::workers] if by_file else shards
        count = sum(shard.rows for shard in shards)
        records = self._read(shards, shuffle and by_file, options.seed)
        if size := options.window:
            windows = records.window(size, options.window_shift, drop_remainder=True)
            records = windows.flat_map(_unconverted(lambda w: w.batch(size, True)))
            return records.shard(workers, index), len(window_starts(count, options))
        if by_file:
            return records, count
        return records.shard(workers, index), len(range(index, count, workers))

    def _read(self, shards: Sequence[Shard], mixed: bool, seed: int | None) -> tf.data.Dataset:
        compression = "GZIP" if self.manifest.compression == "gzip" else ""
        root = self.files.root
        is_foreign = root.path.startswith("s3:")
        check_sizes(self.files, shards)

        @_unconverted
        def read(path: tf.Tensor) -> tf.data.Dataset:
            if is_foreign:
                path = tf.numpy_function(
                    lambda p: self.files.on_disk(p.decode()), [path], tf.string
                )
            records = tf.data.TFRecordDataset(tf.reshape(path, []), compression, _READ_BYTES)
            return records if is_foreign else check.concatenate(records).concatenate(check)

        check = _unchanged_check(self.files)
        paths = [shard.path if is_foreign else (root / shard.path).path for shard in shards]
        files = tf.data.Dataset.from_tensor_slices(paths)
        if not mixed or len(paths) == 1:
            return files.flat_map(read)
        cycle = min(len(paths), LANES)
        # Handing records between threads costs more than reading them plain from a disk.
        is_slow = compression or "://" in root.path
        threads = min(cycle, os.cpu_count() or 1) if is_slow else None
        return files.shuffle(len(paths), seed).interleave(read, cycle, 16, threads)

    def _cache_file(self, split: str, options: LoaderOptions, share: object) -> str:
        """tf.data trusts any cache that it finds, so the name says which records it holds."""
        if isinstance(options.cache, bool):
            return ""
        shards = self.manifest.split(split).shards
        contents = (shards, share, options.seed, options.window, options.window_shift)
        tf.io.gfile.makedirs(folder := os.fspath(options.cache))
        return f"{folder}/{split}-{hashlib.sha256(repr(contents).encode()).hexdigest()[:16]}"

    def _parser(
        self, options: LoaderOptions, selection: Selection, augment: Augment | None
    ) -> Callable[..., Any]:
        manifest, specs = self.manifest, selection.specs
        images = [name for name in selection.inputs if specs[name].layout == "image"]
        margins = {name: augment.margins(name, specs[name]) for name in images if augment}
        if augment and not margins:
            raise JobError("augment needs an image feature, and this output has none. Remove it.")

        def parse(stored: Any, seed: tf.Tensor | None = None) -> Any:
            if manifest.format == "tfrecord":
                records = tf.reshape(stored, [-1]) if options.window else stored
                stored = parse_records(records, specs, manifest.record)
            batch = self.model_inputs(stored, specs)
            for name in selection.padded:
                batch[name] = padded_batch(batch[name])
            for name, margin in margins.items():
                batch[name] = augment and augment.apply(batch[name], margin, seed)
            if options.window:
                batch = {
                    name: _in_windows(name, tensor, options.window)
                    for name, tensor in batch.items()
                }
            if manifest.weight is None:
                return selection.arranged(batch, None)
            weights = tf.cast(batch[manifest.weight], tf.float32)
            shape = [-1, options.window] if options.window else [-1]
            return selection.arranged(batch, tf.reshape(weights, shape))

        return parse


def _stored_spec(specs: Mapping[str, FeatureSpec], rows: int | None) -> Any:
    """The types and shapes that parsing so many records would give."""
    records = tf.data.Dataset.from_tensors("").batch(rows or 1, rows is not None)
    return records.map(_unconverted(lambda r: parse_records(r, specs, "example"))).element_spec


def _unchanged_check(files: OutputFiles) -> tf.data.Dataset:
    """A dataset of no records that fails once the output has changed. Each epoch opens the shards
    anew by their paths, where another fit's may lie by then.
    """
    opened = tf.fingerprint([files.manifest_bytes])

    @_unconverted
    def check(path: tf.Tensor) -> tf.Tensor:
        is_same = tf.reduce_all(tf.fingerprint([tf.io.read_file(path)]) == opened)
        with tf.control_dependencies([tf.Assert(is_same, [files.changed_message])]):
            return tf.logical_not(is_same)

    return tf.data.Dataset.from_tensors(files.manifest_file.path).filter(check)


def padded_batch(lists: tf.RaggedTensor) -> tf.Tensor:
    """At least one wide, since a recurrent layer can't take a batch of no steps."""
    dense = lists.to_tensor(
        shape=tf.maximum(lists.bounding_shape(), [0] + [1] * (lists.shape.rank - 1))
    )
    return tf.ensure_shape(dense, [None, *lists.shape[1:]])


def _in_windows(name: str, tensor: Any, size: int) -> Any:
    if isinstance(tensor, tf.SparseTensor):
        raise JobError(
            f"Feature {quoted(name)} is sparse, and can't be in windows. "
            "Leave it out with `features`."
        )
    if isinstance(tensor, tf.RaggedTensor):
        return tf.RaggedTensor.from_uniform_row_length(tensor, size)
    windows = tf.reshape(tensor, tf.concat([[-1, size], tf.shape(tensor)[1:]], 0))
    return tf.ensure_shape(windows, [None, size, *tensor.shape[1:]])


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
