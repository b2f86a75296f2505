"""For `init`: what is known of one column."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..columns.arrays import leaves, to_bool_array
from ..schemas.value_type import ValueType
from .column_names import Hint, hint_in
from .whole_numbers import LEAST_ROWS_FOR_IDS, Meaning, Verdict

_SEPARATORS = "|;,"


@dataclass
class Guess:
    name: str
    kind: ValueType
    values: pa.Array
    """The cells as that type."""
    wrong: np.ndarray
    """A mask of the cells that are not of that type."""
    meaning: Meaning = "amount"
    timezone: str | None = None
    has_unit: bool = False
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """What the data doesn't tell, for the user to check."""

    @property
    def hint(self) -> Hint | None:
        return hint_in(self.name)

    @property
    def present(self) -> pa.Array:
        return leaves(self.values).drop_null()

    @property
    def distinct(self) -> int:
        return len(pc.unique(self.present))

    def share(self, pattern: str) -> float:
        """Of the values that match."""
        matches = to_bool_array(pc.match_substring_regex(self.present, pattern))
        return float(matches.mean()) if len(matches) else 0

    def take(self, verdict: Verdict) -> None:
        self.meaning = verdict.meaning
        self.doubts += filter(None, [verdict.doubt])

    @property
    def is_free_text(self) -> bool:
        words = pc.mean(pc.count_substring(self.present, " ")).as_py() or 0
        return words >= 8 or (
            words >= 2 and self.distinct > 0.5 * len(self.present) >= LEAST_ROWS_FOR_IDS / 2
        )

    @property
    def separator(self) -> str | None:
        """What divides its cells into lists. In "Seoul, KR", no piece takes another's place."""
        if self.kind.base != "string" or self.kind.depth:
            return None
        if self.share(r"\|") > 0.2:
            return "|"
        for mark in _SEPARATORS:
            lists = pc.split_pattern(pc.unique(self.present), mark)
            parts = (pc.list_slice(lists, *bounds).flatten() for bounds in ((0, 1), (1, None)))
            first, later = (pc.unique(pc.utf8_trim_whitespace(part)) for part in parts)
            also_first = to_bool_array(pc.is_in(later, first)).sum()
            if also_first > len(later) / 2 and len(first) + len(later) - also_first <= len(lists):
                return mark
        return None

    @property
    def fixed_length(self) -> int:
        """Of its lists, if all that are not empty have one. Otherwise 0."""
        if self.kind.depth != 1:
            return 0
        lengths = pc.list_value_length(self.values).fill_null(0).to_numpy()
        lengths = lengths[lengths > 0]
        return int(lengths[0]) if len(lengths) > 2 and not np.ptp(lengths) else 0
