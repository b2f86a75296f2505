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

from ...schemas.errors import DataError, JobError, OutputError, quoted
from ...schemas.manifest import ColumnSpec
from ...schemas.private_apis import ARCHIVE_ATTRIBUTE
from ...schemas.value_type import ValueType
from ...storage.disk import LocalPath, Scratch
from ...storage.location import Location
from ...storage.nesting import SAVED_MODEL
from ...transforms.saved import cause_of, load_saved_model, readable_failures
from ..batch import Batch, constant_reason, run_rejecting_failures
from ..description import EXAMPLES, PARTS, TYPED, Description
from ..featurizer import joined
from ..given_rows import RowReader
from ..ledger import Ledger
from ..requests import (
    Request,
    as_request,
    as_tensors,
    batch_slices,
    fits_serving_default,
    made_up_row,
    rounded_rows,
)
from ..typed_rows import Fault
from .sizes import Call, Plan, Widths, call_slices, lengths_of

_BATCH_ROWS, _GROUPED_BATCH_ROWS, _FEW_ROWS = 1024, 8192, 32
_ROUNDED = "serving_default takes it as a float64, which rounds it; name no signature"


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
        self._images = [name for name, column in self.columns.items() if column.type == "image"]
        self._of_any_length: dict[ValueType, list[str]] = {}
        for name, column in self.columns.items():
            if column.kind.depth or column.kind.base in ("string", "bytes"):
                self._of_any_length.setdefault(column.kind, []).append(name)
        keeps_pixels = bool(self._images) and any(
            isinstance(spec, tf.TensorSpec) and None in spec.shape[1:] for spec in features
        )
        self._widths = Widths.of(self._model_call, saved.meta_graphs[0].graph_def, keeps_pixels)
        self._most_rows = _GROUPED_BATCH_ROWS if self._is_padded else _BATCH_ROWS
        is_sparse = any(isinstance(spec, tf.SparseTensorSpec) for spec in features)
        if self._images or (is_sparse and not about.has_model):  # dense, of an unknown width
            self._most_rows = 1 if keeps_pixels else _FEW_ROWS
        self._reader = RowReader(about.columns, about.source, about.limits)
        in_seconds = {name: _in_seconds(column) for name, column in about.columns.items()}
        self._typed_reader = RowReader(in_seconds, about.source, about.limits)

    @property
    def outputs(self) -> dict[str, tf.TensorSpec]:
        return dict(sorted(self.signatures[EXAMPLES].structured_outputs.items()))

    def predict(self, data: Any) -> list[Call]:
        """Raises DataError for a row that a run would reject."""
        batches, ledger = self._read(data, self._reader)
        return [call for batch in batches for call in self.predicted(batch, ledger)]

    def plan(self, data: Any, names_serving_default: bool = False) -> Plan:
        """For a server, which bounds the work of what `predict` would do at once."""
        lazy, ledger = self._read(
            data, self._typed_reader if names_serving_default else self._reader
        )
        batch, *others = batches = list(lazy)
        if others:
            columns = {n: pa.concat_arrays([b.columns[n] for b in batches]) for n in batch.columns}
            batch = replace(batch, columns=columns, rows=np.concatenate([b.rows for b in batches]))
        lengths, pixels = self._lengths(batch), np.zeros(len(batch), np.int64)
        for name in self._images:
            pixels += self._reader.pixels(name, batch.columns[name].to_pylist())
        return Plan(
            calls=self._predicted(batch, ledger, lengths, pixels),
            widths=self._widths,
            lengths=lengths,
            pixels=pixels,
            nbytes=sum(column.nbytes for column in batch.columns.values()),
            sizes_of=lambda row: self._sizes(*self._request(batch[row : row + 1].columns)),
        )

    def plan_examples(self, examples: list[bytes]) -> Plan:
        """The same for serialized tf.Examples."""
        records, sizes = np.array(examples, object), np.array(list(map(len, examples)))
        lengths, pixels = sizes.copy(), np.zeros(len(records), np.int64)
        for name in self._images:
            with _blaming_examples():
                parsed = tf.io.parse_example(records, {name: tf.io.FixedLenFeature([], tf.string)})
            lengths -= list(map(len, files := parsed[name].numpy()))
            pixels += self._reader.pixels(name, files)

        def calls() -> Iterator[Call]:
            with _blaming_examples():
                for rows in self._slices(lengths, pixels):
                    for own, values in self._calls(EXAMPLES, {"examples": records[rows]}):
                        yield own + rows.start, values

        return Plan(
            calls=calls(),
            widths=self._widths,
            lengths=lengths,
            pixels=pixels,
            nbytes=int(sizes.sum()),
            sizes_of=lambda row: self._sizes(EXAMPLES, {"examples": records[row : row + 1]}),
        )

    def items_in_text(self, data: Any) -> int:
        """At most how many items the lists have that these rows give as text, as in "[1 2]"."""
        given = self._reader.cells(data)
        lists = {name: c.kind.depth for name, c in self.columns.items() if c.kind.depth}
        return sum(_items_in_text(given.cells(name), depth) for name, depth in lists.items())

    def predicted(self, batch: Batch, ledger: Ledger) -> Iterator[Call]:
        """By the rows' indexes in `batch.rows`. One that the graph fails on is rejected."""
        no_pixels = np.zeros(len(batch))  # `with_images` has bounded them
        return self._predicted(batch, ledger, self._lengths(batch), no_pixels)

    def warm_up(self) -> None:
        """The first call builds the graph, which would otherwise delay the first request."""
        row = made_up_row(self.description)
        with contextlib.suppress(tf.errors.OpError):
            self._try(row)
            if self._is_padded:
                self._try({name: pa.concat_arrays([own, own]) for name, own in row.items()})

    def _read(self, data: Any, reader: RowReader) -> tuple[Iterator[Batch], Ledger]:
        typed = reader.typed(given := reader.cells(data), self.columns, is_request=True)
        for name, column in self.columns.items() if reader is self._typed_reader else ():
            rows = rounded_rows(typed.batch.columns[name], column.kind)
            typed.faults.append(Fault(rows, "rounded int", name, constant_reason(_ROUNDED)))
        ledger = reader.refuse_faults(typed, given)
        return reader.with_images(typed.batch, typed.image_paths, ledger), ledger

    def _lengths(self, batch: Batch) -> np.ndarray:
        """Columns of one type are measured together: for a few rows, calls are the cost."""
        lengths = np.zeros(len(batch), np.int64)
        for kind, names in self._of_any_length.items():
            own = lengths_of(pa.concat_arrays([batch.columns[name] for name in names]))
            own = own.reshape(len(names), len(batch)).sum(0)
            lengths += own // 4 if kind.base == "bytes" else own  # more often decoded than split
        return lengths

    def _sizes(self, signature: str, request: Request) -> np.ndarray:
        """The `padded_sizes` of one row. They are 0 if its call will fail and tell why."""
        with contextlib.suppress(tf.errors.InvalidArgumentError), readable_failures():
            features = features_inside(self._parts, signature, as_tensors(request))
            sparse = [len(x.values) for x in features if isinstance(x, tf.SparseTensor)]
            return np.array([[*padded_sizes(features, 1)[0], *sparse]])
        return np.zeros((1, 1), np.int64)

    def _slices(self, lengths: np.ndarray, pixels: np.ndarray) -> Iterator[slice]:
        values = self._widths.of_features(lengths, pixels)
        if not self._is_padded:  # or else `_calls` goes by the features' true sizes
            values += self._widths.of_model_at_most(lengths)
        return call_slices(values, not self._is_padded, self._most_rows)

    def _predicted(
        self, batch: Batch, ledger: Ledger, lengths: np.ndarray, pixels: np.ndarray
    ) -> Iterator[Call]:
        for rows in self._slices(lengths, pixels):
            some = batch if rows.stop - rows.start == len(batch) else batch[rows]
            lists = [some.columns[name] for name, c in self.columns.items() if c.kind.depth]
            for own in (some[few] for few in batch_slices(lists, len(some))) if lists else [some]:
                yield from self._calls_of_good_rows(own, ledger)

    def _calls_of_good_rows(self, batch: Batch, ledger: Ledger) -> Iterator[Call]:
        is_left = np.ones(len(batch), bool)
        with contextlib.suppress(tf.errors.InvalidArgumentError):
            for rows, values in self._calls(*self._request(batch.columns)):
                is_left[rows] = False
                yield batch.rows[rows], values
            return
        image = next(iter(self._images), None)
        good, _ = run_rejecting_failures(
            batch[is_left], lambda some: self._try(some.columns), ledger, image
        )
        for rows, values in self._calls(*self._request(good.columns)) if len(good) else ():
            yield good.rows[rows], values

    def _try(self, columns: Mapping[str, pa.Array]) -> None:
        """Keeps no output."""
        for _ in self._calls(*self._request(columns)):
            pass

    def _request(self, columns: Mapping[str, pa.Array]) -> tuple[str, Request]:
        """To serving_default, which is quickest, if that takes these values as they are."""
        fits = all(fits_serving_default(columns[name], c.kind) for name, c in self.columns.items())
        signature = TYPED if fits else EXAMPLES
        return signature, as_request(signature, columns, self.columns)

    def _calls(self, signature: str, request: Request) -> Iterator[Call]:
        with readable_failures():
            for rows, tensors in self._tensors(signature, request):
                for key, tensor in tensors.items():
                    if tensor.shape[:1] != [len(rows)]:
                        raise JobError(
                            f"The model's output {quoted(key)} has the shape {tensor.shape} for "
                            f"{len(rows)} rows. Make it give a row per row."
                        )
                yield rows, {key: tensors[key].numpy() for key in sorted(tensors)}

    def _tensors(
        self, signature: str, request: Request
    ) -> Iterator[tuple[np.ndarray, dict[str, tf.Tensor]]]:
        """A model may not mask its padding, so rows share a call only if they need none."""
        whole, tensors = self.signatures[signature], as_tensors(request)
        count = len(next(iter(request.values())))
        if count <= 1 or not self._is_padded:
            yield np.arange(count), whole(**tensors)
        elif not self._pads_only_lists:
            for row in range(count):  # an image or a sparse feature is padded before the model
                yield np.array([row]), whole(**{k: x[row : row + 1] for k, x in tensors.items()})
        else:
            features = features_inside(self._parts, signature, tensors)
            sizes = padded_sizes(features, count)
            groups = np.unique(sizes, axis=0, return_inverse=True)[1].ravel()
            order = np.argsort(groups, kind="stable")
            features = [tf.gather(feature, order) for feature in features]
            values = self._widths.per_row + self._widths.of_model(sizes[order])
            for start, end in itertools.pairwise([0, *np.cumsum(np.bincount(groups))]):
                for rows in call_slices(values[start:end], True, start=start):
                    inputs = [_rows(feature, rows.start, rows.stop) for feature in features]
                    yield order[rows], self._model_call(inputs)


@contextlib.contextmanager
def _blaming_examples() -> Iterator[None]:
    try:
        with readable_failures():
            yield
    except tf.errors.InvalidArgumentError as error:
        raise DataError(f"{cause_of(error)}. Check the tf.Examples.") from None


def _items_in_text(cells: Any, depth: int) -> int:
    inner = (cell for cell in cells if isinstance(cell, list)) if depth > 1 else ()
    own = sum(len(cell) // 2 for cell in cells if isinstance(cell, str))
    return own + sum(_items_in_text(items, depth - 1) for items in inner)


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


def as_arrays(calls: list[Call]) -> dict[str, np.ndarray]:
    """In the order of the rows. An output for each step of a list is padded."""
    order = np.argsort(np.concatenate([rows for rows, _ in calls]))
    return {key: joined([values[key] for _, values in calls])[order] for key in calls[0][1]}


def _in_seconds(column: ColumnSpec) -> ColumnSpec:
    """As serving_default takes a time, whatever the unit of the files."""
    spelling = replace(column.spelling, epoch_unit="s", epochs_only=True)
    return replace(column, spelling=spelling) if column.kind.base == "timestamp" else column
