"""An export in this process: from rows to the outputs that each of them gets alone."""

import contextlib
import copy
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from ..columns.arrays import is_list
from ..schemas.errors import JobError, OutputError, quoted
from ..schemas.manifest import ColumnSpec
from ..schemas.private_apis import ARCHIVE_ATTRIBUTE
from ..storage.disk import LocalPath, Scratch
from ..storage.location import Location
from ..transforms.saved import cause_of, load_saved_model, readable_failures
from .batch import Batch, constant_reason, run_rejecting_failures
from .description import EXAMPLES, PARTS, SAVED_MODEL, TYPED, Description
from .featurizer import joined
from .given_rows import RowReader
from .ledger import Ledger
from .requests import (
    Request,
    as_request,
    as_tensors,
    batch_slices,
    fits_serving_default,
    made_up_row,
    rounded_rows,
)
from .typed_rows import Fault

_BATCH_ROWS, _GROUPED_BATCH_ROWS, _IMAGE_BATCH_ROWS = 1024, 8192, 32
_ROUNDED = "serving_default takes it as a float64, which rounds it; name no signature"

Outputs = list[tuple[np.ndarray, dict[str, np.ndarray]]]
"""For each call of the model: its rows' indexes, and each output for them."""


class LoadedExport:
    def __init__(self, folder: Location) -> None:
        about = self.description = Description.read(folder)
        self.columns = about.input_columns
        with Scratch() as scratch:
            try:
                self._model = load_saved_model(local := folder.on_disk(scratch))
                saved = SavedModel.FromString((LocalPath(local) / SAVED_MODEL).read())
            except (tf.errors.OpError, OSError, DecodeError, ValueError, RuntimeError) as error:
                raise OutputError(
                    f"{folder}: TensorFlow can't load it: {cause_of(error)}. Export it again."
                ) from None
        self.signatures: Mapping[str, Any] = self._model.signatures
        definitions = saved.meta_graphs[0].signature_def
        # Copies, which don't keep the whole graph in memory.
        self.signature_definitions = {n: copy.deepcopy(definitions[n]) for n in self.signatures}
        self._parts = getattr(self._model, ARCHIVE_ATTRIBUTE)
        self._model_call = self._parts.predict.concrete_functions[0]
        (features,), _ = self._model_call.structured_input_signature
        self._is_padded = about.has_model and any(
            None in spec.shape[1:] and name not in about.fixed_size
            for name, spec in zip(about.features, features, strict=True)
        )
        self._pads_only_lists = all(
            isinstance(spec, tf.RaggedTensorSpec)
            or (isinstance(spec, tf.TensorSpec) and None not in spec.shape[1:])
            for spec in features
        )
        self._image = next((n for n, c in self.columns.items() if c.type == "image"), None)
        self._reader = RowReader(about.columns, about.source, about.limits)
        in_seconds = {name: _in_seconds(column) for name, column in about.columns.items()}
        self._typed_reader = RowReader(in_seconds, about.source, about.limits)

    @property
    def outputs(self) -> dict[str, tf.TensorSpec]:
        return dict(sorted(self.signatures[EXAMPLES].structured_outputs.items()))

    def predict(self, data: Any, names_serving_default: bool = False) -> Outputs:
        """Raises DataError for a row that a run would reject."""
        reader = self._typed_reader if names_serving_default else self._reader
        typed = reader.typed(given := reader.cells(data), self.columns, is_request=True)
        for name, column in self.columns.items() if names_serving_default else ():
            rows = rounded_rows(typed.batch.columns[name], column.kind)
            typed.faults.append(Fault(rows, "rounded int", name, constant_reason(_ROUNDED)))
        ledger = reader.refuse_faults(typed, given)
        batches = reader.with_images(typed.batch, typed.image_paths, ledger)
        return [call for batch in batches for call in self.predicted(batch, ledger)]

    def predicted(self, batch: Batch, ledger: Ledger) -> Outputs:
        """By the rows' indexes in `batch.rows`. One that the graph fails on is rejected."""
        columns, most_rows = [batch.columns[name] for name in self.columns], _BATCH_ROWS
        if self._is_padded:  # no text is padded then, and more rows make larger groups
            columns = [own if is_list(own.type) else pa.nulls(len(own)) for own in columns]
            most_rows = _GROUPED_BATCH_ROWS
        outputs = []
        for rows in batch_slices(columns, _IMAGE_BATCH_ROWS if self._image else most_rows):
            good, calls = run_rejecting_failures(
                batch[rows], lambda some: self._run(some.columns), ledger, self._image
            )
            outputs += [(good.rows[own], values) for own, values in calls or ()]
        return outputs

    @readable_failures()
    def call(self, signature: str, request: Request) -> Outputs:
        """A model may not mask its padding, so rows share a call only if they need none."""
        count, outputs = len(next(iter(request.values()))), []
        for rows, tensors in self._calls(signature, request, count):
            for key, tensor in tensors.items():
                if tensor.shape[:1] != [len(rows)]:
                    raise JobError(
                        f"The model's output {quoted(key)} has the shape {tensor.shape} for "
                        f"{len(rows)} rows. Make it give a row per row."
                    )
            outputs.append((rows, {key: tensors[key].numpy() for key in sorted(tensors)}))
        return outputs

    def warm_up(self) -> None:
        """The first call builds the graph, which would otherwise delay the first request."""
        row = made_up_row(self.description)
        with contextlib.suppress(tf.errors.OpError):
            self._run(row)
            if self._is_padded:
                self._run({name: pa.concat_arrays([own, own]) for name, own in row.items()})

    def _run(self, columns: Mapping[str, pa.Array]) -> Outputs:
        """Through serving_default, which is quickest, if that takes these values as they are."""
        fits = all(fits_serving_default(columns[name], c.kind) for name, c in self.columns.items())
        signature = TYPED if fits else EXAMPLES
        return self.call(signature, as_request(signature, columns, self.columns))

    def _calls(
        self, signature: str, request: Request, count: int
    ) -> Iterator[tuple[np.ndarray, dict[str, tf.Tensor]]]:
        whole, tensors = self.signatures[signature], as_tensors(request)
        if count <= 1 or not self._is_padded:
            yield np.arange(count), whole(**tensors)
        elif not self._pads_only_lists:
            for row in range(count):  # an image or a sparse feature is padded before the model
                yield np.array([row]), whole(**{k: x[row : row + 1] for k, x in tensors.items()})
        else:
            features = features_inside(self._parts, signature, tensors)
            _, groups = np.unique(padded_sizes(features, count), axis=0, return_inverse=True)
            order = np.argsort(groups.ravel(), kind="stable")
            features = [tf.gather(feature, order) for feature in features]
            for start, end in itertools.pairwise([0, *np.cumsum(np.bincount(groups.ravel()))]):
                yield order[start:end], self._model_call([_rows(f, start, end) for f in features])


def features_inside(parts: Any, signature: str, tensors: Mapping[str, tf.Tensor]) -> list[Any]:
    """What a signature gives its model for this request."""
    inputs = tensors["examples"] if signature == EXAMPLES else tensors
    return getattr(parts, PARTS[signature])(inputs)


def padded_sizes(features: list[Any], rows: int) -> np.ndarray:
    """For each row, every size to which its lists would make a batch be padded."""
    sizes = [np.zeros(rows, np.int64)]
    for ragged in (feature for feature in features if isinstance(feature, tf.RaggedTensor)):
        owners = np.arange(rows)
        for splits in ragged.nested_row_splits:
            lengths, longest = np.diff(splits), np.zeros(rows, np.int64)
            np.maximum.at(longest, owners, lengths)
            sizes.append(longest)
            owners = np.repeat(owners, lengths)
    return np.stack(sizes, 1)


def _rows(tensor: Any, start: int, end: int) -> Any:
    """As `tensor[start:end]`, which takes a millisecond for a ragged one."""
    if not isinstance(tensor, tf.RaggedTensor):
        return tensor[start:end]
    splits = np.asarray(tensor.row_splits)[start : end + 1]
    values = _rows(tensor.values, splits[0], splits[-1])
    return tf.RaggedTensor.from_row_splits(values, splits - splits[0], validate=False)


def as_arrays(outputs: Outputs) -> dict[str, np.ndarray]:
    """In the order of the rows. An output for each step of a list is padded."""
    order = _order(outputs)
    return {key: joined([values[key] for _, values in outputs])[order] for key in outputs[0][1]}


def as_lists(outputs: Outputs) -> dict[str, list[Any]]:
    """In the order of the rows, with no padding."""
    order = _order(outputs).tolist()
    lists = {key: joined([values[key].tolist() for _, values in outputs]) for key in outputs[0][1]}
    return {key: [rows[n] for n in order] for key, rows in lists.items()}


def _order(outputs: Outputs) -> np.ndarray:
    return np.argsort(np.concatenate([rows for rows, _ in outputs]))


def _in_seconds(column: ColumnSpec) -> ColumnSpec:
    """As serving_default takes a time, whatever the unit of the files."""
    spelling = replace(column.spelling, epoch_unit="s", epochs_only=True)
    return replace(column, spelling=spelling) if column.kind.base == "timestamp" else column
