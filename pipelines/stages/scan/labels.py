"""Finds missing labels and weights before anything is fitted, so that their rows fit nothing."""

from collections.abc import Iterator, Mapping

from ....runtime.checks.labels import LabelCheck
from ....schemas.graph import Step, ops_of, walk
from ....schemas.value_type import ValueType
from ....transforms.evaluation import Evaluation
from ....transforms.faults.gaps import can_be_missing
from ....transforms.fitted import FittedSteps
from ....transforms.fitted_graph import eager_label_checks


def unfitted_checks(
    labels: Mapping[str, Step], schema: Mapping[str, ValueType], known: FittedSteps
) -> Iterator[LabelCheck]:
    """Of each chain up to its first fitted op. The saved graph checks the rest."""
    for name, last in labels.items():
        step = next(filter(_needs_no_scan, last.own_path()), None)
        if step and can_be_missing(step):
            states = eager_label_checks({name: step}, lambda raw, _: Evaluation(raw, known))
            ops = [op for _, op in ops_of(step)]
            yield LabelCheck(name, step.columns, ops, schema, states[name])


def _needs_no_scan(last: Step) -> bool:
    return not last.needs_function and not any(step.is_fitted for step in walk([last]))
