"""Traces a Keras model: in this process or, if Keras has another backend, in a second one."""

import functools
import os
import pickle
import subprocess
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
import keras
import tensorflow as tf

from ...schemas.errors import JobError, SkewlessError
from ...schemas.private_apis import all_layers
from ...storage.location import NO_ROOM
from ..models.model_files import load_model
from .saved_model import Blueprint

Result = TypeVar("Result")


def write_saved_model(
    blueprint: Blueprint, model: keras.Model | str | None, shown: str, scratch: str
) -> None:
    under_tensorflow(functools.partial(_write, blueprint), model, shown, scratch)


def _write(blueprint: Blueprint, model: keras.Model | None) -> None:
    """TensorFlow writes in C++, and gives the system's error as the text of its own."""
    try:
        blueprint.write(model)
    except tf.errors.OpError as error:
        for code in (code for code in NO_ROOM if os.strerror(code) in error.message):
            raise OSError(code, os.strerror(code), str(blueprint.draft)) from error
        raise


def under_tensorflow(
    work: Callable[[Any], Result], model: keras.Model | str | None, shown: str, scratch: str
) -> Result:
    """A process has one backend, so for JAX or torch another one runs this module."""
    if keras.backend.backend() == "tensorflow":
        return work(load_model(model, shown) if isinstance(model, str) else model)
    options = {}
    if isinstance(model, keras.Model):
        classes = {type(layer) for layer in all_layers(model)}
        own = {c.__name__: c for c in classes if not c.__module__.startswith("keras.")}
        # The file is this process's own model, so its Lambda layers are safe to load.
        options = {"custom_objects": keras.saving.get_custom_objects() | own, "safe_mode": False}
        with warnings.catch_warnings(action="ignore"):
            model.save(file := f"{scratch}/model.keras")
        model = file
    task = Path(scratch, "task")
    task.write_bytes(cloudpickle.dumps((work, model, shown, options)))
    variables = {"KERAS_BACKEND": "tensorflow", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", __name__, str(task)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True)
    if (error := Path(scratch, "error")).exists():
        raise pickle.loads(error.read_bytes())
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines() or ["it was killed"]
        raise JobError(
            f"{shown}: it doesn't run under TensorFlow: {lines[-1][:300]}. "
            f"Write its custom layers in keras.ops, with no {keras.backend.backend()} code."
        )
    return pickle.loads(task.with_name("result").read_bytes())


def _main(task: Path) -> None:
    work, file, shown, options = pickle.loads(task.read_bytes())
    try:
        result = work(file and load_model(file, shown, **options))
        task.with_name("result").write_bytes(pickle.dumps(result))
    except (SkewlessError, OSError) as error:
        task.with_name("error").write_bytes(pickle.dumps(error))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
