"""The graph's functions that only writing records needs. An export leaves them out.

They find bad labels, give train's rows their out-of-fold values, and count what is worth a
warning.
"""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from ..schemas.graph import FOLDS, Step, ops_of
from ..schemas.lazy import Tensor, tf
from ..schemas.manifest import FeatureSpec
from ..schemas.value_type import ValueType
from ..storage.location import Location
from .evaluation import Evaluation, function_outputs, traced
from .failures import readable_failures
from .fitted import FittedSteps
from .ops.common.key_table import key_rows
from .saved import SavedTransform
from .values import list_sums

GOOD, UNSEEN, MISSING = range(3)
"""What a row's label is."""

Raw = Mapping[str, Tensor]
Tallies = dict[tuple[str, str, str], int]
"""By the section of statistics.json, the name in it, and what was counted."""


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
        if name in features and _checked_steps(features[name])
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
    if folded := {name: step for name, step in features.items() if FOLDS in step.sources}:
        module.in_folds = trace(
            folded.values(), lambda e: {n: e.values(s).finished() for n, s in folded.items()}, True
        )
    module.tables = [made for made in fitted.resources() if id(made) not in served]
    return module


def _checked_steps(label: Step) -> list[tuple[Step, int]]:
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
    for step, state in _checked_steps(label):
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


class TrainingOnlyFunctions:
    """Those functions of a loaded graph."""

    def __init__(self, graph: SavedTransform) -> None:
        self._module: Any = getattr(graph.module, "writing", None)

    @property
    def columns(self) -> set[str]:
        """Those that `in_folds` and `tallies` read."""
        functions = tf.nest.flatten(getattr(self._module, "tallies", {}))
        functions += [self._module.in_folds] if hasattr(self._module, "in_folds") else []
        return set().union(*map(_inputs, functions))

    def label_checks(self, labels: Iterable[str]) -> dict[str, Callable[[Raw], Tensor]]:
        """For each of these labels that can be bad, a function to each row's state."""
        saved = getattr(self._module, "labels", {})
        return {name: functools.partial(_called, saved[name]) for name in labels if name in saved}

    def in_folds(self, raw: Raw, hashes: np.ndarray) -> dict[str, Tensor]:
        """The features that depend on a row's fold. With the hash -1, a row is in none."""
        return _called(self._module.in_folds, {**raw, FOLDS: tf.constant(hashes)})

    def tallies(self, raw: Raw) -> Tallies:
        """For each lookup and expr that these columns suffice for."""
        return {
            (section, name, what): int(count)
            for section, functions in getattr(self._module, "tallies", {}).items()
            for name, function in functions.items()
            if _inputs(function) <= raw.keys()
            for what, count in _called(function, raw).items()
        }


def _inputs(function: Any) -> set[str]:
    return set(function.structured_input_signature[0][0])


@readable_failures()
def _called(function: Any, raw: Raw) -> Any:
    return function({name: raw[name] for name in _inputs(function)})


def format_1_label_checks(
    labels: Mapping[str, Step], features: Mapping[str, FeatureSpec], assets: Location
) -> dict[str, Callable[[Raw], Tensor]]:
    """Its graph has none. Its manifest has a label's ops in the same order, under other keys."""
    values = {
        step.fit_key: saved.fitted
        for name, last in labels.items()
        for (step, _), saved in zip(ops_of(last)[::-1], features[name].ops[::-1], strict=False)
    }
    fitted = FittedSteps(values, assets)

    def check(label: Step, raw: Raw) -> Tensor:
        return label_states(label, Evaluation(raw, fitted))

    return {n: functools.partial(check, last) for n, last in labels.items() if _checked_steps(last)}
