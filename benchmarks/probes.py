"""Measurements that need TensorFlow or Arrow in the process. Each prints one line of JSON.

Usage: probes.py NAME [ARGUMENT...]
"""

import contextlib
import glob
import importlib
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import skewless


def _seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _read_clicks(path: str) -> pa.Table:
    types = {f"C{i}": pa.string() for i in range(1, 27)} | {
        f"I{i}": pa.float32() for i in range(1, 14)
    }
    return pyarrow.csv.read_csv(
        path, convert_options=pyarrow.csv.ConvertOptions(column_types=types)
    )


def agreement(ours: str, source: str, baseline: str) -> dict[str, float]:
    """Our first 10,000 records against the baseline's graph on the same rows."""
    import tensorflow as tf

    table = _read_clicks(source).slice(0, 10_000)
    raw = {"label": tf.constant(table["label"].to_numpy())}
    for name in table.column_names[1:]:
        cells = [[] if value in (None, "") else [value] for value in table[name].to_pylist()]
        raw[name] = tf.ragged.constant(
            cells, tf.string if name[0] == "C" else tf.float32
        ).to_sparse()
    graph = tf.saved_model.load(f"{baseline}/transform_fn")
    expected = graph.transform_fn(raw)
    got = next(iter(skewless.load(ours).dataset("train", len(table), shuffle=False)))[0]
    return {
        "z_gap": max(float(np.abs(got[n] - expected[n]).max()) for n in got if n.endswith("_z")),
        "ids_differing": sum(int(np.sum(got[n] != expected[n])) for n in got if n.endswith("_id")),
    }


def agreement_with_polars(ours: str, table: str) -> dict[str, Any]:
    """Both sides' rows, and their first row group. Unseen tokens hash to other buckets."""
    output, theirs = skewless.load(ours), pq.ParquetFile(table)
    got = pq.ParquetFile(f"{ours}/{output.manifest.shard_paths[0]}").read_row_group(0)
    expected = next(theirs.iter_batches(len(got)))
    gaps, differing = [], 0
    for name in got.column_names:
        own, other = (side[name][: len(expected)].to_numpy() for side in (got, expected))
        if name.endswith("_z"):
            gaps.append(float(np.abs(own - other).max()))
        elif name.endswith("_id"):
            size = output.fitted(name)["vocabulary"]["size"]
            differing += int(np.sum(np.minimum(own, size) != np.minimum(other, size)))
    rows = [output.splits["train"], theirs.metadata.num_rows]
    return {"rows": rows, "z_gap": max(gaps), "ids_differing": differing}


def history_agreement(ours: str, table: str) -> dict[str, Any]:
    """Of every row, in order: the values that differ at all, and the largest relative gap."""
    output, theirs = skewless.load(ours), pq.read_table(table)
    got, differing, gap = output.to_arrow("train"), 0, 0.0
    for name in {*got.column_names, *theirs.column_names}:
        own, other = (side[name].to_numpy().astype(np.float64) for side in (got, theirs))
        differing += int(np.sum(own != other))
        gap = max(gap, float((np.abs(own - other) / np.maximum(np.abs(other), 1e-30)).max()))
    return {"rows": [len(got), len(theirs)], "differing": differing, "gap": gap}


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
                (IdCounter, "add", None),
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


def export_for_clients(path: str, source: str, export: str) -> dict[str, Any]:
    output = skewless.load(path)
    output.export(model := clicks_model(output), export, overwrite=True)
    return clicks_cases(output, source, model)


def clicks_cases(output: skewless.Output, source: str, model: Any) -> dict[str, Any]:
    """The first rows as JSON, and what the bare model makes of their records."""
    features, _ = next(iter(output.dataset("train", 2048, shuffle=False)))
    rows = _read_clicks(source).slice(0, 2048).to_pylist()
    return {"rows": rows, "predictions": model(features).numpy().tolist()}


def latency(path: str, source: str) -> dict[str, float]:
    """Median milliseconds of 200 calls in a Session, for the export and for the bare model."""
    import tensorflow as tf

    output = skewless.load(path)
    model, results = clicks_model(output), {}
    table = _read_clicks(source).slice(0, 256)
    raw = {name: table[name].to_numpy() for name in table.column_names[1:]}
    with tempfile.TemporaryDirectory() as folder:
        output.export(model, f"{folder}/export")
        model.export(f"{folder}/bare", verbose=False)
        for name, request in [("export", raw), ("bare", output.transform(raw))]:
            with tf.Graph().as_default(), tf.compat.v1.Session() as session:
                signature = tf.compat.v1.saved_model.load(
                    session, ["serve"], f"{folder}/{name}"
                ).signature_def["serving_default"]
                fetches = [tensor.name for tensor in signature.outputs.values()]
                call = session.make_callable(
                    fetches, [signature.inputs[key].name for key in request]
                )
                for rows in (1, 256):
                    feeds = [values[:rows] for values in request.values()]
                    times = [_seconds(lambda c=call, f=feeds: c(*f)) for _ in range(220)]  # type: ignore[misc]
                    results[f"{name}_{rows}"] = 1000 * statistics.median(times[20:])
    return results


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
