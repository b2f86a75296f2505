"""For `init`: a column's type and role, from its first cells."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..columns.arrays import is_binary, is_list, is_string, leaves, to_bool_array
from ..columns.coerce import Cells, as_written, coerce
from ..columns.logical_types import bases_of
from ..runtime.images import image_size
from ..schemas.errors import counted, quoted
from ..schemas.spelling import MISSING_WORDS, Spelling
from ..schemas.value_type import ValueType
from ..sources.image_folder import ImageFolder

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
_NAME_OF_DIGITS = r"^\s*(0\d+|\d{16,})\s*$"
"""02134 and long ids are names, not amounts."""
_LEAST_ROWS_FOR_IDS = 10
_PYTHON_TYPES: dict[type, str] = {float: "float", np.float32: "float", int: "int", bool: "bool"}
_SEPARATORS = "|;,"


@dataclass
class Guess:
    name: str
    kind: ValueType
    values: pa.Array
    """The cells as that type."""
    notes: list[str] = field(default_factory=list)
    wrong: np.ndarray | None = None
    """A mask of the cells that are not of that type."""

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

    @property
    def is_free_text(self) -> bool:
        words = pc.mean(pc.count_substring(self.present, " ")).as_py() or 0
        return words >= 8 or (
            words >= 2 and self.distinct > 0.5 * len(self.present) >= _LEAST_ROWS_FOR_IDS / 2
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
    if not depth and stored in (None, "string") and (depth := _depth_in_text(cells)):
        stored, spelling = None, replace(spelling, decimal=".")
    if depth > 2 or isinstance(getattr(cells, "type", None), pa.OpaqueType):
        return None
    tried: list[tuple[str, np.ndarray]] = []
    for base in _candidates(name, cells, depth, stored):
        kind = ValueType(base, depth=depth)
        values, wrong = coerce(cells, kind, spelling)
        guess = Guess(name, kind, values, wrong=wrong)
        lacks_items = wrong.any() and _only_lacks_items(cells, kind, spelling)
        fits = lacks_items or wrong.sum() <= _BAD_CELLS * len(wrong)
        if fits and (len(guess.present) or base == "string"):
            if wrong.any():
                fault = "have a missing item" if lacks_items else f"are not {kind.with_article()}"
                guess.notes.append(
                    f"{wrong.sum()} of the first {len(wrong):,} cells {fault}, and their rows "
                    "will be rejected"
                )
            guess.notes += _why_text(guess, tried, stored)
            guess = _refined(guess, stored is None and is_partial)
            has_gaps = values.null_count > wrong.sum() or is_partial
            optional = has_gaps and not depth and guess.kind.base != "image"
            return replace(guess, kind=replace(guess.kind, optional=optional))
        tried.append((kind.with_article(), wrong))
    return None


def missing_words_in(cells: Cells, listed: tuple[str, ...]) -> list[str]:
    """Those that it has of the words that are missing in a number column, and values in text."""
    found = set(pc.unique(as_written(cells, ValueType("string"))).tolist())
    return [word for word in MISSING_WORDS if word in found and word not in listed]


def _depth_in_text(cells: Cells) -> int:
    """How deep the lists are that nearly all of its cells spell; 0 if they don't."""
    text = as_written(cells, ValueType("string"))
    if not pc.any(pc.starts_with(text, "[")).as_py():
        return 0
    for depth in (1, 2):
        if coerce(text, ValueType("string", depth=depth), Spelling())[1].mean() <= _BAD_CELLS:
            return depth
    return 0


def _only_lacks_items(cells: Cells, kind: ValueType, spelling: Spelling) -> bool:
    """A list of numbers with a NaN in it is rejected, but that doesn't make its column text."""
    if not kind.depth or kind.is_text:
        return False
    lists, wrong = coerce(cells, replace(kind, base="string"), Spelling())
    items, wrong_items = coerce(leaves(lists), ValueType(kind.base), spelling)
    return not wrong.any() and not wrong_items.any() and items.null_count < len(items)


def _why_text(guess: Guess, tried: list[tuple[str, np.ndarray]], stored: str | None) -> list[str]:
    """For a column that is text though it mostly looks like something else."""
    if not guess.kind.is_text or not len(guess.present):
        return []
    if stored is None and guess.share(_NAME_OF_DIGITS):
        return ["text, to keep leading zeros and long ids whole"] * (guess.share(r"^\d+$") > 0.5)
    for kind, wrong in tried[::-1]:
        if 0 < wrong.sum() < (len(wrong) - guess.values.null_count) / 2:
            example = quoted(guess.values[int(wrong.argmax())].as_py(), 30)
            return [
                f"text, as {counted(int(wrong.sum()), 'cell')} such as {example} can't be {kind}"
            ]
    return []


def _structure(cells: Cells) -> tuple[int, str | None]:
    """How deep its lists are, and its base type if the format stores one."""
    depth = 0
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        kind = cells.type
        while is_list(kind):
            depth, kind = depth + 1, kind.value_type
        if is_binary(kind):
            return depth, None
        if pa.types.is_decimal(kind) and not kind.scale:
            return depth, "int"
        return depth, "string" if is_string(kind) else next(iter(bases_of(kind)), "string")
    items: list[Any] = list(cells)
    while lists := [item for item in items if isinstance(item, list)]:
        depth, items = depth + 1, [inner for item in lists for inner in item]
    kinds = {type(item) for item in items if item is not None}
    bases = {_PYTHON_TYPES.get(kind) for kind in kinds}
    return depth, "float" if bases == {"int", "float"} else bases.pop() if len(bases) == 1 else None


def _candidates(name: str, cells: Cells, depth: int, stored: str | None) -> list[str]:
    if stored not in (None, "string"):
        return [str(stored), "string"]
    kind = ValueType("string", depth=depth)
    text = Guess(name, kind, coerce(cells, kind, Spelling())[0])
    if text.share(_NAME_OF_DIGITS):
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
            guess.notes.append("its ints are taken for epoch times, by its name")
        elif (
            may_be_fractional
            and max(-low, high) < 2**24
            and not (guess.is_code or guess.is_unique_id)
        ):
            base = "float"
            guess.notes.append("whole numbers so far, and float in case later ones are not")
    elif (
        base == "string"
        and guess.share(rf"(?i)\.({'|'.join(ImageFolder.extensions)})$") > 0.9
        and not guess.share("^https?:")
    ) or (base == "bytes" and image_size(values[0].as_py())):
        base = "image"
    return replace(guess, kind=replace(guess.kind, base=base))
