"""Fits the ops that need no row of train: lookups, and those whose values are known already."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...schemas.fitting import Fitting
from ...schemas.job import LookupTable
from ..rows.lookup_table import read_lookup
from .merge import Fit, with_assets_saved
from .plan import Ranges
from .stage import Artifact, Stage


@dataclass
class FitKnown(Stage[Fit]):
    fittings: dict[str, Fitting]
    known: dict[str, Artifact[Any]]
    lookups: dict[str, tuple[LookupTable, Artifact[Ranges]]]

    def make(self, scratch: str) -> Fit:
        fit = Fit.empty(self.work)

        def add(key: str, known: Any) -> None:
            op = self.fittings[key].op
            fit.values[key] = with_assets_saved(op, op.fit_with(None, known), key, fit.assets)

        for key, known in self.known.items():
            add(key, known.load())
        for name, (table, planned) in self.lookups.items():
            ranges = planned.load()
            fit.warnings.extend(ranges.warnings)
            parts = [part for task in ranges.parts.load() for part in task]
            add(table.step.fit_key, read_lookup(name, table, parts, fit.warnings.append))
        return fit
