"""Saves the graph, with its fitted values, in tf.Transform's layout."""

from __future__ import annotations

import os
from dataclasses import dataclass

from ...schemas.graph import Step
from ...schemas.manifest import (
    ASSETS,
    GRAPH,
    PIXELS_GRAPH,
    RAW_METADATA,
    TRANSFORMED_METADATA,
    ColumnSpec,
    FeatureSpec,
)
from ...schemas.value_type import ValueType
from ...storage.disk import LocalPath
from ...transforms.cleaning import cleaned
from ...transforms.evaluation import Features, save_traced, traced
from ...transforms.images import save_pixels_graph
from ...transforms.label_check import save_label_check
from ...transforms.metadata import add_vocabulary_names, raw_specs, write_schema
from ...transforms.saved import SavedTransform
from .merge import Fit
from .plan import Ranges
from .stage import Artifact, Stage


@dataclass(frozen=True)
class Graph:
    """What the graph in the output takes and gives."""

    columns: dict[str, ColumnSpec]
    """New data may have only some of them."""
    features: dict[str, FeatureSpec]
    labels: tuple[str, ...]
    keys: dict[str, str]
    label_steps: dict[str, Step]
    """The labels that ops make, to find the rows with a label that train never had."""
    code_digest: str | None = None
    """A hash of the graph, if it has users' code, which no op's fitted values describe."""

    @property
    def schema(self) -> dict[str, ValueType]:
        return {name: column.kind for name, column in self.columns.items()}


@dataclass
class SaveGraph(Stage[Graph]):
    ranges: Artifact[Ranges]
    fit: Artifact[Fit]
    schema: dict[str, ValueType]
    features: dict[str, Step]
    labels: tuple[str, ...]
    keys: dict[str, str]
    title = "Saving the graph"

    def make(self, scratch: str) -> Graph:
        built = LocalPath(scratch) / "graph"
        (built / GRAPH).make_parents()
        features = Features(self.features, self.fit.load().steps(scratch))
        columns = self.ranges.load().columns
        specs = self.save_transform(features, columns, built)
        write_schema(raw_specs(self.schema), built / RAW_METADATA)
        add_vocabulary_names(specs, built / TRANSFORMED_METADATA)
        save_pixels_graph(features.images, (built / PIXELS_GRAPH).path)
        steps = {name: self.features[name] for name in self.labels if name in self.features}
        if any(specs[name].has_plugin for name in steps):  # for `apply`, which has no plug-ins
            save_label_check(steps, self.schema, self.fit.load().steps(scratch), built / GRAPH)
        for name in built.files():
            if os.path.dirname(name) != ASSETS or (self.work.output / name).size() is None:
                (built / name).copy_to(self.work.output / name)
        has_code = any(spec.has_plugin or name not in self.features for name, spec in specs.items())
        digest = SavedTransform((built / GRAPH).path).digest() if has_code else None
        return Graph(columns, specs, self.labels, self.keys, steps, digest)

    def save_transform(
        self, features: Features, columns: dict[str, ColumnSpec], folder: LocalPath
    ) -> dict[str, FeatureSpec]:
        """Writes transform_fn and transformed_metadata, and describes each feature."""
        function = traced(lambda raw: features(cleaned(raw, columns)), self.schema)
        save_traced(function, features.fitted, (folder / GRAPH).path)
        write_schema(features.specs, folder / TRANSFORMED_METADATA)
        return features.specs
