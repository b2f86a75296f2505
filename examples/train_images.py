"""Trains a small convolutional network with CIFAR-10's augmentation, then exports and verifies.

Usage: train_images.py OUTPUT [EPOCHS]
"""

import sys

import keras

import skewless


def main(path: str, epochs: str = "10") -> None:
    keras.utils.set_random_seed(0)
    output = skewless.load(path)
    inputs = output.keras_inputs()
    x = inputs["image"]
    for filters in (32, 64, 128):
        x = keras.layers.Conv2D(filters, 3, padding="same", activation="relu")(x)
        x = keras.layers.MaxPooling2D()(x)
    model = keras.Model(inputs, keras.layers.Dense(10, "softmax")(keras.layers.Flatten()(x)))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    train = output.dataset("train", 128, seed=0, augment=skewless.Augment(pad_to=40, flip=True))
    model.fit(train, epochs=int(epochs), shuffle=False, verbose=2)
    print("eval:", model.evaluate(output.dataset("eval"), return_dict=True, verbose=0))
    output.export(model, f"{path}-serving/1", overwrite=True)
    print(*output.verify(export=f"{path}-serving/1"), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
