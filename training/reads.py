"""Which fits' training rows this process has read: evidence about a model that has no stamp."""

import math
import time
from typing import NamedTuple

from ..schemas.manifest import Manifest


class Read(NamedTuple):
    since: float
    """When its rows were first asked for, in epoch seconds."""
    names: frozenset[str]
    """Of the fit's inputs, and of their columns."""


reads: dict[str, Read] = {}
"""By fit_id. A fit's own train split."""
other_reads: dict[str, Read] = {}
"""Other splits, applied outputs, `transform` and `keras_inputs`. They count for less."""


def note_read(manifest: Manifest, split: str | None = None) -> None:
    own = reads if manifest.is_training(split) else other_reads
    since, names = own.get(manifest.fit_id, Read(time.time(), frozenset()))
    own[manifest.fit_id] = Read(since, names | _names(manifest))  # jobs may differ in the label


def fits_read(manifest: Manifest, before: float = math.inf, only_train: bool = False) -> list[str]:
    """Those that a model for this output may have been trained on by then, the latest last.

    A fit that has no feature or column in common with it belongs to another task.
    """
    names = _names(manifest)

    def among(own: dict[str, Read]) -> list[str]:
        return [fit for fit, read in own.items() if read.since <= before and read.names & names]

    return among(reads) or ([] if only_train else among(other_reads))


def _names(manifest: Manifest) -> frozenset[str]:
    return frozenset({*manifest.inputs, *manifest.columns_of(manifest.inputs)})
