"""Converts an estimator with skl2onnx, and refuses the parts for which that gives other values."""

import copy
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    QuantileTransformer,
    StandardScaler,
)
from sklearn.svm import LinearSVC

from ....schemas.errors import JobError, first_line_of
from ....transforms.onnx.session import open_session
from ..converted import OPSET
from ..model_files import BOOSTERS, kind_of
from ..table_models import ML, Graph

HISTOGRAM = ensemble.HistGradientBoostingClassifier | ensemble.HistGradientBoostingRegressor


def outputs_of(graph: Graph, x: str, model: Any, dtypes: Sequence[Any]) -> list[str]:
    """In the first of these precisions for which onnxruntime has the kernels."""
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType

    for part in parts_of(model):
        if problem := _problem_of(part, model):
            raise JobError(f"The model has a {name_of(part)}{problem}")
    options: dict[Any, Any] = {StandardScaler: {"div": "div"}}  # and not times 1 / scale
    if isinstance(model, ensemble.VotingClassifier):  # skl2onnx minds what only `transform` uses
        model = copy.copy(model).set_params(flatten_transform=False)
    if is_classifier(model) and not isinstance(model, LinearSVC):
        options[id(model)] = {"zipmap": False}
    for dtype in dtypes:
        kind = FloatTensorType if dtype == np.float32 else DoubleTensorType
        try:
            with warnings.catch_warnings(action="ignore"):
                converted = convert_sklearn(
                    model,
                    initial_types=[("x", kind([None, model.n_features_in_]))],
                    options=options,
                    target_opset={"": OPSET, ML: 3},
                )
            open_session(converted.SerializeToString())
        except Exception as error:  # a converter may raise anything
            cause = first_line_of(error).split(". ")[0][:200]
            cause = cause.replace("Unable to find a shape calculator for", "it has no rule for the")
        else:
            _check_encoders(model)
            return graph.call(converted, graph.cast(x, dtype))
    raise JobError(
        f"The model's {name_of(model)} can't be converted by skl2onnx: {cause}. Use another "
        "estimator, or do that step with the job's ops."
    )


def _problem_of(part: Any, model: Any) -> str | None:
    """Why skl2onnx would give other values for it, if only on rows too rare for the proof."""
    inside = f" inside a {name_of(model)}"
    if isinstance(part, HISTOGRAM) or kind_of(part) in BOOSTERS:
        return (
            f"{inside}. A booster converts only alone, in a search such as GridSearchCV, or as the "
            "last step of a Pipeline."
        )
    if isinstance(part, KBinsDiscretizer):
        return f"{inside}. It converts only as a step of a Pipeline or of a ColumnTransformer."
    if isinstance(part, QuantileTransformer):
        return ", which skl2onnx converts inexactly. Use the op quantile_scale in the job."
    if hasattr(part, "n_neighbors") or hasattr(part, "radius_neighbors"):
        return (
            ", which looks for nearest neighbours, and ONNX chooses others among those that are "
            "equally near. Use another estimator."
        )
    # With trees, skl2onnx computes all in float32, so no choice may hang on a computed value.
    differs = "in float32 some rows would go another way"
    if isinstance(part, Pipeline) and has_trees(part[-1]) and computing_steps(part):
        return f" with trees{inside}, and {differs}. Put its earlier steps before the ensemble."
    if has_trees(getattr(part, "final_estimator_", None)):
        return f" that ends in trees, and {differs}. Give it a linear final_estimator."
    if getattr(part, "voting", None) == "hard" and has_trees(part):
        return f' with hard votes of trees, and {differs}. Set voting="soft".'
    return None


def has_trees(model: Any) -> bool:
    return any(hasattr(part, "tree_") for part in parts_of(model))


def _check_encoders(model: Any) -> None:
    for part in parts_of(model):
        if getattr(part, "handle_unknown", None) == "error":
            raise JobError(
                f"The model's {name_of(part)} would fail a whole batch of requests at one unseen "
                "value. Fit it with another handle_unknown."
            )


def parts_of(value: Any) -> Iterator[Any]:
    """An estimator, and all those that it is made of."""
    if isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object):
        for item in value if np.iterable(value) else ():
            yield from parts_of(item)
    elif isinstance(value, BaseEstimator):
        yield value
        yield from parts_of(list(vars(value).values()))
    elif hasattr(value, "calibrators"):  # a fold of a CalibratedClassifierCV
        yield from parts_of(value.estimator)


def computing_steps(model: Pipeline) -> list[Any]:
    return [step for _, step in model.steps[:-1] if not passes_on(step)]


def passes_on(step: Any) -> bool:
    is_identity = isinstance(step, FunctionTransformer) and step.func is None
    return is_identity or step is None or step == "passthrough"


def name_of(model: Any) -> str:
    return type(model).__name__
