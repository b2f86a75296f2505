"""For `init`: a column's type and role, from its first cells."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..columns.arrays import combine_chunks, is_binary, is_list, to_bool_array
from ..columns.coerce import Cells, coerce
from ..pipelines.rows.images import image_size
from ..pipelines.sources.image_folder import ImageFolder
from ..schemas.spelling import Spelling
from ..schemas.value_type import ValueType

_BAD_CELLS = 0.003
"""A column is still a number or a date with this share of cells that are not."""
_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|uuid|key|index)$)|[a-z]I[dD]$")
_CODE_NAME = re.compile(
    r"(?i:(^|[^a-z])(zip|zipcode|postcode|code|tract|area|category|class|type)$)"
)
_AMOUNT_NAME = re.compile(
    r"(?i)(^|[^a-z])(amount|count|delay|duration|gap|length|price|quantit(y|ie)|rating|reading|"
    r"score|second|minute|hour|day|size|time|timestamp|value|weight)s?$"
)
_TIME_NAME = re.compile(r"(?i)time|date|(^|_)(ts|at)$")
_LEAST_ROWS_FOR_IDS = 10
_PYTHON_TYPES: dict[type, str] = {float: "float", int: "int", bool: "bool"}
_ARROW_TYPES = {
    "bool": pa.types.is_boolean,
    "int": pa.types.is_integer,
    "float": lambda t: pa.types.is_floating(t) or pa.types.is_decimal(t),
    "timestamp": lambda t: pa.types.is_timestamp(t) or pa.types.is_date(t),
}


@dataclass
class Guess:
    name: str
    kind: ValueType
    values: pa.Array
    """The cells as that type."""
    notes: list[str] = field(default_factory=list)

    @property
    def present(self) -> pa.Array:
        values = self.values
        while is_list(values.type):
            values = values.flatten()
        return values.drop_null()

    @property
    def distinct(self) -> int:
        return len(pc.unique(self.present))

    def share(self, pattern: str) -> float:
        """Of the values that match."""
        matches = to_bool_array(pc.match_substring_regex(self.present, pattern))
        return float(matches.mean()) if len(matches) else 0

    @property
    def is_free_text(self) -> bool:
        words = pc.mean(pc.count_substring(self.present, " ")).as_py() or 0
        return words >= 8 or (
            words >= 2 and self.distinct > 0.5 * len(self.present) >= _LEAST_ROWS_FOR_IDS / 2
        )

    @property
    def is_code(self) -> bool:
        """Ints that name things rather than count them. Those in lists mostly do."""
        if self.kind.base != "int":
            return False
        if self.kind.depth:
            return not _AMOUNT_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", self.name))
        return bool(_ID_NAME.search(self.name) or _CODE_NAME.search(self.name))

    @property
    def is_unique_id(self) -> bool:
        rows, base = len(self.values), self.kind.base
        if (
            self.kind.depth
            or base not in ("int", "string", "bytes")
            or self.distinct < max(0.99 * rows, 2)
        ):
            return False
        if _ID_NAME.search(self.name) or rows < _LEAST_ROWS_FOR_IDS:
            return bool(_ID_NAME.search(self.name))
        if base == "int":
            return bool((np.diff(np.sort(self.present.to_numpy())) == 1).all())
        return base == "bytes" or not self.is_free_text


def guess_column(name: str, cells: Cells, spelling: Spelling, is_partial: bool) -> Guess | None:
    """None for what no type fits, such as a list of objects. `is_partial`: there is more data."""
    depth, stored = _structure(cells)
    if depth > 2:
        return None
    for base in _candidates(name, cells, depth, stored):
        kind = ValueType(base, depth=depth)
        values, wrong = coerce(cells, kind, spelling)
        guess = Guess(name, kind, values)
        if wrong.sum() <= _BAD_CELLS * len(wrong) and (len(guess.present) or base == "string"):
            if wrong.any():
                guess.notes.append(
                    f"{wrong.sum()} of the first {len(wrong):,} cells are not "
                    f"{kind.with_article()}, and their rows will be rejected"
                )
            guess = _refined(guess, stored is None and is_partial)
            has_gaps = values.null_count > wrong.sum() or is_partial
            optional = has_gaps and not depth and guess.kind.base != "image"
            return replace(guess, kind=replace(guess.kind, optional=optional))
    return None


def _structure(cells: Cells) -> tuple[int, str | None]:
    """How deep its lists are, and its base type if the format stores one."""
    depth = 0
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        kind = combine_chunks(cells).type
        while is_list(kind) or pa.types.is_dictionary(kind):
            depth, kind = depth + is_list(kind), kind.value_type
        if is_binary(kind):
            return depth, None
        return depth, next((base for base, test in _ARROW_TYPES.items() if test(kind)), "string")
    items: list[Any] = list(cells)
    while lists := [item for item in items if isinstance(item, list)]:
        depth, items = depth + 1, [inner for item in lists for inner in item]
    kinds = {type(item) for item in items if item is not None}
    return depth, _PYTHON_TYPES.get(kinds.pop()) if len(kinds) == 1 else None


def _candidates(name: str, cells: Cells, depth: int, stored: str | None) -> list[str]:
    if stored not in (None, "string"):
        return [str(stored), "string"]
    kind = ValueType("string", depth=depth)
    text = Guess(name, kind, coerce(cells, kind, Spelling())[0])
    if text.share(r"^\s*(0\d+|\d{16,})\s*$"):  # 02134 and long ids are names, not amounts
        return ["string", "bytes"]
    is_bool = text.share("(?i)^(true|false|yes|no|on|off)$") > 0.5
    is_date = text.share(r"\d[-/. ]+\w+[-/., ]+\d|[a-z]{3}\.? \d") > 0.5
    has_point = text.share(r"\.\d{1,2}$|\.0+$|\d[eE]") > 0
    numeric = [] if stored else ["float"] if has_point else ["int", "float"]
    return ["bool"] * is_bool + numeric + ["timestamp"] * is_date + ["string", "bytes"]


def _refined(guess: Guess, may_be_fractional: bool) -> Guess:
    base, values = guess.kind.base, guess.present
    if guess.kind.depth or not len(values):
        return guess
    if base == "int":
        low, high = (bound.as_py() for bound in pc.min_max(values).values())
        if _TIME_NAME.search(guess.name) and (3e8 < low <= high < 4e9 or 3e11 < low <= high < 4e12):
            base = "timestamp"
        elif (
            may_be_fractional
            and max(-low, high) < 2**24
            and not (guess.is_code or guess.is_unique_id)
        ):
            base = "float"
    elif (
        base == "string"
        and guess.share(rf"(?i)\.({'|'.join(ImageFolder.extensions)})$") > 0.9
        and not guess.share("^https?:")
    ) or (base == "bytes" and image_size(values[0].as_py())):
        base = "image"
    return replace(guess, kind=replace(guess.kind, base=base))
