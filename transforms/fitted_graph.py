"""A fitted job's graph as the runtime calls it: loaded from an output, or evaluated eagerly.

Besides the features, it has functions that find bad labels, give train's rows their out-of-fold
values, and count what is worth a warning. Only writing records needs those, so no export has them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, Protocol

import numpy as np

from ..schemas.graph import FOLDS, Step, ops_of
from ..schemas.job import Job
from ..schemas.lazy import Tensor, tf
from ..schemas.manifest import GRAPH, FeatureSpec
from ..schemas.value_type import ValueType
from ..storage.disk import LocalPath
from ..storage.outputs import OutputFiles
from .evaluation import Evaluation, Features, function_outputs, traced
from .fitted import FittedSteps
from .images import pixels_module
from .ops.common.key_table import key_rows
from .saved import ModelInputs, SavedTransform, load_model_inputs, readable_failures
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


class FittedGraph(Protocol):
    schema: Mapping[str, ValueType]
    features: Mapping[str, FeatureSpec]
    has_function: bool
    model_inputs: ModelInputs
    label_checks: dict[str, Callable[[Raw], Tensor]]
    """For each label that can be bad, a function from its columns to each row's state."""
    fold_columns: set[str]
    """Those that `in_folds` reads."""

    def __call__(self, raw: Raw) -> dict[str, Tensor]:
        """What the records hold, for the features that these columns suffice for."""

    def in_folds(self, raw: Raw, hashes: np.ndarray) -> dict[str, Tensor]:
        """The features that depend on a row's fold. With the hash -1, a row is in none."""


class SavedGraph(FittedGraph):
    def __init__(
        self,
        folder: str,
        schema: Mapping[str, ValueType],
        features: Mapping[str, FeatureSpec],
        has_function: bool,
        label_steps: Mapping[str, Step],
    ) -> None:
        """`label_steps` are for a graph of format 1, which can't check its labels itself."""
        self.schema = schema
        self.features = features
        self.has_function = has_function
        self.model_inputs = ModelInputs(features)
        self._transform = SavedTransform(folder)
        writing = getattr(self._transform.module, "writing", None)
        self._in_folds = getattr(writing, "in_folds", None)
        self._tallies = getattr(writing, "tallies", {})
        self.fold_columns = _inputs(self._in_folds) - {FOLDS} if self._in_folds else set()
        self.tally_columns: set[str] = set().union(*map(_inputs, tf.nest.flatten(self._tallies)))
        self.label_checks = {
            name: functools.partial(_called, check)
            for name, check in getattr(writing, "labels", {}).items()
        }
        self.label_checks |= _format_1_label_checks(label_steps, features, folder)

    @classmethod
    def of(cls, files: OutputFiles, label_steps: Mapping[str, Step]) -> SavedGraph:
        manifest = files.manifest
        with files.unchanged():
            folder = files.on_disk(GRAPH)
            graph = cls(
                folder, manifest.schema, manifest.features, manifest.has_function, label_steps
            )
            graph.model_inputs = load_model_inputs(files)
        return graph

    def __call__(self, raw: Raw) -> dict[str, Tensor]:
        return self._transform(raw)

    def in_folds(self, raw: Raw, hashes: np.ndarray) -> dict[str, Tensor]:
        return _called(self._in_folds, {**raw, FOLDS: tf.constant(hashes)})

    def tallies(self, raw: Raw) -> Tallies:
        """For each lookup and expr that these columns suffice for."""
        return {
            (section, name, what): int(count)
            for section, functions in self._tallies.items()
            for name, function in functions.items()
            if _inputs(function) <= raw.keys()
            for what, count in _called(function, raw).items()
        }


def _inputs(function: Any) -> set[str]:
    return set(function.structured_input_signature[0][0])


@readable_failures()
def _called(function: Any, raw: Raw) -> Any:
    return function({name: raw[name] for name in _inputs(function)})


def _format_1_label_checks(
    labels: Mapping[str, Step], features: Mapping[str, FeatureSpec], folder: str
) -> dict[str, Callable[[Raw], Tensor]]:
    """Its manifest has a label's ops in the same order, under other keys."""
    values = {
        step.fit_key: saved.fitted
        for name, last in labels.items()
        for (step, _), saved in zip(ops_of(last)[::-1], features[name].ops[::-1], strict=False)
    }
    fitted = FittedSteps(values, LocalPath(folder) / "assets")
    return _label_checks(labels, lambda raw, _: Evaluation(raw, fitted))


def _label_checks(
    labels: Mapping[str, Step], evaluation: Callable[[Raw, bool], Evaluation]
) -> dict[str, Callable[[Raw], Tensor]]:
    @readable_failures()
    def check(label: Step, raw: Raw) -> Tensor:
        return label_states(label, evaluation(raw, label.needs_function))

    return {n: functools.partial(check, last) for n, last in labels.items() if checked_steps(last)}


class EagerGraph(FittedGraph):
    """The ops of the graph, run one by one, as saving a graph takes seconds.

    It takes columns that a reader has cleaned. Its `features` are known once a call has passed.
    """

    def __init__(
        self,
        job: Job,
        fitted: FittedSteps,
        function: SavedTransform | None,
        function_features: Mapping[str, FeatureSpec],
    ) -> None:
        self.schema = job.schema
        self.features = {}
        self.has_function = function is not None
        self.fold_columns = set(job.schema)
        self._steps = job.features
        self._ops = Features(job.features, fitted)
        self._function = function
        self._function_features = function_features
        labels = {name: job.features[name] for name in job.labels if name in job.features}
        self.label_checks = _label_checks(labels, self._evaluation)

    @readable_failures()
    def __call__(self, raw: Raw) -> dict[str, Tensor]:
        outputs = self._function(raw) if self._function else {}
        outputs = self._ops({**raw, **function_outputs(outputs)}) | outputs
        if not self.features:
            self.features = {**self._ops.specs, **self._function_features}
            self.model_inputs = ModelInputs(self.features, pixels_module(self._ops.images))
        return outputs

    def in_folds(self, raw: Raw, hashes: np.ndarray) -> dict[str, Tensor]:
        evaluation = self._evaluation({**raw, FOLDS: tf.constant(hashes)}, self.has_function)
        return in_folds(self._steps, evaluation)

    def _evaluation(self, raw: Raw, with_function: bool) -> Evaluation:
        outputs = self._function(raw) if self._function and with_function else {}
        return Evaluation({**raw, **function_outputs(outputs)}, self._ops.fitted)
