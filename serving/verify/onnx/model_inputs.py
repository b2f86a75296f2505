"""Made-up inputs for a file's model: seeded ones, and values on and next to its trees' splits.

They are all values that the features can have. Between two float32 or two ints, a library may
round in its own way.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ....runtime.description import MATRIX
from ....schemas.manifest import FeatureSpec
from ...onnx.seams import Seams
from .rows import TEXTS

_MOST_ROWS, _MOST_SPLITS, _MOST_VALUES = 256, 5000, 1 << 22
_STEPS = 5
"""The length of a made-up list."""
_TREES, _MEMBER = "TreeEnsemble", 6


class Split(NamedTuple):
    column: int
    test: float | list[float]
    """It passes a value that is at most this threshold, or one of these."""
    missing_passes: bool
    parent: int | None
    is_passed: bool
    """Whether rows come here by passing the parent's test."""


def seeded_inputs(seams: Seams) -> dict[str, np.ndarray]:
    random, specs = np.random.default_rng(0), seams.manifest.features
    width = sum(specs[name].dense_width for name in seams.features)
    rows = min(max(_MOST_VALUES // width, 4), _MOST_ROWS)
    if seams.columns is None:
        return {seam: _feature(specs[name], rows, random) for name, seam in seams.names.items()}
    values = {name: _feature(specs[name], rows, random) for name in seams.features}
    columns = [values[name].reshape(rows, -1)[:, place] for name, place in seams.columns]
    return {MATRIX: np.stack(columns, 1, dtype=np.float64)}


def _feature(spec: FeatureSpec, rows: int, random: np.random.Generator) -> np.ndarray:
    shape = [rows, *(_STEPS if size is None else size for size in spec.shape)]
    if spec.dtype == "string":
        return random.choice(np.array([text.encode() for text in TEXTS], object), shape)
    if spec.dtype == "float32":
        is_hot = spec.cardinality is not None
        return (random.random(shape) < 0.3 if is_hot else random.normal(size=shape)).astype("f4")
    values = random.integers(spec.cardinality or 2, size=shape)
    values[0] = (spec.cardinality or 2) - 1
    if spec.padded or spec.is_variable_list:
        values *= np.arange(shape[-1]) < random.integers(1, shape[-1] + 1, [*shape[:-1], 1])
    return values


def has_float64_trees(model: onnx.ModelProto) -> bool:
    """No rounding excuses another answer of such trees."""
    return any(node.op_type == _TREES for node in model.graph.node)


def on_thresholds(model: onnx.ModelProto, seams: Seams, seeded: np.ndarray) -> np.ndarray:
    """For each split of the trees, or for a seeded choice: three rows that reach it."""
    splits, random = splits_of(model, width := seeded.shape[1]), np.random.default_rng(0)
    specs = [seams.manifest.features[column.feature] for column in seams.columns or ()]
    chosen = random.permutation(len(splits))[: min(_MOST_SPLITS, _MOST_VALUES // 3 // width + 1)]
    near: dict[int, list[float]] = {}

    def values_near(at: int) -> list[float]:
        if at not in near:
            near[at] = _values_near(splits[at].test, specs[splits[at].column], random)
        return near[at]

    rows = []
    for number, at in enumerate(chosen.tolist()):
        row, path = seeded[number % len(seeded)].copy(), [at]
        while (parent := splits[path[-1]].parent) is not None:
            path.append(parent)
        for parent, child in zip(path[:0:-1], path[-2::-1], strict=True):
            (column, test, *_), side = splits[parent], splits[child].is_passed
            values = (row[column], *values_near(parent))
            row[column] = next((x for x in values if _passes(x, test) == side), row[column])
        for value in values_near(at):
            row[splits[at].column] = value
            rows.append(row.copy())
    return np.array(rows).reshape(-1, width)


def _passes(value: float, test: float | list[float]) -> bool:
    return value in test if isinstance(test, list) else value <= test


def _values_near(test: Any, spec: FeatureSpec, random: np.random.Generator) -> list[float]:
    if isinstance(test, list):
        member = float(random.choice(test))
        others = [x for x in (member - 1, member + 1, max(test) + 1, 0) if x not in test]
        values = np.array([member, *others[:2]])
    else:
        largest = float(np.finfo(np.float32).max if spec.dtype == "float32" else 2**62)
        threshold = np.clip(np.nan_to_num(test), -largest / 2, largest / 2)
        if spec.dtype == "float32":
            on = np.float32(threshold)
            return [float(x) for x in (on, *np.nextafter(on, np.array([-np.inf, np.inf], "f4")))]
        step = max(1.0, float(np.spacing(np.float32(abs(threshold)))))
        values = np.floor(threshold) + np.array([0, -step, step])
    is_id = spec.cardinality and spec.dtype == "int64"
    return (values.clip(0, (spec.cardinality or 1) - 1) if is_id else values).tolist()


def splits_of(model: onnx.ModelProto, width: int) -> Sequence[Split]:
    """Behind a scaler, skl2onnx's trees may round otherwise, so they are left out.

    The input of our own may hold several views of the matrix, side by side.
    """
    unchanged, splits = {MATRIX}, list[Split]()
    for node in model.graph.node:
        if node.op_type in ("Identity", "Cast", "Pad") and node.input[0] in unchanged:
            unchanged.add(node.output[0])
        elif node.op_type == _TREES:
            splits += _linked(list(_newer_splits(_attributes(node))), width, len(splits))
        elif node.op_type.startswith(_TREES) and node.input[0] in unchanged:
            splits += _linked(list(_older_splits(_attributes(node))), width, len(splits))
    return splits


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {
        x.name.removesuffix("_as_tensor"): helper.get_attribute_value(x) for x in node.attribute
    }
    return {
        name: numpy_helper.to_array(value).tolist()
        if isinstance(value, onnx.TensorProto)
        else value
        for name, value in values.items()
    }


def _newer_splits(given: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    """Each as its id, its column, its test, its way for NaN, and the splits after each way."""
    members = iter(given.get("membership_values", ()))
    for at, (column, mode) in enumerate(
        zip(given["nodes_featureids"], given["nodes_modes"], strict=True)
    ):
        test = given["nodes_splits"][at]
        if mode == _MEMBER:
            test = []
            while not np.isnan(member := next(members)):
                test.append(member)
        children = (
            None if given[f"nodes_{side}leafs"][at] else given[f"nodes_{side}nodeids"][at]
            for side in ("true", "false")
        )
        yield at, column, test, bool(given["nodes_missing_value_tracks_true"][at]), *children


def _older_splits(given: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    """The same for a TreeEnsembleClassifier or a TreeEnsembleRegressor."""
    keys = ("treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids")
    nodes = zip(*(given[f"nodes_{key}"] for key in keys), strict=True)
    for tree, node, mode, column, threshold, passed, failed in nodes:
        if mode != b"LEAF":
            yield (tree, node), column, threshold, False, (tree, passed), (tree, failed)


def _linked(nodes: Sequence[tuple[Any, ...]], width: int, start: int) -> list[Split]:
    parents: dict[Any, tuple[int, bool]] = {}
    for at, (*_, passed, failed) in enumerate(nodes, start):
        parents |= {passed: (at, True), failed: (at, False)}
    return [
        Split(column % width, test, missing_passes, *parents.get(key, (None, False)))
        for key, column, test, missing_passes, *_ in nodes
    ]
