"""The graph's functions that only writing records needs. An export leaves them out.

They find bad labels, give train's rows their out-of-fold values, and count what is worth a
warning.
"""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ..schemas.graph import FOLDS, Step, ops_of
from ..schemas.lazy import Tensor, tf
from ..schemas.value_type import ValueType
from .evaluation import Evaluation, function_outputs, traced
from .fitted import FittedSteps
from .ops.common.key_table import key_rows
from .saved import SavedTransform
from .values import list_sums

GOOD, UNSEEN, MISSING = range(3)
"""What a row's label is."""

Raw = Mapping[str, Tensor]


def writing_module(
    features: Mapping[str, Step],
    labels: Collection[str],
    lookups: Mapping[str, Step],
    schema: Mapping[str, ValueType],
    fitted: FittedSteps,
    function: SavedTransform | None,
) -> Any:
    """Call it after the features are traced, so that it keeps only the tables that it adds."""

    def trace(steps: Collection[Step], of: Callable[[Evaluation], Any], folds: bool = False) -> Any:
        kinds = {name: schema[name] for step in steps for name in step.columns}

        def evaluated(raw: Raw) -> Any:
            if function and any(step.needs_function for step in steps):
                raw = {**raw, **function_outputs(function.inlined(raw))}
            return of(Evaluation(raw, fitted))

        return traced(evaluated, kinds | ({FOLDS: ValueType("int")} if folds else {}))

    served, module = set(map(id, fitted.resources())), tf.Module()
    module.labels = {
        name: trace([features[name]], functools.partial(label_states, features[name]))
        for name in labels
        if name in features and checked_steps(features[name])
    }
    module.tallies = {
        "lookups": {
            name: trace([step], functools.partial(_key_counts, step, fitted))
            for name, step in lookups.items()
        },
        "expressions": {
            name: trace([step], functools.partial(_gap_counts, step))
            for name, step in features.items()
            if name not in labels and _with_gaps(step)
        },
    }
    if folded := [step for step in features.values() if FOLDS in step.sources]:
        module.in_folds = trace(folded, functools.partial(in_folds, features), True)
    module.tables = [made for made in fitted.resources() if id(made) not in served]
    return module


def in_folds(features: Mapping[str, Step], evaluation: Evaluation) -> dict[str, Tensor]:
    """The features that depend on a row's fold."""
    folded = {name: step for name, step in features.items() if FOLDS in step.sources}
    return {name: evaluation.values(step).finished() for name, step in folded.items()}


def checked_steps(label: Step) -> list[tuple[Step, int]]:
    """Each step that can show a bad label, and what it would show."""
    checked = [(step, UNSEEN) for step, op in ops_of(label) if op.rejects_rows()]
    return checked + [(step, MISSING) for step in _with_gaps(label)]


def _with_gaps(last: Step) -> list[Step]:
    """Its steps, if they start at an expr and none of them fills in where that has no value."""
    *later, first = path = last.own_path()
    is_kept_missing = all(step.op and step.op.missing_becomes == "missing" for step in later)
    return path if first.op and first.op.rejects_missing_labels() and is_kept_missing else []


def label_states(label: Step, evaluation: Evaluation) -> Tensor:
    """Each row's state, or just GOOD if the label can't be bad."""
    states = GOOD
    for step, state in checked_steps(label):
        x = evaluation.values(step)
        if (is_bad := x.flat < 0 if state == UNSEEN else x.missing) is not None:
            for splits in reversed(x.splits):
                is_bad = list_sums(is_bad, splits) > 0
            states = tf.where(is_bad, state, states)
    return states


def _key_counts(lookup: Step, fitted: FittedSteps, evaluation: Evaluation) -> dict[str, Tensor]:
    keys = evaluation.values(lookup.inputs[0])
    rows = keys.unless_missing(key_rows(keys, fitted[lookup.fit_key]), -1)
    return {"total": tf.math.count_nonzero(rows >= 0), "unknown": tf.math.count_nonzero(rows == 0)}


def _gap_counts(feature: Step, evaluation: Evaluation) -> dict[str, Tensor]:
    missing = evaluation.values(feature).missing
    return {"missing": tf.math.count_nonzero(False if missing is None else missing)}
