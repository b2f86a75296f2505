"""Trains a viewer's tower and a film's on one embedding, exports them, and ranks the catalogue.

Usage: train_two_towers.py OUTPUT [EPOCHS]
"""

import sys

import keras
import numpy as np

import skewless

FILM_FEATURES = ["movie", "genres", "decade"]


def build_models(output: skewless.Output) -> tuple[keras.Model, keras.Model, keras.Model]:
    """The whole model, the viewer's tower and the film's."""
    inputs, layers = output.keras_inputs(), keras.layers
    # A film has one id in `history` and in `movie`, and 0 is padding in both.
    films = layers.Embedding(output.cardinality("movie"), 32)
    liked = layers.Dense(32)(keras.ops.mean(films(inputs["history"]), axis=1))
    decade = layers.Embedding(output.cardinality("decade"), 4)(inputs["decade"])
    film = layers.Dense(32)(keras.ops.hstack([films(inputs["movie"]), inputs["genres"], decade]))
    model = keras.Model(inputs, layers.Activation("sigmoid")(layers.Dot(1)([liked, film])))
    model.compile(keras.optimizers.Adam(0.005), "binary_crossentropy", metrics=["auc"])
    film_inputs = {name: inputs[name] for name in FILM_FEATURES}
    return model, keras.Model({"history": inputs["history"]}, liked), keras.Model(film_inputs, film)


def main(path: str, epochs: str = "3") -> None:
    keras.utils.set_random_seed(0)
    output = skewless.load(path)
    model, viewer_tower, film_tower = build_models(output)
    model.fit(output.dataset("train", seed=0), epochs=int(epochs), shuffle=False, verbose=2)
    print("eval:", model.evaluate(output.dataset("eval"), return_dict=True, verbose=0))
    output.export(model, f"{path}-serving/1", overwrite=True)
    print(*output.verify(export=f"{path}-serving/1"), sep="\n")

    # Each tower is featurized alone. A film needs only its id: the rest is in the lookup.
    catalogue = output.vocabulary("movie")
    films = film_tower(output.transform({"movie": catalogue}, features=FILM_FEATURES))
    viewer = viewer_tower(output.transform({"history": [catalogue[:3]]}, features=["history"]))
    best = np.argsort(-np.inner(viewer, films)[0])[:5]
    print(f"after {catalogue[:3]}, recommend {[catalogue[index] for index in best]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
