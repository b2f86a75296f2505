"""LightGBM's Booster and its scikit-learn wrappers, read from the text of their model file."""

import functools
import json
import math
import re
import urllib.parse
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np

from ...schemas.errors import JobError, quoted
from .ensemble import Ensemble, Split, Tree, members_of, numeric_categories
from .table_models import Graph, Step, TableModel, as_missing

_ZERO = float(np.float32(1e-35))
"""LightGBM reads any value that is this near to zero as zero."""
_IS_CATEGORICAL, _DEFAULTS_LEFT = 1, 2
_NONE_IS_MISSING, _ZERO_IS_MISSING = 0, 1
_PLAIN = re.compile("regression(_l1)?|huber|fair|quantile|mape|lambdarank|rank_xendcg")
_CLASSIFIERS = ("binary", "multiclass", "multiclassova")
_END = "\nend of trees"
Fields = Mapping[str, str]


def load(path: str) -> Any:
    text = Path(path).read_text("utf-8")
    if _END not in text:
        raise ValueError("it is cut short")
    # With the sizes, LightGBM parses in threads, where a damaged tree would end the process.
    return lightgbm.Booster(model_str=re.sub(r"\ntree_sizes=.*", "", text, count=1))


def save(model: Any, path: str, notes: Mapping[str, Any]) -> None:
    """The notes stand for the path of the training data, which LightGBM keeps and never opens."""
    text, notes = _booster(model).model_to_string(), notes_of(model) | dict(notes)
    if isinstance(model, lightgbm.LGBMModel):
        notes["classes"] = _classes(model)
    line = f"\n[data: {_mark(text)}{urllib.parse.quote(json.dumps(notes))}]"
    Path(path).write_bytes(re.sub(r"\n\[data: .*\]", line, text, count=1).encode())


def notes_of(model: Any) -> dict[str, Any]:
    text = _booster(model).model_to_string(num_iteration=1)
    found = re.search(rf"\n\[data: {_mark(text)}(.*)\]", text)
    return json.loads(urllib.parse.unquote(found[1])) if found else {}


def _mark(text: str) -> str:
    """It is of this model's first tree, as a new model may be trained with the same parameters."""
    leaves = text.partition("\nleaf_value=")[2].partition("\n")[0]
    return f"skewless-{zlib.crc32(leaves.encode()):08x}-"


def _booster(model: Any) -> Any:
    return model if isinstance(model, lightgbm.Booster) else model.booster_


def _classes(model: Any) -> list[Any] | None:
    return model.classes_.tolist() if isinstance(model, lightgbm.LGBMClassifier) else None


def read(model: Any) -> TableModel:
    booster = _booster(model)
    if model is not booster and model.get_params().get("pred_early_stop"):
        raise JobError(
            "The model has pred_early_stop, but an ONNX file adds up every tree. Call its "
            "set_params(pred_early_stop=False)."
        )
    # As `predict` does, the text stops at the best iteration.
    text, _, rest = booster.model_to_string().partition(_END)
    header, *blocks = map(_fields, text.split("\nTree="))
    objective, *options = header.get("objective", "custom").split()
    link = _link(objective, options)
    names, width = booster.feature_name(), booster.num_feature()
    names = None if names == [f"Column_{n}" for n in range(width)] else names
    categories = _categories(
        booster.pandas_categorical or [], header["feature_infos"].split(), rest
    )
    targets = int(header["num_tree_per_iteration"])
    divisor = len(blocks) // targets if "average_output" in header else 1
    trees = [
        Tree(
            list(_splits(fields, categories)),
            [value / divisor for value in _numbers(fields, "leaf_value", float)],
            number % targets,
        )
        for number, fields in enumerate(blocks)
    ]
    classes: Sequence[Any] | None = _classes(model)
    if model is booster:
        numbered = range(max(targets, 2)) if objective in _CLASSIFIERS else None
        classes = notes_of(model).get("classes", numbered)
    if classes is not None and len(classes) != max(targets, 2):
        raise JobError(
            f"The model's objective {quoted(objective)} doesn't give a probability for each of its "
            f"{len(classes)} classes. Train it on two classes or more, with the default objective."
        )
    ensemble = Ensemble(width, trees, [0.0] * targets, link, classes is not None)

    def given(frame: Any) -> Any:
        for column, values in categories.items():
            is_known = frame.iloc[:, column].isin(values)
            frame.isetitem(column, frame.iloc[:, column].where(is_known).astype("category"))
        return frame if categories or names else frame.to_numpy(np.float64)

    def predict(data: Any) -> np.ndarray:
        values = booster.predict(data)
        return np.stack([1 - values, values], 1) if classes and values.ndim == 1 else values

    by_booster = predict if model is booster else None
    return TableModel(names, width, ensemble, ensemble.shape, given, classes, by_booster)


def _fields(block: str) -> Fields:
    return dict(line.partition("=")[::2] for line in block.split("\n"))


def _numbers(fields: Fields, key: str, kind: Callable[[str], Any] = int) -> list[Any]:
    return list(map(kind, fields.get(key, "").split()))


def _link(objective: str, options: Sequence[str]) -> Step:
    settings = dict(option.partition(":")[::2] for option in options)
    if _PLAIN.fullmatch(objective):
        return (lambda g, x: g("Mul", x, g("Abs", x))) if "sqrt" in settings else Graph.unchanged
    if objective in ("poisson", "gamma", "tweedie"):
        return Graph.exp
    if objective in ("binary", "multiclassova", "cross_entropy"):
        return lambda g, x: g.sigmoid(g("Mul", x, float(settings.get("sigmoid", 1))))
    if objective == "cross_entropy_lambda":
        return lambda g, x: g("Log", g("Add", g.exp(x), 1.0))
    if objective == "multiclass":
        return Graph.softmax
    raise JobError(
        f"The model has the objective {quoted(objective)}, and nothing tells how its scores become "
        "predictions. Train it with one of LightGBM's own objectives."
    )


def _splits(tree: Fields, categories: Mapping[int, Sequence[float]]) -> Iterator[Split]:
    if tree.get("is_linear") == "1":
        raise JobError(
            "The model was trained with linear_tree, but a tree in ONNX has a constant in each "
            "leaf. Train it without linear_tree."
        )
    edges, words = _numbers(tree, "cat_boundaries"), _numbers(tree, "cat_threshold")
    keys = ("split_feature", "decision_type", "left_child", "right_child")
    nodes = zip(_numbers(tree, "threshold", float), *(_numbers(tree, k) for k in keys), strict=True)
    for threshold, column, kind, left, right in nodes:
        if kind & _IS_CATEGORICAL:
            codes = members_of(words[edges[int(threshold)] : edges[int(threshold) + 1]])
            split = Split(column, codes, False, left, right, _truncated)
        else:
            if -_ZERO <= threshold < _ZERO:
                threshold = _ZERO if threshold >= 0 else math.nextafter(-_ZERO, -1)
            missing, defaults_left = kind >> 2, bool(kind & _DEFAULTS_LEFT)
            goes_left = threshold >= 0 if missing == _NONE_IS_MISSING else defaults_left
            view = _without_zeros if missing == _ZERO_IS_MISSING else Graph.unchanged
            split = Split(column, threshold, goes_left, left, right, view)
        if column in categories:
            split = split.over(categories[column], functools.partial(_passes, split))
        yield split


def _passes(split: Split, code: int) -> bool:
    if not isinstance(split.test, float):
        return code in split.test
    return split.missing_passes if split.view is _without_zeros and not code else code <= split.test


def _truncated(graph: Graph, x: str) -> str:
    return graph("Where", graph("Less", x, 0.0), graph("Ceil", x), graph("Floor", x))


def _without_zeros(graph: Graph, x: str) -> str:
    return as_missing(graph, graph("LessOrEqual", graph("Abs", x), _ZERO), x)


def _categories(
    lists: Sequence[Sequence[Any]], ranges: Sequence[str], parameters: str
) -> dict[int, list[float]]:
    """By column, the categories of those that had pandas's `category` dtype.

    LightGBM keeps them in order, but not which columns they are of. That follows from `ranges`,
    which has the codes of a categorical column, "[low:high]" of a number, or "none" if unused.
    """
    categories = list(map(numeric_categories, lists))
    listed = re.search(r"\n\[categorical_feature: ([\d,]+)\]", parameters)
    tops = dict.fromkeys(map(int, listed[1].split(",")) if listed else (), -1)
    tops |= {n: max(map(int, r.split(":"))) for n, r in enumerate(ranges) if r[0] not in "n["}

    def fits(values: Sequence[float], column: int) -> bool:
        if column in tops:
            return tops[column] < len(values)
        return ranges[column] == (f"[0:{len(values) - 1}]" if len(values) > 1 else "none")

    def is_doubtful(values: Sequence[float], column: int) -> bool:
        """Whether a number, such as an ordered category, has a better claim to these values."""
        is_short = 0 <= tops.get(column, -1) < len(values) - 1
        return is_short and f"[0:{len(values) - 1}]" in ranges and values != [*range(len(values))]

    def first_fitting(lists: Iterable[Sequence[float]], columns: Iterator[int]) -> list[int]:
        return [next((n for n in columns if fits(values, n)), -1) for values in lists]

    for columns in (sorted(tops), range(len(ranges))):
        earliest = first_fitting(categories, iter(columns))
        latest = first_fitting(categories[::-1], reversed(columns))[::-1]
        is_certain = earliest == latest and not any(map(is_doubtful, categories, earliest))
        if is_certain and -1 not in earliest:
            return dict(zip(earliest, categories, strict=True))
    raise JobError(
        "The model was trained on columns of pandas's category dtype, and LightGBM doesn't record "
        "which they are. Leave the columns of output.to_matrix as they are, and name the ids with "
        "categorical_feature=[...]."
    )
