"""A split as batches of NumPy arrays, for any framework."""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ..storage.outputs import OutputFiles
from ..transforms.saved import ModelInputs, load_model_inputs
from ..transforms.tables import to_tensors
from .epochs import Epochs
from .numpy_values import to_numpy
from .options import LoaderOptions, Selection
from .processes import check_tensorflow_can_run, register_with_torch, torch_worker
from .shards import ShardReader


class Batches:
    """What `Output.batches` gives. Each `for` loop over it goes through the rows in a new order.

    A torch DataLoader takes it as an IterableDataset, and its workers divide the batches.
    """

    def __init__(self, files: OutputFiles, split: str, options: LoaderOptions) -> None:
        self._files, self._split, self._options = files, split, options
        self._selection = Selection(files.manifest, options)
        self._epochs = Epochs(ShardReader(files, self._selection.specs), split, options)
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
        """Part by part where it can. Otherwise each part reads all rows, and they take turns."""
        count, size = self._epochs.batch_count, self._options.batch_size
        own = (part, parts) if self._epochs.is_divisible and count >= parts else (0, 1)
        turns = itertools.cycle([n == part for n in range(parts)] if own[1] == 1 else [True])
        epochs = itertools.islice(itertools.count(), self._options.epochs if count else 0)
        specs, pixels = self._selection.specs, self._pixels_graph()
        dense = {name: spec for name, spec in specs.items() if spec.layout == "dense"}
        for chunk in (c for epoch in epochs for c in self._epochs.chunks([*seed, epoch], *own)):
            arrays = {name: to_numpy(chunk[name], spec, False) for name, spec in dense.items()}
            for start in itertools.compress(range(0, len(chunk), size), turns):
                rows = slice(start, start + size)
                values = {name: array[rows] for name, array in arrays.items()}
                if len(dense) < len(specs):
                    values |= self._other_values(chunk[rows], pixels)
                weight = self._selection.weight
                weights = values[weight].astype(np.float32).ravel() if weight else None
                yield self._selection.arranged(values, weights)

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
