"""How `apply` and `drift` read new raw data for an output that is fitted already."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..reports.profile import SIZE
from ..reports.statistics import Statistics
from ..schemas.job import ReadSettings, RowSettings
from ..schemas.manifest import GRAPH, PIXELS_GRAPH, RAW_METADATA, TRANSFORMED_METADATA, Manifest
from ..schemas.settings import TRAIN
from ..storage.location import Location
from ..storage.workspace import Workspace
from .jobs import load_job
from .launch import Launch
from .sources import memory
from .sources.base import Planner, folded
from .sources.file_search import SourceFiles
from .sources.registry import formats
from .stages.save_graph import Graph
from .stages.stage import Artifact, Chain

_GRAPH_FOLDERS = (GRAPH, PIXELS_GRAPH, RAW_METADATA, TRANSFORMED_METADATA)


class NewData:
    def __init__(
        self,
        root: Location,
        manifest: Manifest,
        paths: Sequence[str],
        source: Mapping[str, Any],
        thresholds: Mapping[str, Any] | None = None,
    ) -> None:
        """`source` and `thresholds` override the settings of the job that was fitted."""
        self.root, self.manifest, fitted = root, manifest, manifest.job
        kept = {
            k: v for k, v in (fitted.get("source") or {}).items() if k not in ("format", "name")
        }
        changes = {
            "source": {**kept, "path": list(paths), **source},
            "splits": None,
            "plugins": None,
            "drift": {**(fitted.get("drift") or {}), **(thresholds or {})},
        }
        # The saved graph makes the features. Steps are needed only to check the labels.
        labels = [name for name in manifest.label if not manifest.features[name].has_plugin]
        self.job = load_job(fitted | changes, only_features=labels)
        self.reference = Statistics.read(root).fitted_on()

    @functools.cached_property
    def _input_columns(self) -> set[str]:
        return {column for spec in self.manifest.inputs.values() for column in spec.columns}

    @property
    def label_columns(self) -> set[str]:
        """Those that only a label needs."""
        specs = (self.manifest.features[name] for name in self.manifest.label)
        return {column for spec in specs for column in spec.columns} - self._input_columns

    def rows(self, launch: Launch, found: SourceFiles, work: Workspace) -> RowSettings:
        """Without the columns that the data lacks and that only a label, or nothing, needs."""
        found.files = [replace(file, split=TRAIN) for file in found.files]
        reading, names = self.job.rows.reading, None
        if launch.data is None:
            reading, names = self._columns_in_files(found, work)
        elif (names := _columns_in_memory(launch)) is not None:
            names = [*names, *(n for n in reading.schema if n.partition(".")[0] in names)]
        present = set(map(folded, reading.schema if names is None else names))
        schema = {
            name: kind
            for name, kind in reading.schema.items()
            if name in self._input_columns or folded(name) in present
        }
        where = tuple(condition for condition in self.job.rows.where if condition.column in schema)
        return RowSettings(reading.with_schema(schema), where)

    def _columns_in_files(
        self, found: SourceFiles, work: Workspace
    ) -> tuple[ReadSettings, Collection[str] | None]:
        reading, kind = self.job.rows.reading, formats()[found.files[0].format]
        original = {detected["format"] for detected in self.manifest.detected.values()}
        if kind.name not in original and not kind.has_text_numbers:
            reading = reading.with_source(skip_rows=None, encoding=None)  # they were for another
        planner = Planner(reading, 1 << 20, work.root / "peek")
        return kind.new_data_columns(found.files, planner, self.label_columns)

    def profiles(self, rows: RowSettings) -> dict[str, str]:
        """Each column is profiled as it was in train."""
        profiles = self.reference["columns"]
        return {name: profiles[name]["kind"] if name in profiles else SIZE for name in rows.schema}

    def graph(self, rows: RowSettings, chain: Chain) -> Artifact[Graph]:
        """Copies it into the workspace, since workers may not see the fitted output."""
        manifest = self.manifest
        for name in manifest.files:
            if name.partition("/")[0] in _GRAPH_FOLDERS:
                (self.root / name).copy_to(chain.work.output / name)
        features = {
            name: spec
            for name, spec in manifest.features.items()
            if set(spec.columns) <= rows.schema.keys()
        }
        labels = tuple(name for name in manifest.label if name in features)
        steps = {name: self.job.features[name] for name in labels if name in self.job.features}
        return chain.given("graph", Graph(manifest.schema, features, labels, steps))


def _columns_in_memory(launch: Launch) -> Collection[str] | None:
    """For an iterable, those of its first item, which is put back."""
    if (names := memory.column_names(launch.data)) is not None:
        return names
    items = iter(launch.data() if callable(launch.data) else launch.data)
    first = list(itertools.islice(items, 1))
    launch.data = itertools.chain(first, items)
    return memory.column_names(first[0]) if first else None
