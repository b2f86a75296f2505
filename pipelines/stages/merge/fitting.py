"""The last round of merging, which fits the ops on their totals."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ....schemas.errors import counted
from ....schemas.graph import Step, ops_of
from ....schemas.names import safe_names
from ....schemas.op import Op
from ....storage.disk import LocalPath
from ....storage.location import Location
from ....storage.workspace import Workspace
from ....summaries.summary import Summary
from ....transforms.analyzers.survey import Survey
from ....transforms.fitted import Asset, FittedSteps
from ....transforms.ops.registry import is_built_in
from ....transforms.user_code.contract import checked_fit
from ..stage import Artifact, Chain
from .rounds import CountShares, MergeNeighbours, Merging
from .sections import GROUPS, Key, Section, Slot


@dataclass(frozen=True)
class Fit:
    """All that the scans so far have found."""

    values: dict[str, dict[str, Any]]
    """By fit_key."""
    assets: Location
    profiles: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By split and column."""
    warnings: list[str] = field(default_factory=list)
    analyzed: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By key, the results of the preprocessing_fn's analyzers. A file is there as its Location."""

    @classmethod
    def empty(cls, work: Workspace) -> Fit:
        return cls({}, work.root / "assets")

    def steps(self, scratch: str) -> FittedSteps:
        return FittedSteps(self.values, LocalPath(self.assets.on_disk(scratch)))

    def results(self, scratch: str) -> dict[str, dict[str, Any]]:
        """`analyzed`, with a local path for each file."""
        return {
            key: found | ({"file": found["file"].on_disk(scratch)} if "file" in found else {})
            for key, found in self.analyzed.items()
        }

    def steps_in(self, folder: LocalPath) -> FittedSteps:
        """Puts the assets there. A vocabulary whose name a preprocessing_fn took gets another."""
        taken, values = folder.files(), dict(self.values)
        named = {
            v for fitted in self.values.values() for v in fitted.values() if isinstance(v, str)
        }
        names = {name: name for name in self.assets.files() if name in named}
        for key, fitted in self.values.items():
            if isinstance(name := fitted.get("file"), str) and name in names and name in taken:
                names[name] = f"{key[:8]}_{name}"
                values[key] = fitted | {"file": names[name]}
        for name, new_name in names.items():
            (self.assets / name).copy_to(folder / new_name)
        return FittedSteps(values, folder)


@dataclass
class Merge(Merging[list[Section], dict[Key, dict[str, Any]], Fit]):
    features: dict[str, Step] = field(default_factory=dict)
    known: dict[str, Artifact[Any]] = field(default_factory=dict)
    """By fit_key, the values that are settled already."""
    earlier: Artifact[Fit] | None = None
    title = "Fitting"

    def tasks(self) -> list[list[Section]]:
        sections = self.summaries.load().sections.load()
        return [sections.get(Slot(group), []) for group in range(GROUPS)]

    def prepare(self, scratch: str) -> None:
        super().prepare(scratch)
        self._stems = _vocabulary_stems(self.features)

    def run(self, index: int, task: list[Section]) -> dict[Key, dict[str, Any]]:
        totals = self._merged(index, task)
        results: dict[Key, dict[str, Any]] = {
            key: self._fit(key, totals.pop(key) if key in totals else self._empty(key))
            for key in self._keys_of(index)
        }
        return results | {key: profile.to_json() for key, profile in totals.items()}

    def spent(self) -> Iterable[Location]:
        return self.summaries.load().folders

    def gather(self, results: Iterator[dict[Key, dict[str, Any]]]) -> Fit:
        fit = self.earlier.load() if self.earlier else Fit.empty(self.work)
        merged = {key: values for result in results for key, values in result.items()}
        columns = self.summaries.load().columns
        if self.survey:
            self._take_analyzed(self.survey.load(), merged, fit)
        for key, values in merged.items():
            if isinstance(key, str):
                fit.values[key] = values
            elif key[0] not in fit.profiles:
                fit.profiles[key[0]] = {name: merged[key[0], name] for name in columns}
        return fit

    def _take_analyzed(self, survey: Survey, merged: dict[Key, dict[str, Any]], fit: Fit) -> None:
        found = {key: merged.pop(key) for key in survey.analyzers if key in merged}
        fit.analyzed.update(found)
        warnings = [survey.beam_note, *survey.warnings, *(r.get("warning") for r in found.values())]
        ledger = self.summaries.load().ledger
        if found and (failed := ledger.load().reasons["preprocessing failed"]):
            rows = counted(failed, "row")
            warnings.append(f"The function fails on {rows} of train, which its analyzers left out.")
        fit.warnings[:] = dict.fromkeys([*fit.warnings, *filter(None, warnings)])

    def _fit(self, key: str, summary: Summary) -> dict[str, Any]:
        if analyzer := self._survey.analyzers.get(key):
            results = analyzer.fit(summary)
            if file := self._survey.files.get(key):
                saved = self.work.root / "vocabularies" / file.name
                saved.write(results["file"].data)
                results["file"] = saved
            return results
        op, known = self._ops[key], self.known.get(key)
        fitted = op.fit_with(summary, known.load()) if known else op.fit(summary)
        return with_assets_saved(op, fitted, key, Fit.empty(self.work).assets, self._stems.get(key))


def add_merge(chain: Chain, last: Merge) -> Artifact[Fit]:
    """Adds it, after the rounds that much data needs."""
    for earlier in (MergeNeighbours, CountShares) if chain.is_large else ():
        last.summaries = chain.add(earlier(last.summaries, last.fittings, last.survey))
    return chain.add(last)


def with_assets_saved(
    op: Op, fitted: dict[str, Any], key: str, folder: Location, vocabulary_stem: str | None = None
) -> dict[str, Any]:
    """With each asset's name in its place. The name has a hash, so equal names mean equal fits."""
    fitted = fitted if is_built_in(type(op)) else checked_fit(op, fitted)
    for name, asset in [item for item in fitted.items() if isinstance(item[1], Asset)]:
        stem = f"{key[:8]}_{hashlib.sha256(asset.data).hexdigest()[:12]}"
        fitted[name] = (
            vocabulary_stem if vocabulary_stem and name == "file" else stem
        ) + asset.suffix
        (folder / fitted[name]).make_parents()
        (folder / fitted[name]).write(asset.data)
    return fitted


def _vocabulary_stems(features: Mapping[str, Step]) -> dict[str, str]:
    """File names by fit_key. A vocabulary is named after the first feature that ends with it."""
    names: dict[str, str] = {}
    for name, last in features.items():
        for step, _ in [pair for pair in ops_of(last) if pair[1].makes_ids == "tokens"][-1:]:
            names.setdefault(step.fit_key, name)
    stems = safe_names(names.values())
    return {key: stems[name] for key, name in names.items()}
