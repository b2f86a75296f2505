"""What is settled before fitting, by an op's own file or by --extend; and which ids then moved."""

from __future__ import annotations

import functools
import hashlib
from dataclasses import dataclass, replace
from typing import Any

from ...schemas.errors import JobError, quoted
from ...schemas.graph import Step, fittings, salted, walk
from ...schemas.job import Job
from ...storage.locate import locate
from ...transforms.extension import EarlierFit, MovedIds, compare_ids
from ...transforms.fitted import Fitted
from .graphs import Graph
from .stage import Artifact, Chain, Stage, pickled


def with_known_values(
    job: Job, earlier: EarlierFit | None, chain: Chain
) -> tuple[Job, dict[str, Artifact[Any]]]:
    """The job with new steps, and their known values by fit_key.

    Steps that are written alike get other keys if they start from other values.
    """
    plan, known = fittings(job.features.values()), dict[Step, Any]()

    @functools.cache
    def fits_of(feature: str) -> dict[str, Fitted]:
        return (
            earlier.fits_of(feature, walk([job.features[feature]])) if earlier and feature else {}
        )

    def salt_of(step: Step) -> str:
        fitting, fitted = plan[step.fit_key], fits_of(step.feature).get(step.key)
        try:
            if earlier and fitting.op.shared_fit() is not None and step.is_fitted:
                own = [fits_of(sharer.feature).get(sharer.key) for sharer in fitting.steps]
                fitted = earlier.shared_fit_of(fitting, own)
            known[step] = fitting.op.known_values(fitted, lambda path: locate(job.resolve(path)))
        except JobError as error:
            place = f"{job.places['features']}: feature {quoted(step.feature)}"
            raise JobError(f"{place}: {error}") from None
        return "" if known[step] is None else hashlib.sha256(pickled(known[step])).hexdigest()

    features, new = salted(job.features, salt_of)
    by_key = {new[step].fit_key: values for step, values in known.items() if values is not None}
    lookups = {name: replace(table, step=new[table.step]) for name, table in job.lookups.items()}
    artifacts = {key: chain.given(key, values) for key, values in by_key.items()}
    return replace(job, features=features, lookups=lookups), artifacts


@dataclass
class CompareIds(Stage[MovedIds]):
    graph: Artifact[Graph]
    earlier: Artifact[EarlierFit]
    made_by_ops: list[str]

    def make(self, scratch: str) -> MovedIds:
        return compare_ids(self.earlier.load(), self.graph.load().features, self.made_by_ops)
