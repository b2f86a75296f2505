"""Runs an export that is a SavedModel."""

import contextlib
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from ...schemas.errors import DataError, OutputError
from ...schemas.private_apis import ARCHIVE_ATTRIBUTE
from ...storage.disk import LocalPath, Scratch
from ...storage.location import Location
from ...storage.nesting import SAVED_MODEL
from ...transforms.saved import cause_of, load_saved_model, readable_failures
from ..batch import Batch
from ..checks.conditions import failing_rows
from ..description import EXAMPLES, PARTS, TALLIED, TALLIES, TYPED, Description
from ..requests import Request, as_request, as_tensors, fits_serving_default
from .base import BATCH_ROWS, Columns, LoadedExport, OutputSpec, check_rows, not_as_written
from .example_columns import example_columns
from .sizes import Call, Plan, Widths, call_slices, values_per_length, widths_of

_GROUPED_BATCH_ROWS, _FEW_ROWS = 8192, 32


class SavedModelExport(LoadedExport):
    _failure = tf.errors.InvalidArgumentError

    def __init__(self, folder: Location, about: Description, to_serve: bool) -> None:
        super().__init__(about)
        with Scratch() as scratch:
            try:
                local = LocalPath(folder.on_disk(scratch))
                for name, checksum in about.proof.get("crc32c", {}).items() if to_serve else ():
                    if (local / name).size() is None or (local / name).checksum() != checksum:
                        raise not_as_written(folder / name)
                self._model = load_saved_model(local.path)
                saved = SavedModel.FromString((local / SAVED_MODEL).read())
            except (tf.errors.OpError, OSError, DecodeError, ValueError, RuntimeError) as error:
                raise OutputError(
                    f"{folder}: TensorFlow can't load it: {cause_of(error)}. Export it again."
                ) from None
        self.signatures: Mapping[str, Any] = self._model.signatures
        definitions = saved.meta_graphs[0].signature_def
        self.signature_definitions = {
            name: MessageToDict(definitions[name], True, preserving_proto_field_name=True)
            for name in self.signatures
        }
        self.outputs = {
            key: OutputSpec(spec.dtype.name, tuple(spec.shape[1:]) if spec.shape.rank else ())
            for key, spec in sorted(self.signatures[EXAMPLES].structured_outputs.items())
        }
        self._parts = getattr(self._model, ARCHIVE_ATTRIBUTE)
        self._tallied = getattr(self._parts, TALLIED) if to_serve and about.vocabularies else {}
        self._model_call = self._parts.predict.concrete_functions[0]
        (features,), _ = self._model_call.structured_input_signature
        self._is_padded = about.has_model and any(
            None in spec.shape[1:] and name not in about.fixed_size
            for name, spec in zip(about.features, features, strict=False)  # then decode's keys
        )
        self._pads_only_lists = all(
            isinstance(spec, tf.RaggedTensorSpec)
            or (isinstance(spec, tf.TensorSpec) and None not in spec.shape[1:])
            for spec in features
        )
        keeps_pixels = bool(self._images) and any(
            isinstance(spec, tf.TensorSpec) and None in spec.shape[1:] for spec in features
        )
        self._widths = _widths_of(self._model_call, saved.meta_graphs[0].graph_def, keeps_pixels)
        self._most_rows = _GROUPED_BATCH_ROWS if self._is_padded else BATCH_ROWS
        is_sparse = any(isinstance(spec, tf.SparseTensorSpec) for spec in features)
        if self._images or (is_sparse and not about.has_model):  # dense, of an unknown width
            self._most_rows = 1 if keeps_pixels else _FEW_ROWS

    def plan_examples(self, examples: list[bytes], keys: Collection[str] = ()) -> Plan:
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
                    for own, values in self._answers(EXAMPLES, {"examples": records[rows]}):
                        yield own + rows.start, values

        def rows() -> Batch:
            specs = {name: self._in_seconds[name] for name in (*self.columns, *keys)}
            numbers, bounds = np.arange(len(records)), np.array([0, len(records)])
            columns = example_columns(records, specs)
            return Batch(columns, numbers, None, lambda n: (EXAMPLES, n), lambda _: {}, bounds)

        return Plan(
            calls=calls(),
            rows=rows,
            widths=self._widths,
            lengths=lengths,
            pixels=pixels,
            nbytes=int(sizes.sum()),
            sizes_of=lambda row: self._sizes_in(EXAMPLES, {"examples": records[row : row + 1]}),
        )

    def warm_up(self) -> str | None:
        try:
            return super().warm_up()
        except tf.errors.OpError as error:
            return f"it fails on a made-up row: {cause_of(error)}"

    def _is_refusal(self, error: Exception, row: Columns) -> bool:
        signature, request = self._request(row)
        with contextlib.suppress(self._failure), readable_failures():
            features_inside(self._parts, signature, as_tensors(request))
            return False
        return True

    def _failing_checks(self, columns: Columns) -> dict[str, np.ndarray]:
        checks, schema = self.description.checks(), self._reader.schema
        return {str(check): failing_rows(check, columns, schema) for check in checks}

    def _calls(self, columns: Columns) -> Iterator[Call]:
        return self._answers(*self._request(columns))

    def _sizes(self, row: Columns) -> np.ndarray:
        return self._sizes_in(*self._request(row))

    def _sizes_in(self, signature: str, request: Request) -> np.ndarray:
        """The `padded_sizes` of one row. They are 0 if its call will fail and tell why."""
        with contextlib.suppress(tf.errors.InvalidArgumentError), readable_failures():
            features = features_inside(self._parts, signature, as_tensors(request))
            sparse = [len(x.values) for x in features if isinstance(x, tf.SparseTensor)]
            return np.array([[*padded_sizes(features, 1)[0], *sparse]])
        return np.zeros((1, 1), np.int64)

    def _request(self, columns: Columns) -> tuple[str, Request]:
        """To serving_default, which is quickest, if that takes these values as they are."""
        fits = all(fits_serving_default(columns[name], c.kind) for name, c in self.columns.items())
        signature = TYPED if fits else EXAMPLES
        return signature, as_request(signature, columns, self.columns)

    def _answers(self, signature: str, request: Request) -> Iterator[Call]:
        with readable_failures():
            for rows, tensors in self._tensors(signature, request):
                check_rows(tensors, len(rows))
                yield rows, {key: tensors[key].numpy() for key in sorted(tensors)}

    def _tensors(
        self, signature: str, request: Request
    ) -> Iterator[tuple[np.ndarray, dict[str, tf.Tensor]]]:
        """A model may not mask its padding, so rows share a call only if they need none."""
        tensors = as_tensors(request)
        count = len(next(iter(request.values())))
        if count <= 1 or not self._is_padded:
            yield np.arange(count), self._whole(signature, tensors)
        elif not self._pads_only_lists:
            for row in range(count):  # an image or a sparse feature is padded before the model
                alone = {key: x[row : row + 1] for key, x in tensors.items()}
                yield np.array([row]), self._whole(signature, alone)
        else:
            if self._tallied:
                features, tallies = self._tallied[signature]["features"](_given(signature, tensors))
            else:
                features, tallies = features_inside(self._parts, signature, tensors), {}
            sizes = padded_sizes(features, count)
            groups = np.unique(sizes, axis=0, return_inverse=True)[1].ravel()
            order = np.argsort(groups, kind="stable")
            features = [tf.gather(feature, order) for feature in features]
            values = self._widths.per_row + self._widths.of_model(sizes[order])
            for start, end in itertools.pairwise([0, *np.cumsum(np.bincount(groups))]):
                for rows in call_slices(values[start:end], True, start=start):
                    inputs = [_rows(feature, rows.start, rows.stop) for feature in features]
                    own = {TALLIES: tf.gather(tallies[TALLIES], order[rows])} if tallies else {}
                    yield order[rows], self._model_call(inputs) | own

    def _whole(self, signature: str, tensors: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        if self._tallied:
            return self._tallied[signature]["outputs"](_given(signature, tensors))
        return self.signatures[signature](**tensors)


@contextlib.contextmanager
def _blaming_examples() -> Iterator[None]:
    try:
        with readable_failures():
            yield
    except tf.errors.InvalidArgumentError as error:
        raise DataError(f"{cause_of(error)}. Check the tf.Examples.") from None


def features_inside(parts: Any, signature: str, tensors: Mapping[str, tf.Tensor]) -> list[Any]:
    """What a signature gives its model for this request."""
    return getattr(parts, PARTS[signature])(_given(signature, tensors))


def _given(signature: str, tensors: Mapping[str, tf.Tensor]) -> Any:
    return tensors["examples"] if signature == EXAMPLES else tensors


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


def _widths_of(model_call: Any, graph_def: Any, keeps_pixels: bool) -> Widths:
    """From the shapes of the features, of the model's widest tensors and of its outputs."""
    (features,), _ = model_call.structured_input_signature
    outputs = _widths(x.shape for x in model_call.structured_outputs.values())
    inputs = _widths(spec.shape for spec in features)
    inner = (_widths([shape]) for shape in _shapes_in(model_call.graph))
    per_row, per_step, per_pair = np.max([inputs, outputs, *inner], 0).tolist()
    has_steps = not all(isinstance(spec, tf.TensorSpec) for spec in features)
    ngrams = ngram_widths(graph_def)
    return Widths(
        per_row=max(per_row, per_step, per_pair),
        per_length=values_per_length(ngrams),
        per_step=per_step if has_steps else 0,
        per_pair=per_pair if has_steps and not keeps_pixels else 0,  # or a height and a width
        steps_per_length=max(1, len(ngrams)),
        has_lists_of_lists=any(getattr(spec, "ragged_rank", 0) > 1 for spec in features),
        keeps_pixels=keeps_pixels,
        of_outputs=outputs[0],
    )


def ngram_widths(graph_def: Any) -> list[int]:
    """Those of the op that makes the most."""
    nodes = (node for function in graph_def.library.function for node in function.node_def)
    of_ops = (node.attr["ngram_widths"].list.i for node in nodes if node.op == "StringNGrams")
    return list(max(of_ops, key=sum, default=()))


def _shapes_in(graph: Any) -> Iterator[tf.TensorShape]:
    """Of its tensors, and of those in the functions that it calls."""
    whole = graph.as_graph_def(add_shapes=True)
    for node in itertools.chain(whole.node, *(each.node_def for each in whole.library.function)):
        yield from map(tf.TensorShape, node.attr["_output_shapes"].list.shape)


def _widths(shapes: Iterable[tf.TensorShape]) -> list[int]:
    return widths_of(tuple(shape[1:]) for shape in shapes if shape.rank and shape[0] is None)
