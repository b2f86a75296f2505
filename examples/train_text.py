"""Trains logistic regression on TF-IDF vectors, then exports and verifies.

Usage: train_text.py OUTPUT [EPOCHS]
"""

import sys

import keras

import skewless


def main(path: str, epochs: str = "30") -> None:
    keras.utils.set_random_seed(0)
    output = skewless.load(path)
    inputs = output.keras_inputs()
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(inputs["text"]))
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy", metrics=["accuracy"])
    model.fit(output.dataset("train", 32, seed=0), epochs=int(epochs), shuffle=False, verbose=0)
    print("eval:", model.evaluate(output.dataset("eval"), return_dict=True, verbose=0))
    output.export(model, f"{path}-serving/1", overwrite=True)
    print(*output.verify(export=f"{path}-serving/1"), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
