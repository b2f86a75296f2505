"""Exports a model of Keras's JAX or torch backend, by loading it under TensorFlow's.

A process has one backend, so another process does it. It runs this module.
"""

import os
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import cloudpickle
import keras

from ...schemas.errors import JobError, SkewlessError
from ...schemas.private_apis import all_layers
from .model_files import load_model
from .saved_model import Blueprint


def write_under_tensorflow(
    blueprint: Blueprint, model: keras.Model | str | None, shown: str, scratch: str
) -> None:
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
    task.write_bytes(cloudpickle.dumps((blueprint, model, shown, options)))
    variables = {"KERAS_BACKEND": "tensorflow", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-m", __name__, task], env=os.environ | variables, capture_output=True
    )
    if (error := Path(scratch, "error")).exists():
        raise pickle.loads(error.read_bytes())
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines() or ["it was killed"]
        raise JobError(
            f"{shown}: it doesn't run under TensorFlow: {lines[-1][:300]}. "
            f"Write its custom layers in keras.ops, with no {keras.backend.backend()} code."
        )


def _main(task: Path) -> None:
    blueprint, file, shown, options = pickle.loads(task.read_bytes())
    try:
        blueprint.write(file and load_model(file, shown, **options))
    except (SkewlessError, OSError) as error:
        task.with_name("error").write_bytes(pickle.dumps(error))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
