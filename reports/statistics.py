"""statistics.json: profiles of columns and features, the use of ids, and other counts, by split."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from ..schemas.errors import OutputError
from ..schemas.manifest import STATISTICS
from ..storage.location import Location

SplitStatistics = dict[str, dict[str, Any]]
"""Under "columns", "features", "lookups" and "distributions", what one split has for each."""


@dataclass
class Statistics:
    columns: dict[str, dict[str, Any]] = field(default_factory=dict)
    features: dict[str, dict[str, Any]] = field(default_factory=dict)
    reference: SplitStatistics | None = None
    """In an output of `apply`, the train split that was fitted on."""
    lookups: dict[str, dict[str, Any]] = field(default_factory=dict)
    expressions: dict[str, dict[str, Any]] = field(default_factory=dict)
    weights: dict[str, dict[str, Any]] = field(default_factory=dict)
    distributions: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The features' profiles. Format 1 has none."""

    def of(self, split: str) -> SplitStatistics:
        keys = ("columns", "features", "lookups", "distributions")
        return {key: getattr(self, key).get(split, {}) for key in keys}

    def fitted_on(self) -> SplitStatistics:
        return self.reference or self.of("train")

    def to_json(self) -> dict[str, Any]:
        return vars(self)

    @classmethod
    def read(cls, folder: Location) -> Statistics:
        try:
            return cls(**json.loads((folder / STATISTICS).read()))
        except (OSError, ValueError, TypeError):
            raise OutputError(
                f"{folder / STATISTICS}: missing or damaged. Run the job again."
            ) from None
