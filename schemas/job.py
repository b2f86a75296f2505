"""A job: the checked form of a job file."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any

from .conditions import Condition
from .op import Step
from .settings import DriftThresholds, Limits, OutputSettings, Source, Splits
from .value_type import ValueType


@dataclass(frozen=True)
class Job:
    schema: dict[str, ValueType]
    source: Source = field(default_factory=Source)
    where: tuple[Condition, ...] = ()
    splits: Splits = field(default_factory=Splits)
    features: dict[str, Step] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    preprocessing_fn: str | None = None
    output: OutputSettings = field(default_factory=OutputSettings)
    limits: Limits = field(default_factory=Limits)
    drift: DriftThresholds = field(default_factory=DriftThresholds)
    folder: str = ""
    """What relative paths start from."""
    document: dict[str, Any] = field(default_factory=dict)
    """The job as JSON data, for the manifest."""
    places: dict[str, str] = field(default_factory=dict)
    """Where each top-level key stands, for errors that are found later."""

    def steps(self) -> list[Step]:
        """Every op of every feature."""
        return [step for last in self.features.values() for step in last.walk() if step.op]

    def resolve(self, path: str) -> str:
        if "://" in path:
            return path
        return os.path.abspath(os.path.join(self.folder, os.path.expanduser(path)))

    def place(self, key: str) -> str:
        return self.places.get(key, "job")
