"""What `verify` has found so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import tensorflow as tf

from ...schemas.errors import quoted
from .differences import first_difference
from .sample import Sample

FEATURE_TOLERANCE = 1e-6
PREDICTION_TOLERANCE = 1e-4
RUN_AGAIN = "Run the job, or the export, again."


@dataclass
class Findings:
    passed: list[str] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    """By subject, so that each has one message however many rows show it."""
    fixes: list[str] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)
    unsteady: set[str] = field(default_factory=set)
    """Features that depend on their batch. That explains any other difference in them."""

    def fail(self, subject: str, message: str, fix: str = RUN_AGAIN) -> None:
        self.problems.setdefault(subject, message)
        if fix not in self.fixes:
            self.fixes.append(fix)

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
