"""What `apply` and `drift` take from an output that is fitted already."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ..reports.profile import SIZE
from ..reports.statistics import Statistics
from ..schemas.job import Job, RowSettings
from ..schemas.manifest import (
    GRAPH,
    PIXELS_GRAPH,
    RAW_METADATA,
    TRANSFORMED_METADATA,
    FeatureSpec,
    Manifest,
)
from ..sources.file_search import SourceFiles
from ..storage.outputs import OutputFiles
from ..storage.workspace import Workspace
from ..transforms.metadata import describe_sequences
from .jobs import load_job
from .launch import Launch
from .new_source import NewSource, source_section
from .stages.save_graph import Graph, Roles
from .stages.stage import Artifact, Chain

_GRAPH_FOLDERS = (GRAPH, PIXELS_GRAPH, RAW_METADATA, TRANSFORMED_METADATA)


def fitted_job(
    manifest: Manifest,
    paths: Sequence[str],
    source: Mapping[str, Any],
    thresholds: Mapping[str, Any] | None = None,
) -> Job:
    """The job that was fitted, for other data. It needs none of the job's own files."""
    fitted = manifest.job
    changes = {
        "source": source_section(fitted.get("source"), paths, source),
        "splits": None,
        "plugins": None,
        "drift": {**(fitted.get("drift") or {}), **(thresholds or {})},
    }
    # The saved graph makes the features. One of format 1 needs steps to check the labels.
    labels = () if manifest.graph_cleans else manifest.label
    return load_job(fitted | changes, only_features=labels)


def stored_features(manifest: Manifest, columns: Collection[str]) -> dict[str, FeatureSpec]:
    """Those that these columns suffice for. A weight goes only with a label."""
    features = {
        name: spec
        for name, spec in manifest.features.items()
        if all(column in columns for column in spec.columns)
    }
    if manifest.weight and not features.keys() & manifest.label:
        features.pop(manifest.weight, None)
    return features


class NewData:
    def __init__(
        self,
        files: OutputFiles,
        paths: Sequence[str],
        source: Mapping[str, Any],
        thresholds: Mapping[str, Any] | None = None,
    ) -> None:
        """`source` and `thresholds` override the settings of the job that was fitted."""
        self._files, self.root, self.manifest = files, files.root, files.manifest
        self.job = fitted_job(files.manifest, paths, source, thresholds)
        with files.unchanged():
            self.reference = Statistics.read(files.root).fitted_on()

    def rows(self, launch: Launch, found: SourceFiles, work: Workspace) -> RowSettings:
        """Without the columns that the data lacks and that no input of a model needs."""
        manifest, rows = self.manifest, self.job.rows
        needed = manifest.columns_of(manifest.inputs)
        source = NewSource(
            rows.reading, manifest.columns, manifest.formats, needed, manifest.label_columns
        )
        return RowSettings(source.reading(launch, found, work), rows.where)

    def profiles(self, rows: RowSettings) -> dict[str, str]:
        """Each column is profiled as it was in train."""
        profiles = self.reference["columns"]
        return {name: profiles[name]["kind"] if name in profiles else SIZE for name in rows.schema}

    def graph(self, rows: RowSettings, chain: Chain) -> Artifact[Graph]:
        """Copies it into the workspace, since workers may not see the fitted output."""
        manifest = self.manifest
        with self._files.unchanged():
            for name in manifest.files:
                if name.partition("/")[0] in _GRAPH_FOLDERS:
                    (self.root / name).copy_to(chain.work.output / name)
        schemas = chain.work.output / TRANSFORMED_METADATA
        describe_sequences(manifest.features, manifest.record, schemas)  # format 1 didn't
        features = stored_features(manifest, rows.schema)
        labels = tuple(name for name in manifest.label if name in features)
        weight = manifest.weight if manifest.weight in features else None
        steps = {name: self.job.features[name] for name in labels if name in self.job.features}
        keys = {column: name for column, name in manifest.keys.items() if name in features}
        roles, has_function = (
            Roles(labels, weight, keys),
            bool(manifest.job.get("preprocessing_fn")),
        )
        graph = Graph(manifest.columns, features, roles, None, steps, has_function)
        return chain.given("graph", graph)
