"""From a scan's summaries to the fit, in a tree: no task reads more than a share of them.

With little data, the rounds before the last have no tasks.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ...reports.statistics import ColumnProfile
from ...schemas.errors import counted
from ...schemas.graph import Fitting, Step, ops_of
from ...schemas.names import safe_names
from ...schemas.op import Op
from ...storage.disk import LocalPath
from ...storage.location import Location
from ...storage.workspace import Workspace
from ...summaries.summary import Summary
from ...summaries.tokens import TokenCounts
from ...transforms.analyzers.survey import Survey
from ...transforms.fitted import Asset, FittedSteps
from ...transforms.ops.registry import is_built_in
from ...transforms.user_code.plugins import checked_fit, update_in_place
from .stage import Artifact, Chain, ParallelStage, Result, T, Task
from .summaries import (
    GROUPS,
    Key,
    MergePartition,
    Section,
    Sections,
    SectionWriter,
    Summaries,
    joined,
)

FAN_IN = 256
"""Up to this many sections are merged by one task."""
SHARE_BYTES = 256 << 20
"""A vocabulary with more counts is split by hash."""
_MOST_SHARES = 256
_TOKEN_BYTES_PER_TASK = 192 << 20


@dataclass
class Merging(ParallelStage[Task, Result, T]):
    summaries: Artifact[Summaries]
    fittings: dict[str, Fitting] = field(default_factory=dict)
    survey: Artifact[Survey] | None = None

    def prepare(self, scratch: str) -> None:
        self._summaries = self.summaries.load()
        self._ops = {key: fitting.op for key, fitting in self.fittings.items()}
        self._survey = self.survey.load() if self.survey else Survey()

    def _empty(self, key: Key) -> Any:
        return (self._survey.analyzers.get(str(key)) or self._ops[str(key)]).summary()

    def _merged(self, group: int, sections: Iterable[Section]) -> dict[Key, Any]:
        """By key, the total of each that the sections have."""
        counters = sum(key in self._summaries.token_bytes for key in self._keys_of(group))
        totals: dict[Key, Any] = {}
        for key, summary in (pair for section in sections for pair in section.summaries()):
            if key not in totals:
                totals[key] = self._start(key, summary, _TOKEN_BYTES_PER_TASK // max(counters, 1))
            if isinstance(key, str) and key in self._ops:
                update_in_place(self._ops[key], totals[key], "merge", summary)
            else:
                totals[key].merge(summary)
        return totals

    def _start(self, key: Key, first: Summary, token_bytes: int) -> Any:
        total = ColumnProfile(first.kind) if isinstance(first, ColumnProfile) else self._empty(key)
        if isinstance(total, TokenCounts):
            total.memory_bytes = min(total.memory_bytes, token_bytes)
        return total

    def _keys_of(self, group: int) -> list[str]:
        return self._summaries.steps[group::GROUPS]


_Run = tuple[MergePartition, list[Section]]


class _Round(Merging[_Run, tuple[MergePartition, Sections], Summaries]):
    """Each task merges some sections of one partition, and its own take their place."""

    def run(self, index: int, task: _Run) -> tuple[MergePartition, Sections]:
        partition, sections = task
        with SectionWriter() as writer:
            totals = self._merged(partition.group, sections)
            for key in list(totals):
                for target, summary in self._passed_on(partition, key, totals.pop(key)):
                    writer.add(target, key, summary)
            return partition, writer.write(self.file(str(index)))

    def _passed_on(
        self, partition: MergePartition, key: Key, total: Any
    ) -> Iterator[tuple[MergePartition, Any]]:
        raise NotImplementedError

    def gather(self, results: Iterator[tuple[MergePartition, Sections]]) -> Summaries:
        given, done = self.summaries.load(), list(results)
        if not done:
            return given
        replaced = {partition for partition, _ in done}
        kept = {
            partition: own
            for partition, own in given.sections.load().items()
            if partition not in replaced
        }
        sections = self.saved("sections", joined([kept, *(made for _, made in done)]))
        return replace(given, sections=sections, folders=[*given.folders, self.file("")])


class MergeNeighbours(_Round):
    """Merges runs of neighbouring ranges, and splits large vocabularies by hash.

    Runs are as long as they are many, so a task reads about the square root of the sections.
    """

    def tasks(self) -> list[_Run]:
        given, runs = self.summaries.load(), []
        for partition, sections in given.sections.load().items():
            sizes = (given.token_bytes[key] for key in given.steps[partition.group :: GROUPS])
            if len(sections) > FAN_IN or max(sizes, default=0) > SHARE_BYTES:
                length = math.isqrt(len(sections) - 1) + 1
                runs += [
                    (partition, sections[n : n + length]) for n in range(0, len(sections), length)
                ]
        return runs

    def _passed_on(
        self, partition: MergePartition, key: Key, total: Any
    ) -> Iterator[tuple[MergePartition, Any]]:
        if not isinstance(total, TokenCounts):
            yield partition, total
            return
        shares = min(math.ceil(self._summaries.token_bytes[str(key)] / SHARE_BYTES), _MOST_SHARES)
        for share, counts in total.divided(max(shares, 1)):
            yield (
                MergePartition(partition.group, str(key), share) if shares > 1 else partition,
                counts,
            )


class CountShares(_Round):
    """Each share of a large vocabulary gets its final counts, and keeps only what can get an id."""

    def tasks(self) -> list[_Run]:
        sections = self.summaries.load().sections.load()
        return [
            (partition, sections[partition])
            for partition in sorted(sections)
            if partition.vocabulary
        ]

    def _passed_on(
        self, partition: MergePartition, key: Key, total: Any
    ) -> Iterator[tuple[MergePartition, Any]]:
        yield MergePartition(partition.group), total.pruned()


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
    def empty(cls, work: Workspace) -> Self:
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
        return [sections.get(MergePartition(group), []) for group in range(GROUPS)]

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

    def obsolete_folders(self) -> Iterable[Location]:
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
    for earlier in (MergeNeighbours, CountShares):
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
