"""Merges a scan's summaries in the order of the input, and fits the ops on them."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...reports.profile import ColumnProfile
from ...schemas.graph import Step, ops_of
from ...schemas.job import Job
from ...schemas.manifest import ASSETS
from ...schemas.names import safe_names
from ...storage.location import Location
from ...summaries.summary import Summary
from ...summaries.tokens import TokenCounts
from ...transforms.fitted import Asset
from .scan import GROUPS, Key, Scan
from .stage import Stage, load

_TOKEN_BYTES_PER_TASK = 192 << 20


@dataclass
class Merge(Stage[int, dict[Key, dict[str, Any]]]):
    job: Job
    number: int = 1
    known: dict[str, Location] = field(default_factory=dict)
    """By step key, tokens that have their ids already: from `file`, or from --extend."""
    title = "Fitting"

    @property
    def name(self) -> str:
        return f"merge{self.number}"

    def tasks(self) -> range:
        return range(GROUPS)

    def run(self, index: int, task: int) -> dict[Key, dict[str, Any]]:
        scan = Scan(self.work, self.job, self.number)
        steps = {step.key: step for step in scan.steps[task::GROUPS]}
        totals: dict[Key, Any] = {key: step.op and step.op.summary() for key, step in steps.items()}
        counters = [total for total in totals.values() if isinstance(total, TokenCounts)]
        for counter in counters:
            counter.memory_bytes = min(counter.memory_bytes, _TOKEN_BYTES_PER_TASK // len(counters))
        for key, summary in _summaries(scan, task):
            if key not in totals and isinstance(summary, ColumnProfile):
                totals[key] = ColumnProfile(summary.kind)
            totals[key].merge(summary)
        stems = vocabulary_stems(self.job.features)
        results: dict[Key, dict[str, Any]] = {}
        for key in list(totals):
            total = totals.pop(key)
            results[key] = (
                self._fit(steps[key], total, stems) if isinstance(key, str) else total.to_json()
            )
        return results

    def _fit(self, step: Step, summary: Summary, stems: dict[str, str]) -> dict[str, Any]:
        """Writes the op's assets, and puts their names in their place."""
        assert step.op is not None
        if step.key in self.known:
            fitted = step.op.fit_with(summary, load(self.known[step.key]))
        else:
            fitted = step.op.fit(summary)
        assets = {key: value for key, value in fitted.items() if isinstance(value, Asset)}
        for number, (key, asset) in enumerate(assets.items()):
            stem = stems.get(step.key) if key == "file" else None
            fitted[key] = (stem or f"{step.key}_{number}") + asset.suffix
            file = self.work.output / ASSETS / fitted[key]
            file.make_parents()
            file.write(asset.data)
        return fitted


def _summaries(scan: Scan, group: int) -> Iterator[tuple[Key, Summary]]:
    for index in range(scan.task_count()):
        with scan.file(f"{index}-{group}").open() as file, contextlib.suppress(EOFError):
            while True:
                yield pickle.load(file)


def vocabulary_stems(features: Mapping[str, Step]) -> dict[str, str]:
    """File names by step key. A vocabulary is named after the first feature that ends with it."""
    names: dict[str, str] = {}
    for name, last in features.items():
        for step, _ in [pair for pair in ops_of(last) if pair[1].makes_ids == "tokens"][-1:]:
            names.setdefault(step.key, name)
    stems = safe_names(names.values())
    return {key: stems[name] for key, name in names.items()}
