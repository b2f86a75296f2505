"""Summaries on their way between tasks: a file from each task, with sections for those to come."""

import contextlib
import functools
import io
import pickle
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from ...reports.statistics import ColumnProfile
from ...runtime.ledger import Ledger
from ...storage.location import Location
from ...summaries.by_key import PerKey
from ...summaries.summary import Summary
from ...summaries.tokens import TokenCounts
from .parsed import ParsedRanges
from .stage import Artifact, pickled

GROUPS = 8
"""Keys are dealt out to this many groups, which are merged side by side."""
_SECTION_BYTES = 16 << 20
_OWN_TYPES = (ColumnProfile, PerKey, TokenCounts)
"""They hold none of a user's classes, so they can do without cloudpickle, which is slower."""
_pickled_plainly = functools.partial(pickle.dumps, protocol=pickle.HIGHEST_PROTOCOL)

Key = str | tuple[str, str]
"""A step's fit_key, an analyzer's key, or a profile's split and column."""


class MergePartition(NamedTuple):
    """What is merged together: a group, or one share of a large vocabulary in it."""

    group: int
    vocabulary: str = ""
    share: int = 0


class Section(NamedTuple):
    file: Location
    start: int
    end: int

    def summaries(self) -> Iterator[tuple[Key, Summary]]:
        data = io.BytesIO(self.file.read(self.start, self.end))
        while data.tell() < self.end - self.start:
            yield pickle.load(data)


Sections = dict[MergePartition, list[Section]]
"""Each list is in the order of the input."""


def joined(parts: Iterable[Sections]) -> Sections:
    whole: Sections = {}
    for partition, sections in (item for part in parts for item in part.items()):
        whole.setdefault(partition, []).extend(sections)
    return whole


class SectionWriter(contextlib.AbstractContextManager["SectionWriter"]):
    """Takes summaries in any order of partitions, and writes each partition's together."""

    def __init__(self) -> None:
        self._spool = tempfile.SpooledTemporaryFile(4 * _SECTION_BYTES)  # noqa: SIM115
        self._spans: dict[MergePartition, list[tuple[int, int]]] = defaultdict(list)
        self.token_bytes: Counter[str] = Counter()

    def deal(self, position: int, key: Key, summary: object) -> None:
        """Adds a batch's summary to the group that its position picks."""
        self.add(MergePartition(position % GROUPS), key, summary)
        if isinstance(summary, TokenCounts):
            self.token_bytes[str(key)] += summary.nbytes

    def add(self, partition: MergePartition, key: Key, summary: object) -> None:
        data = (_pickled_plainly if type(summary) in _OWN_TYPES else pickled)((key, summary))
        self._spans[partition].append((self._spool.tell(), self._spool.write(data)))

    def write(self, target: Location) -> Sections:
        sections: Sections = {partition: [] for partition in self._spans}
        with target.create() as file:
            for partition, spans in self._spans.items():
                start = file.tell()
                for count, (position, size) in enumerate(spans, 1):
                    self._spool.seek(position)
                    file.write(self._spool.read(size))
                    if count == len(spans) or file.tell() - start > _SECTION_BYTES:
                        sections[partition].append(Section(target, start, start := file.tell()))
        return sections

    def __exit__(self, *_: object) -> None:
        self._spool.close()


@dataclass(frozen=True)
class Summaries:
    """What a scan gives, and each round of merging after it."""

    sections: Artifact[Sections]
    folders: list[Location]
    """Those that the sections lie in."""
    steps: list[str]
    columns: list[str]
    """The keys of steps and analyzers, and the profiled columns. Each is dealt out in turn."""
    token_bytes: Counter[str]
    """For each vocabulary, the size of its batches' counts, added up."""
    ledger: Artifact[Ledger]
    rows: Counter[str]
    """The good ones, by split."""
    leading_rows: int
    """Those in the largest split of each range, added up."""
    parsed: ParsedRanges
    samples: list[Artifact[list[pa.RecordBatch]]]
    """The rows that `verify` replays, from the tasks that picked some."""
