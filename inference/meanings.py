"""For `init`: what a column of a known type stands for, and what is left in doubt."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..columns.coerce import Cells, coerce
from ..columns.floats import WHOLE_UP_TO
from ..columns.numbers import are_rounded_ids
from ..columns.times import epochs
from ..columns.units import units_of
from ..runtime.images import image_size
from ..schemas.errors import listed, quoted
from ..schemas.spelling import Spelling
from ..sources.image_folder import ImageFolder
from .column_names import NAMING
from .guess import Guess
from .whole_numbers import LEAST_ROWS_FOR_IDS, Verdict, as_label, as_times, meaning_of

_LONGEST_TUPLE, _FEW_LEVELS = 4, 12
_NUMBER_AND_MORE = (
    r"^\s*[<>~]?[-+\d.,:/ ]*\d ?[\pL²³°/+ ]{0,8}\s*$"  # 12 km
    r"|^\PL*(\pL{3},? )?\PL*(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\pL*\PL+\d$"
    r"|^\pL* ?\(-?\d+\.\d+,? -?\d+\.\d+\)$"  # POINT (-73.98 40.81)
)
_STAND_INS = (-99, -999, -9999, -99_999, 999, 9999, 99_999, 999_999)


def note_units(guess: Guess, text: pa.Array) -> None:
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


def judge_numbers(
    guess: Guess, cells: Cells, spelling: Spelling, is_label: bool, may_have_fractions: bool
) -> None:
    """Whole numbers are judged as ints, even where a gap has made floats of them."""
    as_ints = replace(guess.kind, base="int")
    ints, wrong = coerce(cells, as_ints, spelling)
    are_whole = np.array_equal(wrong, guess.wrong)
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


def judge_text(guess: Guess) -> None:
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
