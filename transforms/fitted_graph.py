"""A fitted job's graph as the runtime calls it: loaded from an output, or evaluated eagerly."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from ..schemas.graph import FOLDS, Step, ops_of
from ..schemas.job import Job
from ..schemas.lazy import Tensor, tf
from ..schemas.manifest import GRAPH, FeatureSpec
from ..schemas.value_type import ValueType
from ..storage.disk import LocalPath
from ..storage.outputs import OutputFiles
from .evaluation import Evaluation, Features, function_outputs
from .fitted import FittedSteps
from .images import pixels_module
from .saved import ModelInputs, SavedTransform, load_model_inputs, readable_failures
from .writing import Raw, checked_steps, in_folds, label_states

Tallies = dict[tuple[str, str, str], int]
"""By the section of statistics.json, the name in it, and what was counted."""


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
        has_function = bool(manifest.job.get("preprocessing_fn"))
        with files.unchanged():
            folder = files.on_disk(GRAPH)
            graph = cls(folder, manifest.schema, manifest.features, has_function, label_steps)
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
