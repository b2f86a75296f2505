"""Merges a scan's summaries in the order of the input, and fits the ops on them."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...columns.arrays import as_text
from ...reports.profile import ColumnProfile
from ...schemas.job import Job
from ...schemas.manifest import ASSETS
from ...schemas.names import safe_names
from ...schemas.op import Step
from ...storage.location import Location
from ...summaries.summary import Summary
from ...summaries.tokens import TokenCounts
from ...transforms.ops.vocabulary import Vocabulary
from ...transforms.vocabulary_file import read_tokens, write_tokens
from .scan import GROUPS, Key, Scan
from .stage import Stage

_TOKEN_BYTES_PER_TASK = 192 << 20
_PREVIEW_TOKENS = 10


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
        stems = vocabulary_stems(self.job)
        results: dict[Key, dict[str, Any]] = {}
        for key in list(totals):
            total = totals.pop(key)
            results[key] = (
                self._fit(steps[key], total, stems) if isinstance(key, str) else total.to_json()
            )
        return results

    def _fit(self, step: Step, summary: Summary, stems: dict[str, str]) -> dict[str, Any]:
        assert step.op is not None
        fitted = step.op.fit(summary)
        if not isinstance(step.op, Vocabulary):
            return fitted
        tokens = fitted.pop("tokens")
        if step.key in self.known:
            known = read_tokens(self.known[step.key])
            new = tokens[:0] if step.op.file else tokens.filter(pc.invert(pc.is_in(tokens, known)))
            tokens = pa.concat_arrays([known, new])
        folder = self.work.output / ASSETS
        folder.make_parents()
        return {
            "size": len(tokens),
            "file": write_tokens(tokens, folder, stems[step.key]),
            "first_tokens": [as_text(token)[:100] for token in tokens[:_PREVIEW_TOKENS].tolist()],
        } | fitted


def _summaries(scan: Scan, group: int) -> Iterator[tuple[Key, Summary]]:
    for index in range(scan.task_count()):
        with scan.file(f"{index}-{group}").open() as file, contextlib.suppress(EOFError):
            while True:
                yield pickle.load(file)


def vocabulary_steps(job: Job) -> dict[str, list[Step]]:
    """By feature, in the order of the chain."""
    found = {
        name: [s for s in last.walk() if isinstance(s.op, Vocabulary)]
        for name, last in job.features.items()
    }
    return {name: steps for name, steps in found.items() if steps}


def vocabulary_stems(job: Job) -> dict[str, str]:
    """File names by step key. A chain's last vocabulary is named after the feature."""
    names = {
        step.key: name if step is steps[-1] else step.key
        for name, steps in vocabulary_steps(job).items()
        for step in steps
    }
    stems = safe_names(names.values())
    return {key: stems[name] for key, name in names.items()}
