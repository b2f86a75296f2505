"""The click-log job in Keras preprocessing layers: adapt each one, then map and write.

Usage: plain_keras.py CLICKS.csv OUT.tfrecord
"""

import sys

import keras
import tensorflow as tf

COUNTS = [f"I{i}" for i in range(1, 14)]
CATEGORIES = [f"C{i}" for i in range(1, 27)]


def main(source: str, out: str) -> None:
    defaults = [tf.constant([0], tf.int64), *[0.0] * len(COUNTS), *["?"] * len(CATEGORIES)]
    names = ["label", *COUNTS, *CATEGORIES]
    rows = tf.data.experimental.CsvDataset(source, defaults, header=True).batch(4096)
    rows = rows.map(lambda *cells: dict(zip(names, cells, strict=True))).cache()
    steps = {}
    for name in COUNTS:
        steps[f"{name}_z"] = (name, tf.math.log1p, keras.layers.Normalization(axis=None))
        steps[f"{name}_bucket"] = (name, tf.identity, keras.layers.Discretization(num_bins=10))
    for name in CATEGORIES:
        steps[f"{name}_id"] = (name, tf.identity, keras.layers.StringLookup(100_010, 10))
    for column, before, layer in steps.values():
        layer.adapt(
            rows.map(lambda row, column=column, before=before: before(row[column][:, None]))
        )

    def transform(row: dict) -> dict:
        return {"label": row["label"]} | {
            n: layer(before(row[c])) for n, (c, before, layer) in steps.items()
        }

    with tf.io.TFRecordWriter(out) as writer:
        for batch in rows.map(transform).prefetch(2).as_numpy_iterator():
            for values in zip(*(column.ravel().tolist() for column in batch.values()), strict=True):
                example = tf.train.Example()
                for name, value in zip(batch, values, strict=True):
                    feature = example.features.feature[name]
                    (
                        feature.float_list if isinstance(value, float) else feature.int64_list
                    ).value.append(value)
                writer.write(example.SerializeToString())


if __name__ == "__main__":
    main(*sys.argv[1:])
