"""Trains a GRU on padded token ids, with the padding masked, then exports and verifies.

Usage: train_sequence.py OUTPUT [EPOCHS]
"""

import sys

import keras

import skewless


def main(path: str, epochs: str = "5") -> None:
    keras.utils.set_random_seed(0)
    output = skewless.load(path)
    inputs = output.keras_inputs()
    words = keras.layers.Embedding(output.cardinality("title"), 32, mask_zero=True)(inputs["title"])
    genres = keras.layers.Dense(output.cardinality("genres"), "sigmoid")(
        keras.layers.GRU(32)(words)
    )
    model = keras.Model(inputs, genres)
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy", metrics=[keras.metrics.AUC()])
    model.fit(output.dataset("train", 64, seed=0), epochs=int(epochs), shuffle=False, verbose=2)
    print("eval:", model.evaluate(output.dataset("eval"), return_dict=True, verbose=0))
    output.export(model, f"{path}-serving/1", overwrite=True)
    print(*output.verify(export=f"{path}-serving/1"), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
