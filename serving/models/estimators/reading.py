"""Reads an estimator. Most trees become our own ensemble, and skl2onnx converts the rest.

A Pipeline is converted step by step, each in the precision that scikit-learn computes it in. A
tree after a scaler would otherwise send some rows down another branch.
"""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn import ensemble, tree
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import KBinsDiscretizer
from sklearn.svm import SVC, NuSVC

from ....schemas.errors import JobError, quoted
from ....schemas.private_apis import histogram_trees
from ..ensemble import Ensemble, Split, Tree, members_of, numbered, numeric_categories
from ..model_files import BOOSTERS, kind_of, module_of
from ..table_models import Graph, Step, TableModel, as_fitted, as_missing, own_predictions
from .delegated import (
    HISTOGRAM,
    computing_steps,
    has_trees,
    name_of,
    outputs_of,
    parts_of,
    passes_on,
)

_FORESTS = (
    *(tree.DecisionTreeClassifier, tree.DecisionTreeRegressor),
    *(ensemble.RandomForestClassifier, ensemble.RandomForestRegressor),
    *(ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor),
)
"""skl2onnx adds their leaves in float32, and sends a missing value the wrong way."""
_OWN_RULES = (FixedThresholdClassifier, TunedThresholdClassifierCV, SVC, NuSVC)
"""Their predict need not give the class that their predict_proba favours."""
_LINKS: dict[str, Step] = {
    **dict.fromkeys(["squared_error", "absolute_error", "quantile"], Graph.unchanged),
    **dict.fromkeys(["poisson", "gamma"], Graph.exp),
    "log_loss": Graph.sigmoid,
}


def read(model: Any) -> TableModel:
    if (kind := kind_of(model)) in BOOSTERS:
        return module_of(kind).read(model)
    if isinstance(model, FrozenEstimator):
        return read(model.estimator)
    if hasattr(model, "best_estimator_"):
        return read(model.best_estimator_)
    if isinstance(model, Pipeline):
        return _pipeline(model)
    if not hasattr(model, "predict") or not hasattr(model, "n_features_in_"):
        raise JobError(
            f"The model is a {name_of(model)}, which has no predict for a matrix. Give a "
            "classifier or a regressor."
        )
    if is_classifier(model) and isinstance(model.classes_, list):
        raise JobError(
            f"The model is a {name_of(model)} of several labels, whose predict_proba is not one "
            "array. Train and export a model for each label."
        )
    if isinstance(model, _FORESTS):
        parts = getattr(model, "estimators_", [model])
        return _forest(model, parts, 1.0, 0.0, len(parts))
    if isinstance(model, ensemble.GradientBoostingRegressor) and model.init is None:
        base = model.init_.constant_.item()
        return _forest(model, model.estimators_.ravel(), model.learning_rate, base)
    return _histogram(model) if isinstance(model, HISTOGRAM) else _estimator(model)


def _names(model: Any) -> list[str] | None:
    return model.feature_names_in_.tolist() if hasattr(model, "feature_names_in_") else None


def _pipeline(model: Pipeline) -> TableModel:
    last, steps = read(model[-1]), computing_steps(model)
    if not steps:
        return last

    names, width = _names(steps[0]), getattr(steps[0], "n_features_in_", last.width)
    given = as_fitted(names)

    def step(graph: Graph, x: str) -> str:
        for each in steps:
            x = _transformed(graph, x, each)
        if "xgboost" in map(kind_of, parts_of(model[-1])):
            row = given(pd.DataFrame(np.ones((1, width)), columns=names))
            with warnings.catch_warnings(action="ignore"):
                is_sparse = issparse(functools.reduce(lambda x, s: s.transform(x), steps, row))
            if is_sparse:  # XGBoost reads what a sparse matrix leaves out as missing
                x = as_missing(graph, graph("Equal", x, 0.0), x)
        return last.step(graph, x)

    return dataclasses.replace(last, names=names, width=width, step=step, given=given)


def _transformed(graph: Graph, x: str, step: Any) -> str:
    if isinstance(step, Pipeline):
        for _, each in step.steps:
            x = _transformed(graph, x, each)
        return x
    if isinstance(step, ColumnTransformer):
        return _side_by_side(graph, x, step)
    if passes_on(step):
        return x
    dtype = np.float32 if np.result_type(*graph.dtypes) == np.float32 else np.float64
    if type(step) is KBinsDiscretizer:
        values = _binned(graph, graph.rounded(x) if step.dtype == np.float32 else x, step)
    else:
        values = outputs_of(graph, x, step, [dtype, np.float32])[-1]
    graph.dtypes = [np.result_type(getattr(step, "dtype", None) or dtype)]
    return graph("Flatten", graph.cast(values))


def _binned(graph: Graph, x: str, step: KBinsDiscretizer) -> str:
    """skl2onnx rounds the edges to float32."""
    parts = []
    for column, edges in enumerate(step.bin_edges_):
        passed = graph(
            "GreaterOrEqual", graph("Gather", x, [column], axis=1), edges[1:-1].astype(np.float64)
        )
        ids, bins = graph("ReduceSum", graph.cast(passed), [1]), np.arange(len(edges) - 1.0)
        parts.append(ids if step.encode == "ordinal" else graph.cast(graph("Equal", ids, bins)))
    return graph("Concat", *parts, axis=1)


def _side_by_side(graph: Graph, x: str, step: ColumnTransformer) -> str:
    width, parts, results = step.n_features_in_, [], list[np.dtype]()
    dtypes = graph.dtypes if len(graph.dtypes) == width else [np.result_type(*graph.dtypes)] * width
    places = pd.Series(range(width), _names(step))
    for name, part, columns in step.transformers_:
        if step.output_indices_[name].start == step.output_indices_[name].stop:
            continue
        keys = [columns.start, columns.stop] if isinstance(columns, slice) else np.ravel(columns)
        by = places.loc if any(isinstance(key, str) for key in keys) else places.iloc
        chosen = np.ravel(by[columns if isinstance(columns, slice) else list(keys)])
        graph.dtypes = [dtypes[n] for n in chosen]
        values = _transformed(graph, graph("Gather", x, chosen, axis=1), part)
        if (weight := (step.transformer_weights or {}).get(name)) is not None:
            values = graph("Mul", values, float(weight))
        parts.append(values)
        results += graph.dtypes
    graph.dtypes = [np.result_type(*results)]
    return graph("Concat", *parts, axis=1)


def _estimator(model: Any) -> TableModel:
    classes: Any = model.classes_ if is_classifier(model) else None
    has_probabilities = classes is not None and hasattr(model, "predict_proba")
    # scikit-learn's trees cast what they get to float32.
    dtypes = [np.float32] if has_trees(model) else [np.float64, np.float32]

    def step(graph: Graph, x: str) -> str:
        first, *others = outputs_of(graph, x, model, dtypes)
        if classes is None or has_probabilities:
            return graph.cast(others[0] if has_probabilities else first)
        chosen = graph("Reshape", first, [-1, 1])
        if classes.dtype.kind in "OU":
            return graph.cast(graph("Equal", chosen, classes.astype(object)))
        return graph.cast(graph("Equal", graph.cast(chosen), classes.astype(np.float64)))

    names, width = _names(model), model.n_features_in_
    dtype = getattr(model, "cluster_centers_", np.zeros(0)).dtype  # KMeans takes only its own
    row = as_fitted(names)(pd.DataFrame(np.zeros((1, width), dtype), columns=names))
    # With several labels, an MLP or a OneVsRestClassifier has each one's probability.
    is_single = classes is not None and np.ndim(model.predict(row)) == 1
    known = classes.tolist() if is_single else None
    rule = name_of(model) if has_probabilities and isinstance(model, _OWN_RULES) else None
    shape = own_predictions(model, row).shape[1:]
    return TableModel(names, width, step, shape, as_fitted(names), known, own_rule=rule)


def _of_trees(model: Any, trees: Sequence[Tree], base: Sequence[float], link: Step) -> TableModel:
    classes = model.classes_.tolist() if is_classifier(model) else None
    if classes and len(classes) < 2:
        raise JobError("The model knows only one class. Train it on rows of two classes or more.")
    step = Ensemble(model.n_features_in_, trees, base, link, classes is not None)
    names = _names(model)
    return TableModel(names, step.width, step, step.shape, as_fitted(names), classes)


def _forest(
    model: Any, parts: Sequence[Any], weight: float, base: float, divisor: int = 1
) -> TableModel:
    """It divides last, as scikit-learn does, so that a tie of votes stays one."""
    trees = []
    for nodes in (part.tree_ for part in parts):
        is_leaf = nodes.children_left < 0
        places = np.where(is_leaf, -is_leaf.cumsum(), (~is_leaf).cumsum() - 1)
        fields = nodes.feature, nodes.threshold, nodes.missing_go_to_left.astype(bool)
        sides = places[nodes.children_left], places[nodes.children_right]
        rows = zip(*(field[~is_leaf].tolist() for field in (*fields, *sides)), strict=True)
        splits = [Split(*row)._replace(view=Graph.rounded) for row in rows]
        values = weight * nodes.value[is_leaf].reshape(is_leaf.sum(), -1).T
        values = values[1:] if is_classifier(model) and len(values) == 2 else values
        trees += [Tree(splits, leaves, target) for target, leaves in enumerate(values.tolist())]
    return _of_trees(model, trees, [base] * len(values), lambda g, x: g("Div", x, float(divisor)))


def _histogram(model: Any) -> TableModel:
    if not isinstance(model.loss, str):
        raise JobError(
            f"The model has the custom loss {quoted(name_of(model.loss))}. Train it with one of "
            "scikit-learn's named losses."
        )
    iterations, base, known = histogram_trees(model)
    # It moves the categorical columns to the front, and numbers their values.
    order = list(range(model.n_features_in_))
    if known:
        order.sort(key=lambda column: not model.is_categorical_[column])
    categories = list(map(numeric_categories, known))
    trees = [
        _histogram_tree(nodes, bitsets, target, order, categories)
        for iteration in iterations
        for target, (nodes, bitsets) in enumerate(iteration)
    ]
    return _of_trees(model, trees, base, Graph.softmax if len(base) > 1 else _LINKS[model.loss])


def _histogram_tree(
    records: np.ndarray,
    bitsets: np.ndarray,
    target: int,
    order: Sequence[int],
    categories: Sequence[Sequence[float]],
) -> Tree:
    nodes = [dict(zip(records.dtype.names or (), row, strict=True)) for row in records.tolist()]
    places = numbered([None if n["is_leaf"] else (n["left"], n["right"]) for n in nodes])
    splits, leaves = [], []
    for node in map(nodes.__getitem__, places):
        if node["is_leaf"]:
            leaves.append(node["value"])
            continue
        column, sides = node["feature_idx"], (places[node["left"]], places[node["right"]])
        split = Split(
            order[column], node["num_threshold"], bool(node["missing_go_to_left"]), *sides
        )
        if node["is_categorical"]:
            codes = set(members_of(bitsets[node["bitset_idx"]]))
            split = split.over(categories[column], codes.__contains__)
        splits.append(split)
    return Tree(splits, leaves, target)
