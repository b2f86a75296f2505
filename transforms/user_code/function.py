"""A user's own preprocessing_fn: loading it, carrying it to workers, and feeding it."""

import contextlib
import inspect
import math
import os
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...schemas.errors import JobError, SkewlessError, counted, first_line_of, quoted, suggestion
from ...schemas.lazy import Tensor, tf
from ...schemas.value_type import ValueType
from ...storage.disk import Scratch
from ..analyzers.tft_internals import awaits_results
from ..raw import raw_dtype
from ..values import from_raw, is_missing, list_sums, require, sparse_to_ragged
from .absent import AbsentName, AbsentPackages, sibling_import
from .modules import imported, own_lines


def spec_of(kind: ValueType, form: str) -> Any:
    """`form` is one of those of `input_tensors`."""
    if form == "ragged" or kind.depth == 2:
        return tf.io.RaggedFeature(raw_dtype(kind), row_splits_dtype=tf.int64)
    if form == "sparse":
        return tf.io.VarLenFeature(raw_dtype(kind))
    return tf.io.FixedLenFeature([] if form == "flat" else [1], raw_dtype(kind))


def input_tensor(
    name: str, spec: Any, raw: Mapping[str, Tensor], schema: Mapping[str, ValueType]
) -> Any:
    def ragged(column: str) -> Any:
        return _ragged(raw[column], schema[column])

    if isinstance(spec, tf.io.VarLenFeature):
        return ragged(name).to_sparse() if not schema[name].optional else _present(raw[name])
    if isinstance(spec, tf.io.SparseFeature):
        return _sparse(spec, ragged(spec.value_key), [ragged(key) for key in spec.index_key])
    if isinstance(spec, tf.io.RaggedFeature):
        tensor = ragged(spec.value_key or name)
        for partition in reversed(spec.partitions):
            is_uniform = isinstance(partition, tf.io.RaggedFeature.UniformRowLength)
            tensor = _divided(tensor, partition.length if is_uniform else ragged(partition.key))
        return tensor.with_row_splits_dtype(spec.row_splits_dtype)
    if schema[name].is_required:
        return tf.reshape(raw[name], [-1, *spec.shape]) if spec.shape else raw[name]
    return _dense(name, spec, ragged(name))


def _present(raw: Tensor) -> Tensor:
    missing = is_missing(raw.values)
    return raw if missing is None else tf.sparse.retain(raw, tf.logical_not(missing))


def _ragged(raw: Tensor, kind: ValueType) -> Any:
    """A single value is a list of one, and a missing one is an empty list."""
    if kind.depth:
        values = from_raw(raw, kind)
        return values.ragged(tf.cast(values.flat, raw.dtype))
    if kind.optional:
        return sparse_to_ragged(_present(raw))
    splits = tf.range(tf.size(raw, tf.int64) + 1)
    return tf.RaggedTensor.from_row_splits(raw, splits, validate=False)


def _dense(name: str, spec: Any, lists: Any) -> Tensor:
    size, lengths = math.prod(spec.shape), lists.row_lengths()
    fits = tf.equal(lengths, size)
    if spec.default_value is not None:
        fits |= tf.equal(lengths, 0)
    default = None if spec.default_value is None else tf.reshape(spec.default_value, [-1])[0]
    problem = f"the schema wants {counted(size, 'value')} in column {name}"
    values = require(fits, problem, lists.values)
    default = None if default is None else tf.cast(default, lists.dtype)
    rows = lists.with_values(values).to_tensor(default, shape=[None, size])
    return tf.reshape(rows, [-1, *spec.shape])


def _sparse(spec: Any, values: Any, positions: list[Any]) -> Tensor:
    same_lengths = [tf.equal(each.row_lengths(), values.row_lengths()) for each in positions]
    problem = f"column {spec.value_key} and its indices differ in length"
    rows = require(tf.stack(same_lengths), problem, values.to_sparse().indices[:, 0])
    indices = tf.stack([rows, *(each.values for each in positions)], 1)
    return tf.sparse.reorder(tf.SparseTensor(indices, values.values, [values.nrows(), *spec.size]))


def _divided(lists: Any, lengths: Any) -> Any:
    """Each row's items in lists: all of one length, or with that row's lengths."""
    problem = "a ragged column's values don't fill its inner lists"
    if isinstance(lengths, int):
        splits = require(tf.equal(lists.row_splits % lengths, 0), problem, lists.row_splits)
        if isinstance(lists.values, tf.Tensor):
            inner = tf.reshape(lists.values, [-1, lengths, *lists.values.shape[1:]])
        else:
            inner = tf.RaggedTensor.from_uniform_row_length(lists.values, lengths, validate=False)
        return tf.RaggedTensor.from_row_splits(inner, splits // lengths, validate=False)
    fills = tf.equal(list_sums(lengths.values, lengths.row_splits), lists.row_lengths())
    sizes = require(fills, problem, lengths.values)
    return lengths.with_values(
        tf.RaggedTensor.from_row_lengths(lists.values, sizes, validate=False)
    )


def find_module(reference: str, resolve: Callable[[str], str], place: str) -> tuple[str, str]:
    """The path and the function's name in `module.py:function`. Runs none of the module."""
    path, _, name = (reference, "", "") if reference.endswith(".py") else reference.rpartition(":")
    if not path.endswith(".py") or not (name or "f").isidentifier():
        raise JobError(
            f"{place}: preprocessing_fn is {quoted(reference)}. Write module.py:function."
        )
    if not os.path.isfile(resolve(path)):
        raise JobError(
            f"{place}: there is no file {quoted(path)}. Give its path from the job file."
        )
    return resolve(path), name or "preprocessing_fn"


@dataclass
class UserFunction:
    """Pickles with its own source, and that of the user's other modules that it imports."""

    path: str = ""
    name: str = ""
    job_folder: str = ""
    config: dict[str, Any] = field(default_factory=dict)
    given: Callable[..., Any] | None = None
    """The function itself, when it is passed from Python."""
    inputs: dict[str, Any] = field(default_factory=dict)
    """The tf.io feature spec of each tensor that it gets."""
    sources: dict[str, bytes] = field(default_factory=dict)
    absent: AbsentPackages = field(default_factory=AbsentPackages)

    def __call__(
        self, raw: Mapping[str, Tensor], schema: Mapping[str, ValueType]
    ) -> dict[str, Any]:
        inputs = {name: input_tensor(name, spec, raw, schema) for name, spec in self.inputs.items()}
        with contextlib.ExitStack() as stack:
            with tf.init_scope():  # the module's own statements are no part of the graph
                function = stack.enter_context(self._loaded())
            wants_config = "custom_config" in inspect.signature(function).parameters
            outputs = function(inputs, **({"custom_config": self.config} if wants_config else {}))
        if not isinstance(outputs, Mapping) or not outputs:
            raise JobError(
                f"{self}: the function must return a dict of tensors, with one at least."
            )
        return {name: self._output(name, tensor) for name, tensor in outputs.items()}

    def __str__(self) -> str:
        return os.path.basename(self.path) or "preprocessing_fn"

    @contextlib.contextmanager
    def errors_explained(self) -> Iterator[None]:
        """Around a trace. An error from the user's code gets the last line of theirs."""
        try:
            yield
        except (SkewlessError, MemoryError):
            raise
        except Exception as error:
            raise JobError(self._explained(error)) from error

    def _explained(self, error: Exception) -> str:
        if self.given is None:
            lines = own_lines(error, self._folders)
        else:
            own = getattr(getattr(self.given, "__code__", None), "co_filename", None)
            frames = traceback.extract_tb(error.__traceback__)
            lines = [(f.filename, f.lineno or 1) for f in frames if f.filename == own]
        if self.path and isinstance(error, AbsentName | ModuleNotFoundError):
            self._refuse_if_sibling(error.name or "", [file for file, _ in lines])
        problem = _problem(error, [*self.inputs, *map(str, self.config)])
        return f"{self._place(*lines[-1]) if lines else self}: {problem}"

    def _refuse_if_sibling(self, name: str, files: Sequence[str] = ()) -> None:
        for file in (*files, self.path):
            if found := sibling_import(file, name, [os.path.dirname(file), *self._folders]):
                raise JobError(
                    f"{self._place(file, found[0])}: this imports a file of your own through "
                    f"tfx, which doesn't have it here. Change the import to: {found[1]}"
                )

    @property
    def _folders(self) -> list[str]:
        """Those that it imports from."""
        return [os.path.dirname(self.path), self.job_folder]

    def _place(self, file: str, line: int) -> str:
        folder = next((f for f in self._folders if f and Path(file).is_relative_to(f)), None)
        return f"{os.path.relpath(file, folder) if folder else os.path.basename(file)}:{line}"

    def _output(self, name: Any, tensor: Any) -> Tensor:
        if not isinstance(name, str) or not tf.is_tensor(tensor):
            raise JobError(f"{self}: output {quoted(name)} must be a tensor under a string key.")
        # A size that comes from an analyzer is known once that is computed.
        has_sizes = tensor.shape.rank and (awaits_results() or tensor.shape[1:].is_fully_defined())
        if isinstance(tensor, tf.Tensor) and not has_sizes:
            raise JobError(
                f"{self}: output {quoted(name)} has the shape {tensor.shape}. It needs a row per "
                "input row and fixed sizes after that: reshape it, or return a ragged tensor."
            )
        if isinstance(tensor, tf.RaggedTensor) and any(tensor.shape[1 : tensor.ragged_rank + 1]):
            # tf.Transform can't save rows of a uniform length, such as a split of [batch, 1] has.
            tensor = tf.RaggedTensor.from_nested_row_splits(
                tensor.flat_values, tensor.nested_row_splits, validate=False
            )
        if tensor.dtype in (tf.string, tf.int64, tf.float32):
            return tensor
        return tf.cast(tensor, tf.float32 if tensor.dtype.is_floating else tf.int64)

    @contextlib.contextmanager
    def _loaded(self) -> Iterator[Callable[..., Any]]:
        if self.given is not None:
            yield self.given
        elif self._is_in_place():  # where it finds its other files
            with self._imported() as function:
                yield function
        else:
            with Scratch() as folder:
                for path, source in self.sources.items():
                    Path(folder + path).parent.mkdir(parents=True, exist_ok=True)
                    Path(folder + path).write_bytes(source)
                with self._imported(folder) as function:
                    yield function

    def _is_in_place(self) -> bool:
        files = {Path(path): source for path, source in self.sources.items()}
        return all(file.is_file() and file.read_bytes() == text for file, text in files.items())

    @contextlib.contextmanager
    def _imported(self, copied_to: str = "") -> Iterator[Callable[..., Any]]:
        sources: dict[str, bytes] = {}
        with self.absent.importable(), contextlib.ExitStack() as stack:
            while True:
                try:  # first without a stand-in, as the module may do without the package
                    (module,) = stack.enter_context(
                        imported([self.path], self.job_folder, sources, copied_to)
                    )
                    break
                except ModuleNotFoundError as error:
                    if not self.absent.admits(error):
                        raise
                finally:
                    for name in sorted(self.absent.relied_on):
                        self._refuse_if_sibling(name)
            if not callable(getattr(module, self.name, None)):
                names = [n for n, v in vars(module).items() if inspect.isfunction(v)]
                raise JobError(
                    f"{self} has no function {self.name}. {suggestion(self.name, names)}"
                )
            self.absent.is_loading = False
            yield getattr(module, self.name)
        for path, source in sources.items():
            if self.sources.setdefault(path, source) != source:
                raise JobError(f"{path}: it was edited while the run loaded it. Run the job again.")


def _problem(error: Exception, keys: list[str]) -> str:
    """`keys` are those of the function's inputs and of its custom_config."""
    if isinstance(error, AbsentName):
        return str(error)
    cause = first_line_of(error)
    fix = "Fix the function."
    if isinstance(error, KeyError):
        fix = "A column that the function reads must be in schema, and a setting in custom_config."
        fix = suggestion(cause.strip("'"), keys, fix)
    elif isinstance(error, ModuleNotFoundError):
        fix = "Install it or, if only the trainer uses it, import it there."
    return f"{type(error).__name__}: {cause}. {fix}"
