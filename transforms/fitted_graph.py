"""A fitted job's graph as the runtime calls it: loaded from an output, or evaluated eagerly.

Besides the features, it has functions that find bad labels, give train's rows their out-of-fold
values, and find gaps, unknown keys and the rows to downsample. Only writing records needs those, so
no export has them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, Protocol

import numpy as np

from ..schemas.graph import FOLDS, Step, ops_of
from ..schemas.history.windows import from_values, value_schema, window_values
from ..schemas.job import Job
from ..schemas.lazy import Tensor, tf
from ..schemas.manifest import GRAPH, EventSpec, FeatureSpec
from ..schemas.value_type import ValueType
from ..storage.disk import LocalPath
from ..storage.outputs import OutputFiles
from .evaluation import Evaluation, Features, function_outputs, traced
from .faults.gaps import can_be_bad, gaps, label_states, losing_steps, unfilled_steps
from .fitted import FittedSteps
from .history.functions import Columns, grouped_schema, window_function
from .images import pixels_module
from .ops.keyed.lookup import lookup_rows
from .ops.keyed.weights import matches
from .saved import (
    FROM_VALUES_FN,
    ModelInputs,
    SavedTransform,
    TracedTransform,
    load_model_inputs,
    readable_failures,
)

Raw = Mapping[str, Tensor]
Gaps = dict[str, dict[str, Tensor]]
"""As `gaps.gaps` gives them."""


def writing_module(
    features: Mapping[str, Step],
    labels: Collection[str],
    lookups: Mapping[str, Step],
    events: Mapping[str, EventSpec],
    schema: Mapping[str, ValueType],
    fitted: FittedSteps,
    function: SavedTransform | None,
) -> Any:
    """Call it after the features are traced, so that it keeps only the tables that it adds.

    `labels` has the weight too. What only a run calls takes window values in place of events.
    """
    schema = {**schema, **value_schema(events.values())}
    in_run, lookups = from_values(features), from_values(lookups)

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
        if name in features and can_be_bad(features[name])
    }
    module.tallies = {
        "lookups": {
            name: trace([step], functools.partial(_key_counts, step))
            for name, step in lookups.items()
        },
    }
    for step in (step for step in in_run.values() if step.op and step.op.picks_rows):
        condition = step.inputs[-2]
        module.downsampled = trace([condition], functools.partial(_matching, condition))
    if unfilled := _with_gaps(in_run, labels):
        module.gaps = trace(unfilled.values(), functools.partial(gaps, unfilled))
    if folded := [step for step in features.values() if FOLDS in step.sources]:
        module.in_folds = trace(folded, functools.partial(in_folds, features), True)
    if events:
        module.in_run, values = tf.Module(), window_values(features.values())
        module.in_run.windows = {
            name: traced(window_function(table, values, features, fitted), grouped_schema(table))
            for name, table in events.items()
        }
        if folded := [step for step in in_run.values() if FOLDS in step.sources]:
            module.in_run.in_folds = trace(folded, functools.partial(in_folds, in_run), True)
    module.tables = [made for made in fitted.resources() if id(made) not in served]
    return module


def in_folds(features: Mapping[str, Step], evaluation: Evaluation) -> dict[str, Tensor]:
    """The features that depend on a row's fold."""
    folded = {name: step for name, step in features.items() if FOLDS in step.sources}
    return {name: evaluation.values(step).finished() for name, step in folded.items()}


def _with_gaps(features: Mapping[str, Step], labels: Collection[str]) -> dict[str, Step]:
    """A label's gap rejects its row instead."""
    inputs = {name: last for name, last in features.items() if name not in labels}
    return {
        name: last
        for name, last in inputs.items()
        if any(unfilled_steps(name, last)) or losing_steps(name, last)
    }


def _matching(condition: Step, evaluation: Evaluation) -> Tensor:
    return matches(evaluation.values(condition))


def _key_counts(lookup: Step, evaluation: Evaluation) -> dict[str, Tensor]:
    keys = evaluation.values(lookup.inputs[0])
    rows = keys.unless_missing(lookup_rows(keys, evaluation.fitted[lookup.fit_key]), -1)
    return {"total": tf.math.count_nonzero(rows >= 0), "unknown": tf.math.count_nonzero(rows == 0)}


class FittedGraph(Protocol):
    schema: Mapping[str, ValueType]
    features: Mapping[str, FeatureSpec]
    has_function: bool
    model_inputs: ModelInputs
    label_checks: dict[str, Callable[[Raw], Tensor]]
    """For each label or weight that can be bad, a function from its columns to each row's state."""
    fold_columns: set[str]
    """Those that `in_folds` reads."""
    gap_columns: set[str]
    """Those that `gaps` reads."""

    def __call__(self, raw: Raw) -> dict[str, Tensor]:
        """What the records hold, for the features that these columns suffice for."""

    def in_folds(self, raw: Raw, hashes: np.ndarray) -> dict[str, Tensor]:
        """The features that depend on a row's fold. With the hash -1, a row is in none."""

    def gaps(self, raw: Raw) -> Gaps: ...


class SavedGraph(FittedGraph):
    def __init__(
        self,
        folder: str,
        schema: Mapping[str, ValueType],
        features: Mapping[str, FeatureSpec],
        has_function: bool,
        label_steps: Mapping[str, Step],
        takes_window_values: bool = False,
    ) -> None:
        """`label_steps` are for a graph of format 1, which can't check its labels itself."""
        self.schema = schema
        self.features = features
        self.has_function = has_function
        self.model_inputs = ModelInputs(features)
        self._saved = SavedTransform(folder)
        self._transform: TracedTransform = self._saved
        writing = getattr(self._saved.module, "writing", None)
        self._in_folds = getattr(writing, "in_folds", None)
        self.windows: dict[str, Callable[[Raw], Columns]] = {}
        """For each table of events, from its `grouped_schema` to its window values and marks."""
        if takes_window_values and (in_run := getattr(writing, "in_run", None)):
            self._transform = TracedTransform(getattr(self._saved.module, FROM_VALUES_FN))
            self._in_folds = getattr(in_run, "in_folds", None)
            self.windows = {n: functools.partial(_called, f) for n, f in in_run.windows.items()}
        self._downsampled = getattr(writing, "downsampled", None)
        self.downsampled_columns = _inputs(self._downsampled) if self._downsampled else set()
        self._gaps = getattr(writing, "gaps", None)
        self._key_counts = getattr(writing, "tallies", {}).get("lookups", {})
        self.fold_columns = _inputs(self._in_folds) - {FOLDS} if self._in_folds else set()
        self.gap_columns = _inputs(self._gaps) if self._gaps else set()
        self.lookup_columns: set[str] = set().union(*map(_inputs, self._key_counts.values()))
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

    def gaps(self, raw: Raw) -> Gaps:
        return _called(self._gaps, raw)

    def downsampled(self, raw: Raw) -> np.ndarray:
        """Marks the rows that meet the condition of `downsample`."""
        return _called(self._downsampled, raw).numpy()

    def key_counts(self, raw: Raw) -> dict[tuple[str, str], int]:
        """Of all keys and of the unknown ones, for each lookup that these columns suffice for."""
        return {
            (name, what): int(count)
            for name, function in self._key_counts.items()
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
    return eager_label_checks(labels, lambda raw, _: Evaluation(raw, fitted))


def eager_label_checks(
    labels: Mapping[str, Step], evaluation: Callable[[Raw, bool], Evaluation]
) -> dict[str, Callable[[Raw], Tensor]]:
    @readable_failures()
    def check(label: Step, raw: Raw) -> Tensor:
        return label_states(label, evaluation(raw, label.needs_function))

    return {n: functools.partial(check, last) for n, last in labels.items() if can_be_bad(last)}


class EagerGraph(FittedGraph):
    """The ops of the graph, run one by one, as saving a graph takes seconds.

    It takes window values, and columns that a reader has cleaned. Its `features` are known once a
    call has passed.
    """

    def __init__(
        self,
        job: Job,
        fitted: FittedSteps,
        function: SavedTransform | None,
        function_features: Mapping[str, FeatureSpec],
    ) -> None:
        self.schema = job.schema | value_schema(table.spec for table in job.events.values())
        self.features = {}
        self.has_function = function is not None
        self.fold_columns = set(self.schema)
        self._steps = from_values(job.features)
        self._ops = Features(self._steps, fitted, job.keys.values(), job.label_steps)
        self._function = function
        self._function_features = function_features
        self._unfilled = _with_gaps(self._steps, job.label_steps)
        self.gap_columns = set(self.schema) if self._unfilled else set()
        self.label_checks = eager_label_checks(job.label_steps, self._evaluation)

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

    def gaps(self, raw: Raw) -> Gaps:
        return gaps(self._unfilled, self._evaluation(raw, self.has_function))

    def _evaluation(self, raw: Raw, with_function: bool) -> Evaluation:
        outputs = self._function(raw) if self._function and with_function else {}
        return Evaluation({**raw, **function_outputs(outputs)}, self._ops.fitted)
