"""For `init`: a column's type and meaning, from its first cells."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..columns.arrays import is_binary, is_list, is_string, leaves, to_bool_array
from ..columns.coerce import Cells, as_written, coerce
from ..columns.floats import WHOLE_UP_TO
from ..columns.logical_types import bases_of
from ..columns.numbers import are_rounded_ids
from ..columns.times import epochs
from ..columns.units import units_of
from ..runtime.images import image_size
from ..schemas.errors import counted, listed, quoted
from ..schemas.spelling import Spelling
from ..schemas.value_type import ValueType
from ..sources.common.objects import as_json, cell_getter
from ..sources.image_folder import ImageFolder
from .column_names import NAMING, Hint, hint_in
from .whole_numbers import LEAST_ROWS_FOR_IDS, Meaning, Verdict, as_label, as_times, meaning_of
from .zones import zone_of

_BAD_CELLS = 0.01
"""A column is still a number or a date with this share of cells that are not."""
_BAD_AMOUNTS, _MANY_AMOUNTS = 0.1, 20
"""So is one with this share, if it has so many distinct numbers. They would be no categories."""
_PYTHON_TYPES: dict[type, str] = {float: "float", np.float32: "float", int: "int", bool: "bool"}
_SEPARATORS = "|;,"
_LONGEST_TUPLE, _FEW_LEVELS = 4, 12
_NUMBER_AND_MORE = (
    r"^\s*[<>~]?[-+\d.,:/ ]*\d ?[\pL²³°/+ ]{0,8}\s*$"  # 12 km
    r"|^\PL*(\pL{3},? )?\PL*(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\pL*\PL+\d$"
    r"|^\pL* ?\(-?\d+\.\d+,? -?\d+\.\d+\)$"  # POINT (-73.98 40.81)
)
_STAND_INS = (-99, -999, -9999, -99_999, 999, 9999, 99_999, 999_999)


@dataclass
class Guess:
    name: str
    kind: ValueType
    values: pa.Array
    """The cells as that type."""
    wrong: np.ndarray | None = None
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


def guess_column(
    name: str, cells: Cells, spelling: Spelling, *, is_partial: bool, is_label: bool
) -> Guess | None:
    """None for what no type fits, such as a list of objects. `is_partial`: there is more data."""
    depth, stored = _structure(cells)
    if not depth and stored in (None, "string") and (depth := _depth_in_text(cells)):
        stored = None
    if depth > 2 or isinstance(getattr(cells, "type", None), pa.OpaqueType):
        return None
    spelling = replace(spelling, decimal=".", unit="") if depth else spelling
    if (
        guess := _first_that_fits(name, cells, ValueType("", depth=depth), stored, spelling)
    ) is None:
        return None
    if not len(guess.present):
        return guess
    if guess.kind.base in ("int", "float"):
        text = leaves(as_written(cells, ValueType("string", depth=depth)))
        if stored in (None, "string") and not depth:
            _note_units(guess, text.filter(guess.values.is_valid()))
        may_have_fractions = stored == "float" or (stored != "int" and is_partial)
        may_have_fractions |= bool(pc.any(pc.match_substring_regex(text, r"[.,]0\d?\D*$")).as_py())
        _judge_numbers(guess, cells, spelling, is_label, may_have_fractions)
    elif guess.kind.is_text and not depth:
        _judge_text(guess)
    if guess.kind.base == "timestamp" and not depth:
        guess.timezone, doubt = zone_of(cells, guess.values)
        guess.doubts += filter(None, [doubt])
    return guess


def _first_that_fits(
    name: str, cells: Cells, shape: ValueType, stored: str | None, spelling: Spelling
) -> Guess | None:
    tried: list[Guess] = []
    for base in _candidates(name, cells, shape.depth, stored):
        kind = replace(shape, base=base, wide=base == "float")
        guess = Guess(name, kind, *coerce(cells, kind, spelling))
        assert guess.wrong is not None
        wrong = int(guess.wrong.sum())
        lacks_items = wrong and _only_lacks_items(cells, kind, spelling)
        if (lacks_items or _is_near_enough(guess, wrong)) and (len(guess.present) or kind.is_text):
            if wrong:
                fault = "have a missing item" if lacks_items else f"are not {kind.with_article()}"
                example = quoted(
                    as_json(cell_getter(cells)(int(guess.wrong.argmax()))).strip('"'), 30
                )
                guess.doubts.append(
                    f"{wrong:,} of the first {len(cells):,} cells {fault}, such as {example}, and "
                    "their rows will be rejected. If they are missing, add them to "
                    "source.missing_values"
                )
            guess.doubts += _why_text(guess, tried)
            return replace(guess, kind=replace(kind, wide=False))
        tried.append(guess)
    return None


def _is_near_enough(guess: Guess, wrong: int) -> bool:
    are_amounts = guess.kind.base == "float" and guess.hint in (None, "amount", "time")
    if wrong and are_amounts and not guess.kind.depth and guess.distinct > _MANY_AMOUNTS:
        return wrong <= _BAD_AMOUNTS * (wrong + len(guess.present))
    if guess.kind.base == "float" and guess.hint in NAMING:
        return not wrong
    return wrong <= _BAD_CELLS * len(guess.values)


def _depth_in_text(cells: Cells) -> int:
    """How deep the lists are that nearly all of its cells spell; 0 if they don't."""
    text = as_written(cells, ValueType("string"))
    if not pc.any(pc.match_substring_regex(text, r"^(\[|\(.*,)")).as_py():
        return 0
    for depth in (1, 2):
        if coerce(text, ValueType("string", depth=depth), Spelling())[1].mean() <= _BAD_CELLS:
            return depth
    return 0


def _only_lacks_items(cells: Cells, kind: ValueType, spelling: Spelling) -> bool:
    """A list of numbers with a NaN in it is rejected, but that doesn't make its column text."""
    if not kind.depth or kind.is_text:
        return False
    lists, wrong = coerce(cells, ValueType("string", depth=kind.depth), Spelling())
    items, wrong_items = coerce(leaves(lists), ValueType(kind.base), spelling)
    return not wrong.any() and not wrong_items.any() and items.null_count < len(items)


def _why_text(guess: Guess, tried: list[Guess]) -> list[str]:
    """For a column that is text though it mostly looks like something else."""
    is_in_doubt = guess.kind.is_text and not guess.kind.depth and guess.hint not in NAMING
    for other in tried if is_in_doubt else ():
        if other.wrong is not None and 0 < 4 * other.wrong.sum() < len(other.present):
            cells = counted(int(other.wrong.sum()), "cell")
            example = quoted(guess.values[int(other.wrong.argmax())].as_py(), 30)
            return [
                f"it is text, as {cells} such as {example} can't be {other.kind.with_article()}. "
                "If those are missing, pass them to --source missing_values=[...]"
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
    text = Guess(name, kind, coerce(cells, kind, Spelling(trim=True))[0])
    if _are_names_of_digits(text):
        return ["string", "bytes"]
    is_bool = text.share("(?i)^(true|false|yes|no|on|off)$") > 0.5
    is_date = text.share(r"\d[-/. ]+\w+[-/., ]+\d|[a-z]{3}\.? \d|\d[년年]") > 0.5
    # A format with types keeps plain digits as text on purpose.
    is_number = not stored or text.share(r"^\d+$") < 1
    return (
        ["bool"] * is_bool + ["float"] * is_number + ["timestamp"] * is_date + ["string", "bytes"]
    )


def _are_names_of_digits(text: Guess) -> bool:
    """Such as 02134, long ids, and the ids that a spreadsheet has rounded."""
    if text.share(r"^\d{16,}$"):
        return not (text.hint == "time" and text.share(r"^1\d{15}(\d{3})?$") > 0.99)
    if are_rounded_ids(text.present).any() and text.hint != "amount":
        return text.share(r"^(\d{6,}|\d([.,]\d+)?E\+\d\d)$") > 0.99
    return text.share(r"^0\d+$") > 0 and text.share(r"^\d+[.,]\d+$") < 0.5


def _note_units(guess: Guess, text: pa.Array) -> None:
    units = units_of(text).unique().drop_null().tolist()
    if len(units) > 1:
        guess.doubts.append(f"it mixes {listed(units)}, which stops a run. Convert it to one")
    elif units and pc.all(pc.match_substring_regex(text, r"^[A-Za-z]+\d+$")).as_py():
        guess.doubts.append(
            f"it is taken for amounts in {units[0]}. For codes, declare it as string"
        )
    elif units:
        guess.notes.append(f"in {units[0]}")
    guess.has_unit = bool(units)


def _judge_numbers(
    guess: Guess, cells: Cells, spelling: Spelling, is_label: bool, may_have_fractions: bool
) -> None:
    """Whole numbers are judged as ints, even where a gap has made floats of them."""
    as_ints = replace(guess.kind, base="int")
    ints, wrong = coerce(cells, as_ints, spelling)
    are_whole = guess.wrong is not None and np.array_equal(wrong, guess.wrong)
    if are_whole:
        guess.kind, guess.values = as_ints, ints
    numbers = guess.present.to_numpy()
    if guess.kind.depth:
        guess.take(_meaning_of_lists(guess) if are_whole else Verdict("amount"))
    elif are_whole and not guess.has_unit:
        guess.take((as_label if is_label else meaning_of)(numbers, guess.hint))
    elif guess.hint == "time":
        guess.take(as_times(numbers, guess.hint) or Verdict("amount"))
    if guess.meaning == "time":
        guess.kind = replace(guess.kind, base="timestamp")
        guess.values = coerce(cells, guess.kind, _as_epochs(numbers, spelling))[0]
    elif guess.meaning == "amount":
        if (may_have_fractions or guess.has_unit) and abs(numbers).max() < WHOLE_UP_TO:
            guess.kind = replace(guess.kind, base="float")
        guess.doubts += _stand_ins(numbers)


def _as_epochs(numbers: np.ndarray, spelling: Spelling) -> Spelling:
    return replace(spelling, epoch_unit=epochs.unit_of(epochs.digit_counts(numbers.astype(float))))


def _meaning_of_lists(guess: Guess) -> Verdict:
    """Ints in lists are mostly ids, but not those of a pair such as a width and a height."""
    is_tuple = 1 < guess.fixed_length <= _LONGEST_TUPLE
    if guess.hint in ("amount", "time") or guess.present.to_numpy().min() < -1:
        return Verdict("amount")
    if guess.hint:
        return Verdict("code")
    if is_tuple:
        return Verdict("amount", "its ints are taken for amounts. For ids, use [vocabulary, pad]")
    return Verdict("code", "its ints are taken for ids. For amounts, use [z_score, pad]")


def _stand_ins(numbers: np.ndarray) -> list[str]:
    """Such as -999, many times and far from all other values."""
    distinct, counts = np.unique(numbers.astype(float), return_counts=True)
    for end, others in ((0, distinct[1:]), (-1, distinct[:-1])) if len(distinct) > 3 else ():
        is_far = abs(others - distinct[end]).min() > np.ptp(others)
        is_common = counts[end] > len(numbers) / 20 and abs(distinct[end]) > 999
        if is_far and counts[end] > 1 and (distinct[end] in _STAND_INS or is_common):
            return [f"if {distinct[end]:.0f} stands for no value, add it to source.missing_values"]
    return []


def _judge_text(guess: Guess) -> None:
    guess.meaning = "code"
    if guess.kind.base == "bytes":
        is_image = bool(image_size(guess.present[0].as_py()))
    else:
        extensions = "|".join(ImageFolder.extensions)
        is_image = guess.share(rf"(?i)\.({extensions})$") > 0.9 and not guess.share("^https?:")
    if is_image:
        guess.kind = replace(guess.kind, base="image")
        return
    if guess.distinct >= max(0.99 * len(guess.values), 2) and guess.hint != "postcode":
        is_prose = guess.kind.base == "string" and (guess.is_free_text or guess.separator)
        if guess.hint == "id" or (len(guess.values) >= LEAST_ROWS_FOR_IDS and not is_prose):
            guess.meaning = "unique id"
    if guess.kind.base == "bytes" or guess.doubts:
        return
    if are_rounded_ids(guess.present).any():
        guess.doubts.append(
            "ids such as 4.00638E+12 have lost digits. Export them again as text or, if they are "
            "amounts, declare it as float"
        )
    elif guess.share(r"^(0\d+|\d{16,})$") and guess.share(r"^\d+$") > 0.5:
        guess.notes.append("text, to keep leading zeros and long ids whole")
    elif (
        guess.distinct > _FEW_LEVELS
        and guess.share(_NUMBER_AND_MORE) > 0.9 > guess.share(r"^\d+$")
        and guess.hint not in NAMING
    ):
        guess.doubts.append(
            f"cells such as {quoted(guess.present[0].as_py(), 30)} are no number or date that "
            "skewless reads, so it is text. If they are one, write them plainly"
        )
