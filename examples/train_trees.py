"""Trains LightGBM on a table whose label is a class, and exports it as one ONNX file.

Usage: train_trees.py OUTPUT
"""

import sys

import lightgbm

import skewless


def main(path: str) -> None:
    output = skewless.load(path)
    model = lightgbm.LGBMClassifier(random_state=0, verbose=-1).fit(*output.to_matrix("train"))
    print(f"eval accuracy: {model.score(*output.to_matrix('eval')):.3f}")
    output.export(model, export := f"{path}-trees/1", decode=True, overwrite=True)
    print(*output.verify(export=export), f"To serve it: skewless serve {export}", sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
