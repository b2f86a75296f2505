"""What `verify` has found so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import tensorflow as tf

from ...schemas.errors import quoted
from .differences import first_difference
from .sample import Sample

FEATURE_TOLERANCE = 1e-6
PREDICTION_TOLERANCE = 1e-4


@dataclass
class Findings:
    passed: list[str] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    """By subject, so that each has one message however many rows show it."""
    fixes: list[str] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)
    unsteady: set[str] = field(default_factory=set)
    """Features that depend on their batch. That explains any other difference in them."""

    def fail(self, subject: str, message: str, fix: str | None = None) -> None:
        self.problems.setdefault(subject, message)
        if fix and fix not in self.fixes:
            self.fixes.append(fix)

    @property
    def advice(self) -> str:
        return " ".join(self.fixes) or "Run the job, or the export, again."

    def compare_features(
        self,
        source: str,
        got: Mapping[str, tf.Tensor],
        stored: Mapping[str, tf.Tensor],
        rows: Sample,
    ) -> None:
        for name in (name for name in got if name not in self.unsteady):
            if found := first_difference(got[name], stored[name], FEATURE_TOLERANCE):
                text = rows.describe(found, f"{source} gives", "the record holds")
                self.fail(f"{source} {name}", f"Feature {quoted(name)}: {text}")
