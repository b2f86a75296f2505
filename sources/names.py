"""Which of a table's columns, or of a row's keys, a column of the job is read from."""

from __future__ import annotations

import functools
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from ..schemas.errors import DataError, quoted, suggestion


@functools.lru_cache(1 << 16)
def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def match_columns(wanted: Sequence[str], found: Sequence[str], place: str) -> dict[str, int]:
    """The positions of those that are there: by name, or else ignoring case and outer spaces."""
    unique = {name: position for position, name in enumerate(found)}
    if len(unique) == len(found) and all(name in unique for name in wanted):
        return {name: unique[name] for name in wanted}
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, name in enumerate(found):
        exact.setdefault(name, []).append(position)
        if name not in wanted:
            loose.setdefault(folded(name), []).append(position)
    positions = {}
    for name in wanted:
        matches = exact.get(name) or loose.get(folded(name), [])
        if len(matches) > 1:
            raise DataError(
                f"{place}: {len(matches)} columns are named {quoted(name)}. Rename all but one."
            )
        if matches:
            positions[name] = matches[0]
    return positions


def no_column(
    name: str, wanted: Collection[str], found: Iterable[str], place: str, hint: str = ""
) -> DataError:
    unused = [other for other in found if other not in wanted]
    lead = "Add it to the data, or use one of the columns that the job doesn't read"
    fix = suggestion(name, unused, lead=lead) if unused else "Add it to the data."
    return DataError(f"{place}: there is no column {quoted(name)}. {fix}{hint}")
