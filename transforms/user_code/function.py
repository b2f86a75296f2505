"""A user's own preprocessing_fn: loading it, carrying it to workers, and feeding it."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import os
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...schemas.errors import JobError, quoted, suggestion
from ...schemas.value_type import ValueType
from ...storage.scratch import Scratch
from ..lazy import Tensor, tf
from ..values import from_raw, is_missing
from .modules import imported, is_beside

_LEGACY_KERAS = "TF_USE_LEGACY_KERAS"


def import_tft() -> None:
    """Imports tf.Transform, and leaves `tf.keras` and the environment as they were."""
    before = os.environ.get(_LEGACY_KERAS)
    tf.keras.Model  # noqa: B018 - tf.keras picks its version on first use
    try:
        importlib.import_module("tensorflow_transform.beam")
    finally:
        if before is None:
            os.environ.pop(_LEGACY_KERAS, None)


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
    tfx_shapes: bool = True
    """Whether a required column is [batch, 1], as in TFX, rather than [batch]."""
    sources: dict[str, bytes] = field(default_factory=dict)

    def __call__(
        self, raw: Mapping[str, Tensor], schema: Mapping[str, ValueType]
    ) -> dict[str, Any]:
        inputs = {name: self._input(tensor, schema[name]) for name, tensor in raw.items()}
        with self._loaded() as function:
            wants_config = "custom_config" in inspect.signature(function).parameters
            outputs = function(inputs, **({"custom_config": self.config} if wants_config else {}))
        if not isinstance(outputs, Mapping) or not outputs:
            raise JobError(
                f"{self}: the function must return a dict of tensors, with one at least."
            )
        return {name: self._output(name, tensor) for name, tensor in outputs.items()}

    def __str__(self) -> str:
        return os.path.basename(self.path) or "preprocessing_fn"

    def explain(self, error: BaseException) -> JobError:
        """An error from the user's code, at the last line of theirs that it passed."""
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
        cause = (str(error).strip().splitlines() or [""])[0]
        fix = "Fix the function."
        if isinstance(error, KeyError):
            fix = "A column that the function reads must be in schema."
        return JobError(f"{places[-1] if places else self}: {type(error).__name__}: {cause}. {fix}")

    def _input(self, raw: Tensor, kind: ValueType) -> Tensor:
        if isinstance(raw, tf.SparseTensor) and not kind.depth:
            missing = is_missing(raw.values)
            return raw if missing is None else tf.sparse.retain(raw, tf.logical_not(missing))
        if kind.depth:
            return from_raw(raw, kind).finished()
        return raw[:, None] if self.tfx_shapes else raw

    def _output(self, name: Any, tensor: Any) -> Tensor:
        if not isinstance(name, str) or not tf.is_tensor(tensor):
            raise JobError(f"{self}: output {quoted(name)} must be a tensor under a string key.")
        dense = isinstance(tensor, tf.Tensor)
        if dense and not (tensor.shape.rank and tensor.shape[1:].is_fully_defined()):
            raise JobError(
                f"{self}: output {quoted(name)} has the shape {tensor.shape}. It needs a row per "
                "input row and fixed sizes after that: reshape it, or return a ragged tensor."
            )
        if tensor.dtype in (tf.string, tf.int64, tf.float32):
            return tensor
        return tf.cast(tensor, tf.float32 if tensor.dtype.is_floating else tf.int64)

    @contextlib.contextmanager
    def _loaded(self) -> Iterator[Callable[..., Any]]:
        if self.given is not None:
            yield self.given
        elif not self.sources:
            with self._imported(self.path) as function:
                yield function
        else:
            with Scratch() as folder:
                for name, source in self.sources.items():
                    Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                    Path(folder, name).write_bytes(source)
                with self._imported(os.path.join(folder, os.path.basename(self.path))) as function:
                    yield function

    @contextlib.contextmanager
    def _imported(self, path: str) -> Iterator[Callable[..., Any]]:
        sources: dict[str, bytes] = {}
        with imported([path], os.path.dirname(self.path), sources) as (module,):
            if not callable(getattr(module, self.name, None)):
                names = [n for n, v in vars(module).items() if inspect.isfunction(v)]
                raise JobError(
                    f"{self} has no function {self.name}. {suggestion(self.name, names)}"
                )
            yield getattr(module, self.name)
        self.sources = sources
