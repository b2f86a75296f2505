"""A split as batches of NumPy arrays, for any framework."""

import itertools
import math
import secrets
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns.arrays import leaves, list_parts, parents_of
from ..schemas.manifest import FeatureSpec
from ..storage.outputs import OutputFiles
from ..transforms.saved import ModelInputs, load_model_inputs
from ..transforms.tables import to_tensors
from .epochs import Epochs
from .options import LoaderOptions, Selection
from .processes import check_tensorflow_can_run, register_with_torch, torch_worker
from .shards import ShardReader

Shape = tuple[int | None, ...]


def to_numpy(column: pa.Array, spec: FeatureSpec, is_padded: bool) -> np.ndarray:
    if spec.layout == "sparse":
        return _densified(column, spec)
    if spec.optional:
        column = column.fill_null(pa.scalar("" if spec.dtype == "string" else 0, column.type))
    return (_padded if is_padded else _nested)(column, spec.shape, spec.dtype)


def _flat(items: pa.Array, dtype: str) -> np.ndarray:
    if dtype == "string":  # as in TensorFlow, bytes
        return np.array(items.cast(pa.large_binary()).to_numpy(zero_copy_only=False))
    return np.from_dlpack(items).astype(dtype)  # `to_numpy` would import pandas in each worker


def _nested(column: pa.Array, shape: Shape, dtype: str) -> np.ndarray:
    """Lists of varying length are an array of objects, each of them one list's array."""
    if None not in shape:
        return _flat(leaves(column), dtype).reshape(len(column), *shape)
    offsets, items = list_parts(column)
    inner, edges = _nested(items, shape[1:], dtype), offsets.tolist()
    lists = map(inner.__getitem__, map(slice, edges, edges[1:]))
    return np.fromiter(lists, object, len(column))


def _padded(column: pa.Array, shape: Shape, dtype: str) -> np.ndarray:
    """At least one wide, as in `loader.padded_batch`."""
    sizes, places = [len(column)], np.arange(len(column))
    for size in shape:
        offsets, column = list_parts(column)
        parents = parents_of(offsets)
        sizes.append(size or np.diff(offsets).max(initial=1))
        places = (places * sizes[-1] - offsets[:-1])[parents] + np.arange(len(parents))
    return _scattered(_flat(column, dtype), places, sizes)


def _densified(column: pa.Array, spec: FeatureSpec) -> np.ndarray:
    """NumPy has no sparse arrays. An axis of unknown size is as long as the batch needs."""
    values, *axes = column.flatten()
    offsets, items = list_parts(values)
    indices = [axis.flatten().to_numpy() for axis in axes]
    sizes = [len(column)]
    sizes += [size or at.max(initial=0) + 1 for size, at in zip(spec.shape, indices, strict=True)]
    places = np.ravel_multi_index([parents_of(offsets), *indices], sizes)
    return _scattered(_flat(items, spec.dtype), places, sizes)


def _scattered(values: np.ndarray, places: np.ndarray, sizes: list[int]) -> np.ndarray:
    result = np.full(math.prod(sizes), b"" if values.dtype == object else 0, values.dtype)
    result[places] = values
    return result.reshape(sizes)


class Batches:
    """What `Output.batches` gives. Each `for` loop over it goes through the rows in a new order.

    A torch DataLoader takes it as an IterableDataset, and its workers divide the batches.
    """

    def __init__(self, files: OutputFiles, split: str, options: LoaderOptions) -> None:
        self._files, self._split, self._options = files, split, options
        self._selection = Selection(files.manifest, options)
        self._epochs = Epochs(ShardReader(files, self._selection.specs), split, options)
        self._dense = {n: s for n, s in self._selection.specs.items() if s.layout == "dense"}
        self._seed = secrets.randbits(64) if options.seed is None else options.seed
        self._loops = 0
        # If a DataLoader's worker asks for it, that code has chosen the worker's share itself.
        self._is_workers_own = torch_worker() is not None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` reads this, so torch may be imported after the batches are made."""
        register_with_torch(Batches)
        return Batches

    def __repr__(self) -> str:
        return f"skewless.Batches({self._files.folder.path!r}, split={self._split!r})"

    def __len__(self) -> int:
        if self._options.epochs is None:
            raise TypeError("These batches repeat for ever. For a length, give repeat a count.")
        return self._options.epochs * self._epochs.batch_count

    def __iter__(self) -> Iterator[Any]:
        self._loops += 1
        info = None if self._is_workers_own else torch_worker()
        if info is None:
            return self._loop([self._seed, self._loops], 0, 1)
        # Persistent workers count their loops. Others start afresh, with a new seed from torch.
        return self._loop([self._seed, self._loops, info.seed - info.id], info.id, info.num_workers)

    def _loop(self, seed: list[int], part: int, parts: int) -> Iterator[Any]:
        """The batches of one of a DataLoader's workers, or with one part, all of them."""
        count, pixels = self._epochs.batch_count, self._pixels_graph()
        if self._epochs.is_divisible and count >= parts:
            own, turns = (part, parts), itertools.cycle([True])
        else:  # Each reads every row, and they take turns, so the DataLoader keeps the order.
            own, turns = (0, 1), itertools.cycle(n == part for n in range(parts))
        for epoch in itertools.islice(itertools.count(), self._options.epochs if count else 0):
            for chunk in self._epochs.chunks([*seed, epoch], *own):
                yield from self._batches(chunk, turns, pixels)

    def _batches(self, chunk: pa.RecordBatch, turns: Iterator[bool], pixels: Any) -> Iterator[Any]:
        """Dense features are converted once for the chunk, and a batch gets views of them."""
        selection, size = self._selection, min(self._options.batch_size, len(chunk))
        dense, starts = self._dense, range(0, len(chunk), size)
        stacks = (
            to_numpy(chunk[name], spec, False).reshape(len(starts), size, *spec.shape)
            for name, spec in dense.items()
        )
        for start, *views in itertools.compress(zip(starts, *stacks, strict=True), turns):
            values = dict(zip(dense, views, strict=True))
            if len(dense) < len(selection.specs):
                values |= self._other_values(chunk.slice(start, size), pixels)
            weight = selection.weight
            weights = values[weight].astype(np.float32).ravel() if weight else None
            yield selection.arranged(values, weights)

    def _other_values(self, batch: pa.RecordBatch, pixels: Any) -> dict[str, np.ndarray]:
        """Those whose shape depends on the batch, or that would be too large for a whole chunk."""
        values = {}
        for name, spec in self._selection.specs.items():
            if spec.layout == "image":
                values[name] = pixels(to_tensors(batch, {name: spec}), [name])[name].numpy()
            elif spec.layout != "dense":
                values[name] = to_numpy(batch[name], spec, name in self._selection.padded)
        return values

    def _pixels_graph(self) -> ModelInputs | None:
        if not any(spec.layout == "image" for spec in self._selection.specs.values()):
            return None
        check_tensorflow_can_run()
        return load_model_inputs(self._files)
