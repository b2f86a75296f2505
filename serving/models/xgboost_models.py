"""XGBoost's Booster and its scikit-learn wrappers, read from the JSON of their model file."""

import functools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost

from ...schemas.errors import JobError, quoted
from .ensemble import Ensemble, Split, Tree, numbered, numeric_categories
from .table_models import Graph, Step, TableModel, as_missing

_NOTES, _WRAPPER = "skewless", "scikit_learn"
"""Attributes of a Booster."""
_WRAPPERS = {"classifier": xgboost.XGBClassifier, "regressor": xgboost.XGBRegressor}
_PLAIN = """
    reg:squarederror reg:squaredlogerror reg:pseudohubererror reg:absoluteerror reg:quantileerror
    binary:logitraw rank:ndcg rank:map rank:pairwise
"""
_EXPONENTIAL = "count:poisson reg:gamma reg:tweedie survival:cox survival:aft"
_LINKS: dict[str, Step] = {
    **dict.fromkeys(_PLAIN.split(), Graph.unchanged),
    **dict.fromkeys(_EXPONENTIAL.split(), Graph.exp),
    **dict.fromkeys(["binary:logistic", "reg:logistic"], Graph.sigmoid),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], Graph.softmax),
    "binary:hinge": lambda graph, x: graph.cast(graph("Greater", x, 0.0)),
}
Json = Mapping[str, Any]


def load(path: str) -> Any:
    """As the class that saved it, since only a wrapper stops at the best iteration."""
    booster = xgboost.Booster(model_file=(data := bytearray(Path(path).read_bytes())))
    if not (saved_by := booster.attr(_WRAPPER)):
        return booster
    model = _WRAPPERS.get(json.loads(saved_by).get("_estimator_type"), xgboost.XGBRanker)()
    model.load_model(data)
    return model


def save(model: Any, path: str, notes: Mapping[str, Any]) -> None:
    booster = _booster(model)
    _check_objective(model)  # the file wouldn't tell
    before = booster.attr(_NOTES)
    booster.set_attr(**{_NOTES: json.dumps({**notes, "missing": _missing(model)})})
    try:
        model.save_model(path)
    finally:
        booster.set_attr(**{_NOTES: before})


def notes_of(model: Any) -> dict[str, Any]:
    return json.loads(_booster(model).attr(_NOTES) or "{}")


def _booster(model: Any) -> Any:
    return model if isinstance(model, xgboost.Booster) else model.get_booster()


def _missing(model: Any) -> float:
    """The value that stands for a missing one. XGBoost's own files lose it."""
    given = getattr(model, "missing", None)
    if given is None or math.isnan(given):
        return notes_of(model).get("missing", math.nan)
    return float(given)


def _check_objective(model: Any) -> None:
    if callable(objective := getattr(model, "objective", None)):
        raise JobError(
            f"The model has the custom objective {quoted(getattr(objective, '__name__', ''))}, and "
            "nothing tells how its scores become predictions. Train it with one of XGBoost's own."
        )


def read(model: Any) -> TableModel:
    _check_objective(model)
    booster, missing = _booster(model), _missing(model)
    if model is not booster and (best := booster.attr("best_iteration")):
        rounds = int(best) + 1
    else:
        rounds = booster.num_boosted_rounds()
    learner = json.loads(booster.save_raw("json"))["learner"]
    objective, settings = learner["objective"]["name"], learner["learner_model_param"]
    is_classifier = objective.startswith("multi:") or (
        isinstance(model, xgboost.XGBClassifier)
        or (model is booster and objective in ("binary:logistic", "binary:hinge"))
    )
    link = _LINKS.get(objective)
    if link is None or (is_classifier and objective == "binary:logitraw"):
        raise JobError(
            f"The model has the objective {quoted(objective)}, whose scores can't be made into "
            "predictions. Train it with another, such as binary:logistic or reg:squarederror."
        )
    forest, weights = _forest(learner["gradient_booster"])
    categories = _categories(forest, learner["feature_types"])
    reader = _TreeReader(categories, missing)
    trees = [
        tree
        for n in range(forest["iteration_indptr"][rounds])
        for tree in reader.trees(forest["trees"][n], forest["tree_info"][n], weights[n])
    ]
    targets = max(int(settings["num_class"]), int(settings["num_target"]))
    base = np.broadcast_to(_as_float32(json.loads(settings["base_score"])), targets)
    if link is Graph.sigmoid:
        base = np.log(base / (1 - base))
    elif link is Graph.exp:
        base = np.log(base)
    ensemble = Ensemble(booster.num_features(), trees, base.tolist(), link, is_classifier)

    def given(frame: Any) -> Any:
        for column, known in categories.items():  # XGBoost itself stops at an unseen category
            codes = pd.Index(known).get_indexer(frame.iloc[:, column])
            frame.isetitem(column, np.where(codes < 0, np.nan, codes))
        if not math.isnan(missing) and missing != getattr(model, "missing", None):  # in the stamp
            frame = frame.mask(frame.astype(np.float32) == np.float32(missing))
        return frame if booster.feature_names and not categories else frame.to_numpy(np.float32)

    def predict(data: Any) -> np.ndarray:
        is_softmax = objective == "multi:softmax"  # which would give only the class
        values = booster.inplace_predict(data, predict_type="margin" if is_softmax else "value")
        if is_softmax:
            return np.exp(values - np.logaddexp.reduce(values, 1, np.float64, keepdims=True))
        return np.stack([1 - values, values], 1) if is_classifier and targets == 1 else values

    has_classes = is_classifier and settings["num_target"] == "1"  # and not several labels
    return TableModel(
        booster.feature_names,
        ensemble.width,
        ensemble,
        ensemble.shape,
        given,
        range(max(targets, 2)) if has_classes else None,
        predict if model is booster else None,
        marks_missing=not math.isnan(missing),
    )


def _forest(booster: Json) -> tuple[Json, Sequence[float]]:
    """With each tree's weight."""
    if booster["name"] == "gblinear":
        raise JobError(
            "The model's booster is gblinear, which has no trees. Train it with gbtree, or use a "
            "linear model of scikit-learn."
        )
    forest = booster.get("gbtree", booster)["model"]
    return forest, booster.get("weight_drop") or [1.0] * len(forest["trees"])


def _categories(forest: Json, types: Sequence[str]) -> dict[int, list[float]]:
    """By column, the categories of those that had pandas's `category` dtype."""
    if "c" in types and "cats" not in forest:
        raise JobError(
            f"The model has categorical columns, whose categories XGBoost {xgboost.__version__} "
            "doesn't record. Train it with XGBoost 3.1 or later."
        )
    categories = {}
    for column, found in enumerate(forest.get("cats", {}).get("enc", ())):
        values = found["values"]
        if offsets := found.get("offsets"):
            values = [bytes(byte % 256 for byte in values[: offsets[1]]).decode(errors="replace")]
        if values:
            categories[column] = numeric_categories(values)
    return categories


def _as_float32(values: Any) -> np.ndarray:
    """The JSON has only as many digits as tell one float32 from the next."""
    return np.array(values, np.float32).astype(np.float64)


class _TreeReader:
    def __init__(self, categories: Mapping[int, Sequence[float]], missing: float) -> None:
        self._categories, self._missing = categories, float(np.float32(missing))

    def trees(self, tree: Json, target: int, weight: float) -> Iterator[Tree]:
        """A tree with a vector in each leaf gives one for each target."""
        pairs = list(zip(tree["left_children"], tree["right_children"], strict=True))
        places = numbered([pair if pair[0] >= 0 else None for pair in pairs])
        conditions = _as_float32(tree["split_conditions"])
        starts, sizes = tree["categories_segments"], tree["categories_sizes"]
        sets = {
            node: frozenset(tree["categories"][start : start + size])
            for node, start, size in zip(tree["categories_nodes"], starts, sizes, strict=True)
        }
        splits, leaves = [], [node for node, place in places.items() if place < 0]
        for node in (node for node, place in places.items() if place >= 0):
            column, defaults_left = tree["split_indices"][node], bool(tree["default_left"][node])
            left, right = (places[child] for child in pairs[node])
            if node not in sets:  # a value goes left if it is below the condition
                threshold = math.nextafter(conditions[node], -math.inf)
                splits.append(Split(column, threshold, defaults_left, left, right, self._number))
                continue
            split = Split(column, sets[node], not defaults_left, right, left, self._code)
            if column in self._categories:
                split = split.over(self._categories[column], functools.partial(self._passes, split))
            splits.append(split)
        if (size := int(tree["tree_param"]["size_leaf_vector"])) <= 1:
            yield Tree(splits, (weight * conditions[leaves]).tolist(), target)
            return
        if "leaf_weights" in tree:  # from XGBoost 3.2 on
            leaves = [pairs[node][1] for node in leaves]
        vectors = _as_float32(tree.get("leaf_weights", tree["base_weights"])).reshape(-1, size)
        yield from (Tree(splits, (weight * vectors[leaves, n]).tolist(), n) for n in range(size))

    def _passes(self, split: Any, code: int) -> bool:
        return split.missing_passes if code == self._missing else code in split.test

    def _number(self, graph: Graph, x: str) -> str:
        x = graph.rounded(x)
        if math.isnan(self._missing):
            return x
        return as_missing(graph, graph("Equal", x, self._missing), x)

    def _code(self, graph: Graph, x: str) -> str:
        return graph("Floor", self._number(graph, x))
