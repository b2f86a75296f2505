"""What writing gives, and each round of a shuffle after it."""

from dataclasses import dataclass

import pyarrow as pa

from ....reports.statistics import Statistics
from ....runtime.ledger import Ledger
from ...rows.watch import Watched
from ...sinks.base import Sink
from ..stage import Artifact
from .dealing import Pile


@dataclass(frozen=True)
class Pieces:
    by_split: dict[str, list[Pile]]
    """A declared split is there even if it has no rows. Only a shuffle makes several piles."""
    sink: Artifact[Sink]
    ledger: Ledger
    usage: Statistics
    samples: list[Artifact[list[pa.RecordBatch]]]
    watched: Artifact[Watched]
    rejects: dict[str, str]
    """The checksum of each file of rejected rows."""
