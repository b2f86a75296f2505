"""A user's own preprocessing_fn: loading it, carrying it to workers, and feeding it."""

from __future__ import annotations

import contextlib
import inspect
import os
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...schemas.errors import JobError, SkewlessError, first_line_of, quoted, suggestion
from ...schemas.value_type import ValueType
from ...storage.scratch import Scratch
from ..analyzers.tft_internals import awaits_results
from ..lazy import Tensor, tf
from .absent import AbsentName, AbsentPackages
from .inputs import input_tensor
from .modules import imported, is_beside, last_own_line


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
    """Pickles with its own source and that of the modules beside it that it imports."""

    path: str = ""
    name: str = ""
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
            problem = _problem(error, [*self.inputs, *map(str, self.config)])
            raise JobError(f"{self._place_of(error)}: {problem}") from error

    def _place_of(self, error: Exception) -> str:
        frames = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, SyntaxError):
            frames.append((error.filename or "", error.lineno))
        own = getattr(getattr(self.given, "__code__", None), "co_filename", self.path)
        folder = os.path.dirname(own)
        places = [
            f"{os.path.relpath(file, folder) if folder else file}:{line}"
            for file, line in frames
            if file == own or (self.path and is_beside(file, folder))
        ]
        return places[-1] if places else last_own_line(error) or str(self)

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
            with self._imported(self.path) as function:
                yield function
        else:
            with Scratch() as folder:
                for name, source in self.sources.items():
                    Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                    Path(folder, name).write_bytes(source)
                with self._imported(os.path.join(folder, os.path.basename(self.path))) as function:
                    yield function

    def _is_in_place(self) -> bool:
        files = {Path(self.path).parent / name: source for name, source in self.sources.items()}
        return all(file.is_file() and file.read_bytes() == text for file, text in files.items())

    @contextlib.contextmanager
    def _imported(self, path: str) -> Iterator[Callable[..., Any]]:
        sources: dict[str, bytes] = {}
        with self.absent.importable(), contextlib.ExitStack() as stack:
            while True:
                try:  # first without a stand-in, as the module may do without the package
                    (module,) = stack.enter_context(
                        imported([path], os.path.dirname(self.path), sources)
                    )
                    break
                except ModuleNotFoundError as error:
                    if not self.absent.admits(error):
                        raise
            if not callable(getattr(module, self.name, None)):
                names = [n for n, v in vars(module).items() if inspect.isfunction(v)]
                raise JobError(
                    f"{self} has no function {self.name}. {suggestion(self.name, names)}"
                )
            self.absent.is_loading = False
            yield getattr(module, self.name)
        self.sources = sources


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
