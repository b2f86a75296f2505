"""Saves the graphs with their fitted values: a preprocessing_fn's, and then the job's."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from ...schemas.checks import Check
from ...schemas.graph import Step
from ...schemas.history.windows import from_values, value_schema
from ...schemas.lazy import Tensor, tf
from ...schemas.manifest import (
    ASSETS,
    GRAPH,
    PIXELS_GRAPH,
    RAW_METADATA,
    TRANSFORMED_METADATA,
    ColumnSpec,
    EventSpec,
    FeatureSpec,
)
from ...schemas.manifest.columns import with_event_columns
from ...schemas.settings import TRAIN
from ...storage.disk import LocalPath
from ...storage.location import Location
from ...transforms.analyzers.survey import Survey
from ...transforms.analyzers.tracing import Analyzed, FunctionTracer, describe_outputs
from ...transforms.evaluation import (
    Features,
    function_outputs,
    refuse_if_too_wide,
    save_traced,
    traced,
)
from ...transforms.faults.checks import guarded
from ...transforms.fitted_graph import SavedGraph, writing_module
from ...transforms.images import pixels_module
from ...transforms.metadata import add_vocabulary_names, describe_sequences, raw_specs, write_schema
from ...transforms.ops.keyed.target_encode import check_encodings
from ...transforms.precision import check_precision, widened
from ...transforms.raw import cleaned, flat_values, narrowed, with_flat_values
from ...transforms.saved import FLOAT64_FN, FROM_VALUES_FN, SavedTransform, TracedTransform
from ...transforms.user_code.function import UserFunction
from .history.deal import Dealt
from .merge import Fit
from .plan import Ranges
from .stage import Artifact, Stage
from .summaries import Summaries


@dataclass(frozen=True)
class Function:
    """A preprocessing_fn, and what the launcher's trace found in it."""

    code: UserFunction
    survey: Survey

    def tracer(self, ranges: Ranges, fit: Fit | None, scratch: str) -> FunctionTracer:
        return FunctionTracer(
            self.code, self.survey, ranges.columns, fit.results(scratch) if fit else {}
        )


@dataclass(frozen=True)
class FunctionGraph:
    """A preprocessing_fn as tf.Transform saved it."""

    folder: Location
    features: dict[str, FeatureSpec]
    digest: str

    @classmethod
    def of(
        cls, folder: Location, local: str, graph: TracedTransform, survey: Survey, found: Analyzed
    ) -> Self:
        """`local` has the same files."""
        return cls(folder, describe_outputs(LocalPath(local), graph, survey, found), graph.digest())

    def loaded(self, scratch: str) -> SavedTransform:
        return SavedTransform((self.folder / GRAPH).on_disk(scratch))


@dataclass
class SaveFunction(Stage[FunctionGraph]):
    ranges: Artifact[Ranges]
    fit: Artifact[Fit]
    function: Artifact[Function]
    title = "Saving the function"

    def make(self, scratch: str) -> FunctionGraph:
        function, fit, built = self.function.load(), self.fit.load(), LocalPath(scratch) / "built"
        graph = function.tracer(self.ranges.load(), fit, scratch).save(scratch, built.path)
        built.copy_tree_to(folder := self.folder / "fitted")
        return FunctionGraph.of(folder, built.path, graph, function.survey, fit.analyzed)


@dataclass(frozen=True)
class Roles:
    """The features that are no model's input."""

    labels: tuple[str, ...]
    weight: str | None
    keys: dict[str, str]


@dataclass(frozen=True)
class Graph:
    """What the graph in the output takes and gives."""

    columns: dict[str, ColumnSpec]
    """New data may have only some of them."""
    features: dict[str, FeatureSpec]
    roles: Roles
    code_digest: str | None = None
    """A hash of the graph, if it has users' code, which no op's fitted values describe."""
    label_steps: dict[str, Step] = field(default_factory=dict)
    """For a graph of format 1, which can't check labels itself."""
    has_function: bool = False
    events: dict[str, EventSpec] = field(default_factory=dict)
    request_checks: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def loaded(self, output: Location, scratch: str) -> SavedGraph:
        """As a run calls it."""
        folder = (output / GRAPH).on_disk(scratch)
        schema = {name: column.kind for name, column in self.columns.items()}
        schema |= value_schema(self.events.values())
        return SavedGraph(folder, schema, self.features, self.has_function, self.label_steps, True)


@dataclass
class SaveGraph(Stage[Graph]):
    ranges: Artifact[Ranges]
    summaries: Artifact[Summaries]
    fit: Artifact[Fit]
    features: dict[str, Step]
    roles: Roles
    lookups: dict[str, Step]
    function: Artifact[FunctionGraph] | None
    record: str
    width_limit: int
    dealt: Artifact[Dealt] | None = None
    rejecting: Sequence[Check] = ()
    title = "Saving the graph"

    def make(self, scratch: str) -> Graph:
        built, events = LocalPath(scratch) / "graph", self.dealt.load().specs if self.dealt else {}
        columns = self.summaries.load().ledger.load().units.kept_in(self.ranges.load().columns)
        columns = with_event_columns(columns, events.values())
        schema, fit = {name: column.kind for name, column in columns.items()}, self.fit.load()
        check_encodings(self.features, fit.values)
        check_precision(self.features, self.roles.keys.values(), schema, fit.profiles[TRAIN])
        function, specs = self.function.load() if self.function else None, {}
        if function:
            function.folder.copy_tree_to(built)
        checks = self._request_checks(function)
        if self.features or checks:
            specs = self._save_features(columns, events, fit, function, checks, built, scratch)
        specs |= function.features if function else {}
        dense = {name: spec for name, spec in specs.items() if spec.layout == "dense"}
        widths = {name: math.prod(n or 0 for n in spec.shape) for name, spec in dense.items()}
        refuse_if_too_wide(widths, self.width_limit)
        write_schema(raw_specs(schema), built / RAW_METADATA)
        add_vocabulary_names(specs, built / TRANSFORMED_METADATA)
        describe_sequences(specs, self.record, built / TRANSFORMED_METADATA)
        built.copy_tree_to(self.work.output)
        digest = function.digest if function else None
        if any(spec.has_plugin for spec in specs.values()):
            digest = SavedTransform((built / GRAPH).path).digest()
        return Graph(
            columns=columns,
            features=specs,
            roles=self.roles,
            code_digest=digest,
            has_function=function is not None,
            events=events,
            request_checks={str(check): check.columns for check in checks},
        )

    def _request_checks(self, function: FunctionGraph | None) -> list[Check]:
        """No request has a column that only a label or the weight needs."""
        made: dict[str, Step | FeatureSpec] = {
            **self.features,
            **(function.features if function else {}),
        }
        of_training = {*self.roles.labels, self.roles.weight or ""}
        inputs = made.keys() - of_training - {*self.roles.keys.values()}
        lacked = {column for name in of_training & made.keys() for column in made[name].columns}
        lacked -= {column for name in inputs for column in made[name].columns}
        return [check for check in self.rejecting if lacked.isdisjoint(check.columns)]

    def _save_features(
        self,
        columns: dict[str, ColumnSpec],
        events: dict[str, EventSpec],
        fit: Fit,
        function: FunctionGraph | None,
        checks: Sequence[Check],
        folder: LocalPath,
        scratch: str,
    ) -> dict[str, FeatureSpec]:
        """Writes transform_fn, with the function's graph inside it, and transformed_metadata."""
        fitted = fit.steps_in(folder / ASSETS)
        own = function.loaded(scratch) if function else None
        keys, labels = (
            self.roles.keys.values(),
            (*self.roles.labels, *filter(None, [self.roles.weight])),
        )
        features = Features(self.features, fitted, keys, labels)
        schema = {name: column.kind for name, column in columns.items()}

        def transform_fn(raw: dict[str, Tensor], of: Features = features) -> dict[str, Tensor]:
            outputs = own.inlined(raw) if own else {}
            outputs = of(raw | function_outputs(outputs), columns) | outputs
            checked = {name: raw[name] for check in checks for name in check.columns}
            return guarded(outputs, checks, cleaned(checked, columns), schema)

        def from_float32(raw: dict[str, Tensor]) -> dict[str, Tensor]:
            wide = {n: with_flat_values(raw[n], widened(flat_values(raw[n]))) for n in float64s}
            return transform_fn(raw | wide)

        (folder / GRAPH).make_parents()
        float64s = [name for name, kind in schema.items() if kind.wide]
        functions = {"transform_fn": traced(from_float32, narrowed(schema))}
        functions |= {FLOAT64_FN: traced(transform_fn, schema)} if float64s else {}
        if events:
            in_run = Features(from_values(self.features), fitted, keys, labels)
            kinds = {name: kind for name, kind in schema.items() if not kind.of_events}
            kinds |= value_schema(events.values())
            functions[FROM_VALUES_FN] = traced(functools.partial(transform_fn, of=in_run), kinds)
        tables = fitted.resources()
        writing = writing_module(self.features, labels, self.lookups, events, schema, fitted, own)
        save_traced(functions | {"writing": writing}, tables, own, (folder / GRAPH).path)
        if features.specs:  # a job may have only a function, and checks
            write_schema(features.specs, folder / TRANSFORMED_METADATA)
        if features.images:
            tf.saved_model.save(pixels_module(features.images), (folder / PIXELS_GRAPH).path)
        return features.specs
