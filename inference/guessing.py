"""For `init`: the type of a column, from its first cells."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..columns.arrays import is_binary, is_list, is_string, leaves
from ..columns.coerce import Cells, as_written, coerce
from ..columns.logical_types import bases_of
from ..columns.numbers import are_rounded_ids
from ..schemas.errors import counted, quoted
from ..schemas.spelling import Spelling
from ..schemas.value_type import ValueType
from ..sources.common.objects import as_json, cell_getter
from .column_names import NAMING
from .guess import Guess
from .meanings import judge_numbers, judge_text, note_units
from .zones import zone_of

_BAD_CELLS = 0.01
"""A column is still a number or a date with this share of cells that are not."""
_BAD_AMOUNTS, _MANY_AMOUNTS = 0.1, 20
"""So is one with this share, if it has so many distinct numbers. They would be no categories."""
_PYTHON_TYPES: dict[type, str] = {float: "float", np.float32: "float", int: "int", bool: "bool"}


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
            note_units(guess, text.filter(guess.values.is_valid()))
        may_have_fractions = stored == "float" or (stored != "int" and is_partial)
        may_have_fractions |= bool(pc.any(pc.match_substring_regex(text, r"[.,]0\d?\D*$")).as_py())
        judge_numbers(guess, cells, spelling, is_label, may_have_fractions)
    elif guess.kind.is_text and not depth:
        judge_text(guess)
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
        if 0 < 4 * other.wrong.sum() < len(other.present):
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
    text = Guess(name, kind, *coerce(cells, kind, Spelling(trim=True)))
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
