"""Finds the rows whose label train never had. The features alone would hide them."""

from collections.abc import Callable, Mapping

from ..schemas.graph import Step, ops_of
from ..schemas.manifest import FeatureSpec
from ..schemas.value_type import ValueType
from ..storage.disk import LocalPath
from .evaluation import Evaluation, save_traced, traced
from .fitted import FittedSteps
from .lazy import Tensor, tf
from .saved import SavedTransform

_SAVED = "assets.extra/label_check"
"""In the graph's folder. It is there only where the steps need a plug-in."""

LabelCheck = Callable[[Mapping[str, Tensor]], dict[str, Tensor]]
"""From raw columns to, for each label that can be unseen, whether each row's is."""


def label_check(
    labels: Mapping[str, Step], features: Mapping[str, FeatureSpec], graph: LocalPath
) -> LabelCheck | None:
    if (graph / _SAVED).files():
        return SavedTransform((graph / _SAVED).path)
    # A manifest has a feature's ops in the same order, though maybe under other keys.
    fitted = {
        step.key: saved.fitted
        for name, last in labels.items()
        for (step, _), saved in zip(ops_of(last)[::-1], features[name].ops[::-1], strict=False)
    }
    return _from_steps(labels, FittedSteps(fitted, graph / "assets"))


def save_label_check(
    labels: Mapping[str, Step],
    schema: Mapping[str, ValueType],
    fitted: FittedSteps,
    graph: LocalPath,
) -> None:
    if check := _from_steps(labels, fitted):
        save_traced(traced(check, schema), fitted, (graph / _SAVED).path)


def _from_steps(labels: Mapping[str, Step], fitted: FittedSteps) -> LabelCheck | None:
    steps = {
        n: step for n, last in labels.items() for step, op in ops_of(last) if op.rejects_rows()
    }

    def check(raw: Mapping[str, Tensor]) -> dict[str, Tensor]:
        evaluation, unseen = Evaluation(raw, fitted), {}
        for name, step in steps.items():
            ids = evaluation.values(step)
            unseen[name] = ids.ragged(ids.flat < 0)
            for _ in ids.splits:
                unseen[name] = tf.reduce_any(unseen[name], -1)
        return unseen

    return check if steps else None
