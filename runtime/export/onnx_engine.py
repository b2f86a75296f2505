"""Runs an export that is an ONNX file. It needs neither TensorFlow nor the onnx package."""

import contextlib
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ...columns.arrays import any_item, binary_parts, is_list, list_parts
from ...columns.coerce import coerce
from ...schemas.errors import OutputError
from ...schemas.spelling import Spelling
from ...schemas.value_type import ValueType
from ...storage.disk import LocalPath, Scratch
from ...storage.location import Location
from ...transforms.onnx.session import SessionFailure, open_session, run_session
from ..batch import Batch, constant_reason
from ..description import HOLDS, ONNX_FILE, TALLIES, TYPED, Description
from ..ledger import NOT_FOR_ONNX, Ledger
from ..requests import as_request, padded_size, rounded_rows
from ..typed_rows import Fault, reject_faults
from .base import BATCH_ROWS, Columns, LoadedExport, OutputSpec, check_rows, not_as_written
from .onnx_features import one_more_output, up_to_the_model
from .sizes import Call, Widths, values_per_length, widths_of

_FREE_PADDING = 4096
"""So many padded items cost less than one more call."""
_HEAVIER_TEXT = 2
"""Than in TensorFlow: onnxruntime splits text into a string for each character."""
_DTYPES = {"float": "float32", "double": "float64"}
_ROUNDED = "an ONNX file takes this int as a float64, which rounds from 2^53 on"
_NOT_TEXT = "an ONNX file takes only bytes that are text in UTF-8"
_EMPTY_ITEM = (
    "the list has a missing item, which the preprocessing_fn got in training, "
    "and which an ONNX file takes for padding"
)


def run_on_columns(session: Any, columns: Columns, about: Description) -> dict[str, np.ndarray]:
    """One call, with lists padded. It gives all of the file's outputs, with strings as bytes.

    Raises SessionFailure. No row may have one of the `input_faults`.
    """
    return run_session(session, as_request(TYPED, columns, about.input_columns, str))


def input_faults(columns: Columns, about: Description) -> Iterator[Fault]:
    """The rows that the file's inputs can't hold as they are."""
    for name, column in about.input_columns.items():
        kind, values = column.kind, columns[name]
        marks = {_ROUNDED: rounded_rows(values, kind)} if kind.base == "int" else {}
        if kind.base == "bytes":
            marks[_NOT_TEXT] = coerce(values, ValueType("string", depth=kind.depth), Spelling())[1]
        if kind.is_text and kind.depth and about.has_function:
            marks[_EMPTY_ITEM] = _has_empty_text(values)
        for reason, rows in marks.items():
            if rows.any():
                yield Fault(rows, NOT_FOR_ONNX, name, constant_reason(reason))


def _has_empty_text(values: pa.Array) -> np.ndarray:
    if not is_list(values.type):
        return np.diff(binary_parts(values)[0]) == 0
    offsets, items = list_parts(values)
    return any_item(_has_empty_text(items), offsets)


class OnnxExport(LoadedExport):
    _failure = SessionFailure

    def __init__(self, folder: Location, about: Description, to_serve: bool) -> None:
        super().__init__(about)
        self._is_padded = any(about.model_widths[1:])
        self._session, self._features = _sessions(folder, about, self._is_padded, to_serve)
        inputs, outputs = map(_specs, (self._session.get_inputs(), self._session.get_outputs()))
        self.outputs = {key: outputs[name] for key, name in sorted(about.outputs.items())}
        self._fetched = {key: about.outputs[key] for key in self.outputs}
        self._fetched |= {TALLIES: TALLIES} if TALLIES in outputs else {}
        self.signature_definitions = {TYPED: _signature(inputs, self.outputs)}
        self._nested = [name for name in self._lists if self.columns[name].kind.depth > 1]
        # Padding would give a list of lists more lists.
        self._most_rows = 1 if self._is_padded or self._nested else BATCH_ROWS
        of_outputs = widths_of(spec.shape for spec in self.outputs.values())
        per_row, per_step, per_pair = map(max, of_outputs, about.model_widths)
        self._pads_lists = bool(self._lists or per_step or per_pair)
        features = _specs(self._features.get_outputs()).values()
        self._widths = Widths(
            per_row=max(per_row, per_step, per_pair),
            per_length=_HEAVIER_TEXT * values_per_length(about.ngram_widths),
            per_step=per_step,
            per_pair=per_pair,
            steps_per_length=max(1, len(about.ngram_widths)),
            has_lists_of_lists=any(spec.shape.count(None) > 1 for spec in features),
            keeps_pixels=False,
            of_outputs=of_outputs[0],
        )

    def _lengths(self, batch: Batch) -> np.ndarray:
        """A list of lists is padded even alone."""
        lengths = super()._lengths(batch)
        for column in (batch.columns[name] for name in self._nested):
            lengths += np.array([padded_size(column[n : n + 1]) for n in range(len(batch))], int)
        return lengths

    def _slices(self, lengths: np.ndarray, pixels: np.ndarray) -> Iterator[slice]:
        for rows in super()._slices(lengths, pixels):
            yield from _with_little_padding(lengths, rows) if self._pads_lists else [rows]

    def _predicted(
        self, batch: Batch, ledger: Ledger, lengths: np.ndarray, pixels: np.ndarray
    ) -> Iterator[Call]:
        good = reject_faults(batch, input_faults(batch.columns, self.description), ledger)
        yield from super()._predicted(batch[good], ledger, lengths[good], pixels[good])

    def _calls(self, columns: Columns) -> Iterator[Call]:
        if not (count := len(next(iter(columns.values())))):  # some kernels fail on no rows
            yield np.arange(0), {key: _no_rows(spec) for key, spec in self.outputs.items()}
            return
        outputs = run_on_columns(self._session, columns, about := self.description)
        check_rows(outputs, count)
        if not outputs[about.valid_output].all():
            raise SessionFailure(", or ".join(about.graph_checks) or "it is not valid")
        yield np.arange(count), {key: outputs[name] for key, name in self._fetched.items()}

    def _is_refusal(self, error: Exception, row: Columns) -> bool:
        return error.__cause__ is None  # `valid` is false, and onnxruntime raised nothing

    def _failing_checks(self, columns: Columns) -> dict[str, np.ndarray]:
        with contextlib.suppress(SessionFailure):
            holds = run_on_columns(self._session, columns, self.description)[HOLDS]
            return dict(zip(self.description.rejecting, ~holds.T, strict=True))
        return {}

    def _sizes(self, row: Columns) -> np.ndarray:
        """They are 0 if its call will fail and tell why."""
        sizes = [0]
        if not any(input_faults(row, self.description)):
            with contextlib.suppress(SessionFailure):
                arrays = run_on_columns(self._features, row, self.description)
                for name, spec in _specs(self._features.get_outputs()).items():
                    both = zip(arrays[name].shape[1:], spec.shape, strict=False)
                    sizes += [size for size, fixed in both if fixed is None]
        return np.array([sizes])


def _sessions(
    folder: Location, about: Description, has_lists_inside: bool, to_serve: bool
) -> tuple[Any, Any]:
    """One for the file, and one whose outputs tell how long a row's lists are."""
    if (file := folder / ONNX_FILE).size() is None:
        raise OutputError(f"{folder}: it has no {ONNX_FILE}. Copy it whole, or export it again.")
    try:
        if to_serve or about.rejecting:
            whole = _with_inner_outputs(file, about, to_serve)
        else:  # a session keeps the bytes that it is given, but not a file's
            whole = open_session(file.path if isinstance(file, LocalPath) else file.read())
        return whole, open_session(up_to_the_model(file.read())) if has_lists_inside else whole
    except SessionFailure as error:
        raise OutputError(f"{file}: onnxruntime can't load it: {error}. Export it again.") from None


def _with_inner_outputs(file: Location, about: Description, to_serve: bool) -> Any:
    data = file.read()
    if to_serve and about.proof.get("sha256") not in (None, hashlib.sha256(data).hexdigest()):
        raise not_as_written(file)
    data += one_more_output(TALLIES) if to_serve and about.vocabularies else b""
    data += one_more_output(HOLDS) if about.rejecting else b""
    with contextlib.suppress(OSError), Scratch() as scratch:  # a container may have no room
        (copy := LocalPath(scratch) / ONNX_FILE).write(data)
        data = b""
        return open_session(copy.path)
    return open_session(data)


def _with_little_padding(lengths: np.ndarray, rows: slice) -> Iterator[slice]:
    """Halves the rows, so that one long list doesn't cost its length for each of them."""
    own = lengths[rows]
    if len(own) * own.max(initial=0) <= _FREE_PADDING + 4 * own.sum():
        yield rows
        return
    middle = (rows.start + rows.stop) // 2
    yield from _with_little_padding(lengths, slice(rows.start, middle))
    yield from _with_little_padding(lengths, slice(middle, rows.stop))


def _specs(tensors: list[Any]) -> dict[str, OutputSpec]:
    specs = {}
    for tensor in sorted(tensors, key=lambda tensor: tensor.name):
        dtype = tensor.type.removeprefix("tensor(").removesuffix(")")
        shape = tuple(size if isinstance(size, int) else None for size in tensor.shape[1:])
        specs[tensor.name] = OutputSpec(_DTYPES.get(dtype, dtype), shape)
    return specs


def _no_rows(spec: OutputSpec) -> np.ndarray:
    shape = [0, *(1 if size is None else size for size in spec.shape)]
    return np.empty(shape, object if spec.dtype == "string" else spec.dtype)


def _signature(inputs: dict[str, OutputSpec], outputs: dict[str, OutputSpec]) -> dict[str, Any]:
    """A SignatureDef, in JSON."""
    names = {"float16": "half", **{ours: theirs for theirs, ours in _DTYPES.items()}}

    def infos(specs: dict[str, OutputSpec]) -> dict[str, Any]:
        return {
            name: {
                "name": name,
                "dtype": f"DT_{names.get(dtype, dtype).upper()}",
                "tensor_shape": {
                    "dim": [{"size": str(n or -1), "name": ""} for n in (None, *shape)],
                    "unknown_rank": False,
                },
            }
            for name, (dtype, shape) in specs.items()
        }

    method = "tensorflow/serving/predict"
    return {
        "inputs": infos(inputs),
        "outputs": infos(outputs),
        "method_name": method,
        "defaults": {},
    }
