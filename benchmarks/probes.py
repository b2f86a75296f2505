"""Measurements that need TensorFlow or Arrow in the process. Each prints one line of JSON.

Usage: probes.py NAME [ARGUMENT...]
"""

import contextlib
import glob
import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import pyarrow as pa
import pyarrow.csv

import skewless


def _seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def read_clicks(path: str) -> pa.Table:
    types = {f"C{i}": pa.string() for i in range(1, 27)} | {
        f"I{i}": pa.float32() for i in range(1, 14)
    }
    return pyarrow.csv.read_csv(
        path, convert_options=pyarrow.csv.ConvertOptions(column_types=types)
    )


def parsed_bytes(job: str, output: str) -> dict[str, int]:
    """Of the parsed ranges, just before the run removes them."""
    from skewless.pipelines.stages.write import Write

    sizes, obsolete_folders = {}, Write.obsolete_folders

    def measured(stage: Write) -> Any:
        ranges = stage.summaries.load().parsed
        sizes["parsed"] = sum(ranges.folder.files().values())
        return obsolete_folders(stage)

    with mock.patch.object(Write, "obsolete_folders", measured):
        skewless.run(job, output=output, overwrite=True)
    return sizes


def count(shards: str) -> dict[str, float]:
    import tensorflow as tf

    return {"records": sum(map(len, tf.data.TFRecordDataset(glob.glob(shards)).batch(10_000)))}


def run(job: str, way: str) -> dict[str, float]:
    """A run `with` or `without` the report's statistics. No setting turns them off."""
    from skewless.cli.process import tune_memory

    tune_memory()
    from skewless.pipelines import fit_stages
    from skewless.pipelines.stages import describe
    from skewless.reports.features import FeatureProfiler, IdCounter

    with contextlib.ExitStack() as patches:
        if way == "without":
            for owner, name, result in [
                (fit_stages, "profile_kinds", {}),
                (FeatureProfiler, "add", None),
                (FeatureProfiler, "add_counted", None),
                (IdCounter, "add_counted", None),
                (IdCounter, "to_json", {}),
                (describe, "find_warnings", []),
                (describe, "run_report", ""),
            ]:
                patches.enter_context(mock.patch.object(owner, name, lambda *_, r=result: r))
        return {"rows": skewless.run(job).splits["train"]}


def preview(job: str, folder: str) -> dict[str, float]:
    """A process's first preview, and then a run on the same rows, both after their imports."""
    settings = json.loads(Path(job).read_text())
    for module in ("tensorflow", "skewless.pipelines.preview", "skewless.pipelines.runners.runner"):
        importlib.import_module(module)
    if settings.get("preprocessing_fn"):
        importlib.import_module("tensorflow_transform")
    frames: list[Any] = []
    seconds = _seconds(lambda: frames.append(skewless.preview(settings)))
    rows = frames[0][[f"{n} (raw)" if f"{n} (raw)" in frames[0] else n for n in settings["schema"]]]
    rows.columns = list(settings["schema"])
    run_seconds = _seconds(lambda: skewless.run(settings, data=rows, output=folder, overwrite=True))
    if skewless.load(folder).manifest.rows.written != len(rows):
        raise SystemExit("The run left out some of the preview's rows.")
    return {"rows": len(rows), "preview": seconds, "run": run_seconds}


def loader(path: str) -> dict[str, float]:
    """Rows per second, shuffled as for training; and of parse_single_example, then batch."""
    import tensorflow as tf

    output = skewless.load(path)
    spec = {
        name: tf.io.FixedLenFeature([], f.dtype) for name, f in output.manifest.features.items()
    }
    records = tf.data.TFRecordDataset(sorted(glob.glob(f"{path}/train/*"))).take(200_000)
    plain = records.map(lambda record: tf.io.parse_single_example(record, spec), tf.data.AUTOTUNE)
    rates = {}
    for name, dataset, rows in [
        (
            "plain",
            plain.batch(256).prefetch(tf.data.AUTOTUNE),
            min(200_000, output.splits["train"]),
        ),
        ("ours", output.dataset("train", 256), output.splits["train"]),
    ]:
        rates[name] = rows / _seconds(lambda d=dataset: d.reduce(0, lambda count, _: count + 1))  # type: ignore[misc]
    return rates


def batches(path: str) -> dict[str, float]:
    """Rows per second of one epoch, shuffled as for training."""
    output = skewless.load(path)
    epoch = output.batches("train", 256)
    start = time.perf_counter()
    rows = sum(len(labels) for _, labels in epoch)
    seconds = time.perf_counter() - start
    if rows != output.splits["train"]:
        sys.exit(f"batches gave {rows:,} rows of {output.splits['train']:,}.")
    return {"rate": rows / seconds}


def clicks_model(output: skewless.Output) -> Any:
    import keras

    inputs = output.keras_inputs()
    parts = [
        keras.layers.Embedding(output.cardinality(n), 8)(x) if x.dtype == "int64" else x[:, None]
        for n, x in inputs.items()
    ]
    hidden = keras.layers.Dense(128, "relu")(keras.layers.Concatenate()(parts))
    return keras.Model(inputs, keras.layers.Dense(1)(hidden))


def clicks_cases(output: skewless.Output, source: str, model: Any) -> dict[str, Any]:
    """The first rows as JSON, and what the bare model makes of their records."""
    features, _ = next(iter(output.dataset("train", 2048, shuffle=False)))
    rows = read_clicks(source).slice(0, 2048).to_pylist()
    return {"rows": rows, "predictions": model(features).numpy().tolist()}


def decode_images(folder: str, side: str) -> dict[str, float]:
    """A plain tf.data loop that reads, decodes and resizes, and keeps nothing."""
    import tensorflow as tf

    def load(path: tf.Tensor) -> tf.Tensor:
        image = tf.io.decode_image(tf.io.read_file(path), 3, expand_animations=False)
        return tf.image.resize(image, [int(side)] * 2)

    paths = glob.glob(f"{folder}/*/*.jpg")
    images = (
        tf.data.Dataset.from_tensor_slices(paths).map(load, tf.data.AUTOTUNE).batch(64).prefetch(2)
    )
    return {"loop_seconds": _seconds(lambda: images.reduce(0, lambda count, _: count + 1))}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
