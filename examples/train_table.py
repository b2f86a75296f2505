"""Trains on a table with an embedding per id feature, then exports and verifies.

Usage: train_table.py OUTPUT [EPOCHS]
"""

import sys

import keras

import skewless


def build_model(output: skewless.Output) -> keras.Model:
    inputs, parts = output.keras_inputs(), []
    for name, tensor in inputs.items():
        if tensor.dtype == "int64":
            tensor = keras.layers.Embedding(output.cardinality(name), 8)(tensor)
        parts.append(keras.layers.Flatten()(tensor))
    hidden = keras.layers.Dense(64, "relu")(keras.layers.Concatenate()(parts))
    label = output.manifest.feature(output.manifest.label[0])
    if label.cardinality is None:
        model = keras.Model(inputs, keras.layers.Dense(1)(hidden))
        model.compile("adam", "mse")
    else:
        model = keras.Model(inputs, keras.layers.Dense(label.cardinality, "softmax")(hidden))
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def main(path: str, epochs: str = "5") -> None:
    keras.utils.set_random_seed(0)
    output = skewless.load(path)
    model = build_model(output)
    model.fit(output.dataset("train", seed=0), epochs=int(epochs), shuffle=False, verbose=2)
    print("eval:", model.evaluate(output.dataset("eval"), return_dict=True, verbose=0))
    output.export(model, f"{path}-serving/1", overwrite=True)
    print(*output.verify(export=f"{path}-serving/1"), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
