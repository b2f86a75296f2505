"""A split as a tf.data.Dataset. Records are parsed after batching, which is much faster."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from ..schemas.errors import JobError, OutputError, quoted
from ..schemas.manifest import Manifest, Shard
from ..schemas.settings import TRAIN
from ..storage.outputs import OutputFiles
from ..transforms.records import parse_records
from ..transforms.saved import ModelInputs
from .augment import Augment
from .inputs import Lists, is_padded

_PARALLEL_FILES = 8
_READ_BYTES = 1 << 20


@dataclass(frozen=True)
class LoaderOptions:
    """See `Output.dataset`."""

    batch_size: int
    shuffle: bool | None
    shuffle_buffer: int | None
    seed: int | None
    repeat: bool | int | None
    cache: bool | str | os.PathLike[str]
    drop_remainder: bool
    features: Sequence[str] | None
    lists: Lists | None
    augment: Augment | None
    window: int | None
    window_shift: int
    worker: tuple[int, int] | tf.distribute.InputContext | None

    def __post_init__(self) -> None:
        for name in ("batch_size", "shuffle_buffer", "window", "window_shift"):
            value = getattr(self, name)
            if (value is not None or name == "batch_size") and not (
                hasattr(value, "__index__") and value > 0
            ):
                raise JobError(f"{name} is {value!r}. Give a whole number above 0.")
        if self.augment and not isinstance(self.augment, Augment):
            raise JobError(f"augment is {self.augment!r}. Give skewless.Augment(flip=True, ...).")


@dataclass
class Loader:
    files: OutputFiles
    model_inputs: ModelInputs

    @property
    def manifest(self) -> Manifest:
        return self.files.manifest

    def dataset(self, split: str, options: LoaderOptions) -> tf.data.Dataset:
        is_training = split == TRAIN and not self.manifest.applied
        shuffle = is_training if options.shuffle is None else options.shuffle
        index, workers, batch_size = _worker(options)
        records, count = self._records(split, options, index, workers, shuffle)
        if options.cache:
            records = records.cache(self._cache_file(split, options, (index, workers, shuffle)))
        if shuffle and count:
            usual = self.manifest.shuffle_buffer(split, options.window or 1)
            records = records.shuffle(options.shuffle_buffer or usual, options.seed)
        batches = records.batch(batch_size, options.drop_remainder)
        length = count // batch_size if options.drop_remainder else -(-count // batch_size)
        batches = batches.apply(tf.data.experimental.assert_cardinality(length))
        if options.repeat is not False:
            batches = batches.repeat(None if options.repeat is True else options.repeat)
        parse = self._parser(options, options.augment if is_training else None)
        if options.augment and is_training:
            seed = None if options.seed is None else options.seed * workers + index
            seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=True).batch(2)
            batches = tf.data.Dataset.zip(batches, seeds)
        dataset = batches.map(tf.autograph.experimental.do_not_convert(parse), tf.data.AUTOTUNE)
        settings = tf.data.Options()
        # Shards need not divide evenly among workers, so tf.distribute should divide the batches.
        policy = tf.data.experimental.AutoShardPolicy
        settings.experimental_distribute.auto_shard_policy = (
            policy.OFF if workers > 1 else policy.DATA
        )
        return dataset.prefetch(tf.data.AUTOTUNE).with_options(settings)

    def _records(
        self, split: str, options: LoaderOptions, index: int, workers: int, shuffle: bool
    ) -> tuple[tf.data.Dataset, int]:
        """This worker's serialized records or windows of them, and how many there are."""
        shards = self.manifest.split(split).shards
        if (
            options.window
            and (self.manifest.job.get("output") or {}).get("shuffle")
            and not self.manifest.applied
        ):
            raise JobError(
                "Windows need rows in input order, and this output is shuffled. "
                "Run the job with output.shuffle: false."
            )
        by_file = len(shards) % workers == 0 and not options.window
        shards = shards[index::workers] if by_file else shards
        count = sum(shard.rows for shard in shards)
        records = self._read(shards, shuffle and by_file, options.seed)
        if size := options.window:
            windows = records.window(size, options.window_shift, drop_remainder=True)
            records = windows.flat_map(
                tf.autograph.experimental.do_not_convert(lambda w: w.batch(size, True))
            )
            count = max(0, (count - size) // options.window_shift + 1)
        if not by_file:
            records, count = records.shard(workers, index), len(range(index, count, workers))
        return records, count

    def _read(self, shards: Sequence[Shard], mixed: bool, seed: int | None) -> tf.data.Dataset:
        compression = "GZIP" if self.manifest.compression == "gzip" else ""
        root = self.files.root
        is_foreign = root.path.startswith("s3:")
        with self.files.unchanged():
            for shard in () if "://" in root.path else shards:
                if (root / shard.path).size() != shard.bytes:
                    raise OutputError(
                        f"{root / shard.path}: missing, or not the size that was written. "
                        "Run the job again."
                    )

        @tf.autograph.experimental.do_not_convert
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
        cycle = min(len(paths), _PARALLEL_FILES)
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

    def _parser(self, options: LoaderOptions, augment: Augment | None) -> Callable[..., Any]:
        manifest = self.manifest
        names = [n for n in options.features or manifest.inputs if n not in manifest.training_only]
        specs = {name: manifest.feature(name) for name in (*names, *manifest.training_only)}
        padded = [name for name, spec in specs.items() if is_padded(name, spec, options.lists)]
        margins = {
            n: augment.margins(n, specs[n]) for n in names if augment and specs[n].layout == "image"
        }
        if augment and not margins:
            raise JobError("augment needs an image feature, and this output has none. Remove it.")

        def parse(records: tf.Tensor, seed: tf.Tensor | None = None) -> Any:
            stored = parse_records(
                tf.reshape(records, [-1]) if options.window else records, specs, manifest.record
            )
            batch = self.model_inputs(stored, specs)
            for name in padded:
                batch[name] = padded_batch(batch[name])
            for name, margin in margins.items():
                batch[name] = augment and augment.apply(batch[name], margin, seed)
            if options.window:
                batch = {
                    name: _in_windows(name, tensor, options.window)
                    for name, tensor in batch.items()
                }
            features, labels = ({n: batch[n] for n in some} for some in (names, manifest.label))
            if not labels:
                return features
            pair = features, labels if len(labels) > 1 else labels[manifest.label[0]]
            if manifest.weight is None:
                return pair
            weights = tf.cast(batch[manifest.weight], tf.float32)
            return *pair, tf.reshape(weights, [-1, options.window] if options.window else [-1])

        return parse


def _unchanged_check(files: OutputFiles) -> tf.data.Dataset:
    """A dataset of no records that fails once the output has changed. Each epoch opens the shards
    anew by their paths, where another fit's may lie by then.
    """
    opened = tf.fingerprint([files.manifest_bytes])

    @tf.autograph.experimental.do_not_convert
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


def _worker(options: LoaderOptions) -> tuple[int, int, int]:
    """This worker's index, the number of workers, and its batch size."""
    worker = options.worker or (0, 1)
    if isinstance(worker, tf.distribute.InputContext):
        return (
            worker.input_pipeline_id,
            worker.num_input_pipelines,
            worker.get_per_replica_batch_size(options.batch_size),
        )
    if not 0 <= worker[0] < worker[1]:
        raise JobError(
            f"worker is {worker}. Give (index, count), with the index from 0 to count - 1."
        )
    return worker[0], worker[1], options.batch_size
