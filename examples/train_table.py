"""Trains on any table that `skewless init` drafts a job for, then exports and verifies.

Usage: train_table.py OUTPUT [EPOCHS]
"""

import sys

import keras
from keras import layers, ops

import skewless


def as_vector(output: skewless.Output, name: str, tensor: keras.KerasTensor) -> keras.KerasTensor:
    """An id gets an embedding. A list becomes the sum of its items, without its padding."""
    feature = output.manifest.feature(name)
    is_ids = tensor.dtype == "int64" and feature.cardinality is not None
    values = layers.Embedding(feature.cardinality, 8)(tensor) if is_ids else tensor
    if feature.is_sequence:
        if is_ids:
            values *= ops.expand_dims(ops.cast(ops.not_equal(tensor, 0), "float32"), -1)
        values = ops.sum(values, axis=tuple(range(1, len(tensor.shape))))
    return layers.Flatten()(ops.cast(values, "float32"))


def build_model(output: skewless.Output) -> keras.Model:
    inputs = output.keras_inputs(lists="padded")
    joined = layers.Concatenate()([as_vector(output, *item) for item in inputs.items()])
    hidden = layers.Dense(64, "relu")(joined)
    name = output.manifest.label[0]
    label = output.manifest.feature(name)
    if label.cardinality is None:  # an amount, which the last layer puts in the label's units
        amounts = output.to_pandas("train", [name])[name]
        scaled = layers.Rescaling(float(amounts.std(ddof=0)), float(amounts.mean()))
        model = keras.Model(inputs, scaled(layers.Dense(1)(hidden)))
        model.compile("adam", "mse", metrics=["mae"])
    elif label.dtype == "float32":  # several classes in a row
        model = keras.Model(inputs, layers.Dense(label.cardinality, "sigmoid")(hidden))
        model.compile("adam", "binary_crossentropy")
    else:
        model = keras.Model(inputs, layers.Dense(label.cardinality, "softmax")(hidden))
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def main(path: str, epochs: str = "5") -> None:
    keras.utils.set_random_seed(0)
    output = skewless.load(path)
    model = build_model(output)
    train = output.dataset("train", seed=0, lists="padded")
    model.fit(train, epochs=int(epochs), shuffle=False, verbose=2)
    if output.splits.get("eval"):
        held_out = output.dataset("eval", lists="padded")
        print("eval:", model.evaluate(held_out, return_dict=True, verbose=0))
    output.export(model, export := f"{path}-serving/1", overwrite=True)
    print(*output.verify(export=export), f"To serve it: skewless serve {export}", sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
