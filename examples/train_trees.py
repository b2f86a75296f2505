"""Trains gradient-boosted trees on a table with a yes-or-no label, then predicts on raw rows.

Usage: train_trees.py OUTPUT ROWS.json
"""

import json
import sys
from pathlib import Path

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import skewless


def main(path: str, rows: str) -> None:
    output = skewless.load(path)
    names, (label,) = output.features, output.manifest.label
    train, held_out = output.to_pandas("train"), output.to_pandas("eval")
    # scikit-learn takes up to 255 categories. Past that, ids count as numbers.
    ids = [name for name in names if 0 < (output.manifest.feature(name).cardinality or 0) <= 255]
    trees = HistGradientBoostingClassifier(categorical_features=ids or None, random_state=0)
    trees.fit(train[names], train[label])
    print(f"eval accuracy: {trees.score(held_out[names], held_out[label]):.3f}")

    output.export(None, f"{path}-features/1", overwrite=True)
    arrays = skewless.load_export(f"{path}-features/1").predict(json.loads(Path(rows).read_text()))
    print("chances:", trees.predict_proba(pd.DataFrame(arrays)[names])[:, 1].round(3))


if __name__ == "__main__":
    main(*sys.argv[1:])
