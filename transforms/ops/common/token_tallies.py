"""Counts, for each row, the values that each vocabulary gets and those that it has not seen.

The counts are side branches of the saved graph. No feature needs them, so a run never computes
them, and only an export copies them.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

from ....schemas.graph import Step
from ....schemas.lazy import Tensor, tf
from ....schemas.manifest import FeatureSpec
from ...fitted import Fitted
from ...raw import flat_values
from ...values import Values, list_sums
from ..vocabulary import FunctionVocabulary, Vocabulary

_INDEX = "vocabulary_tallies"
"""A constant that names the counts' tensors: by feature, by vocabulary, and then by step."""
Tally = tuple[Tensor, Tensor]


def tally(step: Step, values_of: Callable[[Step], Values], fitted: Fitted) -> Tally:
    """Of a step that `is_tallied`."""
    ids, given = values_of(step), values_of(step.inputs[0])
    is_there = given.unless_missing(tf.ones_like(ids.flat, tf.bool), False)
    ends = [ids.first_id + own["size"] for own in fitted.members]
    is_unseen = ids.flat >= fitted.by_column(ends, tf.int64)
    return _in_lists(is_there, ids.splits), _in_lists(is_there & is_unseen, ids.splits)


def is_tallied(step: Step) -> bool:
    return isinstance(step.op, Vocabulary) and not step.op.rejects_rows()


def add_tallies(tallies: Mapping[str, Mapping[Step, Tally]]) -> None:
    """To the graph that is being traced. A vocabulary has the name of the feature that has it."""
    index: dict[str, dict[str, dict[str, list[str]]]] = {}
    for name, of_steps in tallies.items():
        for step, counts in of_steps.items():
            own = index.setdefault(name, {}).setdefault(step.unstored or step.feature, {})
            own[step.key] = [tensor.name for tensor in counts]
    if index:
        tf.constant(json.dumps(index), name=_INDEX)


def saved_tallies(graph: Any, features: list[str]) -> dict[str, list[Tally]]:
    """Those of the vocabularies that these features need. A graph before format 3 has none."""
    constants = (op for op in graph.get_operations() if op.name == _INDEX)
    index = json.loads(next((op.get_attr("value").string_val[0] for op in constants), "{}"))
    steps: dict[str, dict[str, list[str]]] = {}
    for name, own in (item for feature in features for item in index.get(feature, {}).items()):
        steps.setdefault(name, {}).update(own)
    tensor = graph.get_tensor_by_name
    return {name: [(tensor(a), tensor(b)) for a, b in own.values()] for name, own in steps.items()}


def has_function_vocabulary(spec: FeatureSpec) -> bool:
    """Whether a preprocessing_fn gives the ids of one, and they tell an unseen token."""
    op = spec.last(FunctionVocabulary.name)
    return op is not None and spec.dtype == "int64" and not op.fitted.get("hides_oov")


def function_tally(feature: Any, spec: FeatureSpec) -> Tally:
    ids, fitted = flat_values(feature), spec.ops[0].fitted
    is_unseen = (ids < 0) | (ids >= fitted["size"]) | (ids == fitted.get("oov_id", -1))
    return row_counts(feature, tf.ones_like(is_unseen)), row_counts(feature, is_unseen)


def row_counts(feature: Any, marks: Tensor) -> Tensor:
    """`marks` has a bool for each of the feature's flat values."""
    counts = tf.cast(marks, tf.int64)
    if inner := list(range(1, marks.shape.rank)):
        counts = tf.reduce_sum(counts, inner)
    if isinstance(feature, tf.SparseTensor):
        return tf.math.unsorted_segment_sum(counts, feature.indices[:, 0], feature.dense_shape[0])
    return _in_lists(counts, getattr(feature, "nested_row_splits", ()))


def _in_lists(items: Tensor, splits: tuple[Tensor, ...]) -> Tensor:
    for own in reversed(splits):
        items = list_sums(items, own)
    return tf.cast(items, tf.int64)
