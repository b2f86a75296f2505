"""Which columns each feature comes from, in groups that share no column."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_MOST_ROWS = 16


@dataclass(frozen=True)
class Group:
    columns: list[str]
    features: list[str]
    links: list[tuple[int, int]]
    """From a position among the columns to one among the features."""
    names: str
    """All of them, for the page's filter."""


def lineage(features: Mapping[str, Sequence[str]]) -> list[Group]:
    """`features` has each one's columns. Past some rows, a side ends in a count of the others."""
    readers: dict[str, list[str]] = {}
    for name, columns in features.items():
        for column in columns:
            readers.setdefault(column, []).append(name)
    groups, placed = [], set()
    for first in (name for name in features if name not in placed):
        members, read = [first], dict[str, None]()
        placed.add(first)
        for column in (column for name in members for column in features[name]):
            if column not in read:  # `members` grows as it is walked
                read[column] = None
                members += [name for name in readers[column] if name not in placed]
                placed.update(readers[column])
        groups.append(_group(list(read), members, features))
    return groups


def _group(columns: list[str], members: list[str], features: Mapping[str, Sequence[str]]) -> Group:
    left, right = (
        {name: min(n, _MOST_ROWS - 1) for n, name in enumerate(s)} for s in (columns, members)
    )
    links = {(left[column], right[name]) for name in members for column in features[name]}
    return Group(_cut(columns), _cut(members), sorted(links), " ".join([*columns, *members]))


def _cut(names: list[str]) -> list[str]:
    if len(names) <= _MOST_ROWS:
        return names
    return [*names[: _MOST_ROWS - 1], f"… {len(names) - _MOST_ROWS + 1:,} more"]
