"""RE2's GlobalReplace, which ONNX lacks, in time and memory that grow only with the text.

It finds the match that would start at every place at once. Going through the pattern from its end,
it keeps a row for each place: where the rest of the pattern would end if it started there, or -1,
and then the start and the end of each group.
"""

import re

import numpy as np

from ..builder import INT64, Tensor, concat, constant, loop, op
from ..lists import Lists, last_marked, next_marked, patched, places_of, running, tally, upto
from ..workarounds import maximum, minimum, where
from .characters import Text, contains, joined
from .patterns import Anchor, Letters, Part, parsed

_ENDS_QUOTED = r"(?s)(?:[^\\]|\\[^Q]|\\Q(?:(?!\\E).)*\\E)*\\Q(?:(?!\\E).)*"


def replaced(cells: Tensor, pattern: str, rewrite: str) -> Tensor:
    """Only the cells that have a match are taken apart."""
    parts = re.findall(r"(?s)\\(\d)|\\(\\)|([^\\]+)", rewrite)
    template = [int(group) if group else slash + text for group, slash, text in parts]
    groups = sorted({part for part in template if isinstance(part, int) and part})
    tree = parsed(pattern, groups)
    closed = pattern + r"\E" * bool(re.fullmatch(_ENDS_QUOTED, pattern))
    return patched(
        cells,
        contains(cells, closed),
        lambda rows: _Matcher(Text.of(cells[rows]), groups).replaced(tree, template),
    )


def split(cells: Tensor, pattern: str) -> Lists:
    """At each match, which is never empty. As in Python, "" has one piece."""
    text = Text.of(cells)
    starts, found = _Matcher(text, []).matches(parsed(pattern, ()))
    size = text.letters.dim()
    is_first = tally(concat(text.splits[:-1], _column(found, 0)), size) > 0
    is_after = tally(concat(text.splits[1:] - 1, starts), size) > 0
    return Lists(
        text.between(places_of(is_first), places_of(is_after)), running(is_first)[text.splits]
    )


class _Matcher:
    def __init__(self, text: Text, groups: list[int]) -> None:
        self._text = text
        self._size = text.letters.dim()
        self._places = upto(self._size)
        self._columns = {group: 1 + 2 * number for number, group in enumerate(groups)}
        self._width = 1 + 2 * len(groups)

    def matches(self, tree: Part) -> tuple[Tensor, Tensor]:
        """The start of each, and its row."""
        ends_here = where(constant(np.arange(self._width) == 0), self._places.column(), -1)
        found = self._before(tree, ends_here)
        starts = self._leftmost(_column(found, 0))
        return starts, found[starts]

    def replaced(self, tree: Part, template: list[int | str]) -> Tensor:
        starts, found = self.matches(tree)
        ends, new = _column(found, 0), op("Expand", "", starts.shape())
        for part in template:
            if isinstance(part, str):
                new = new + part
            elif part:
                first, last = (maximum(_column(found, self._columns[part] + n), 0) for n in (0, 1))
                new = new + self._text.between(first, last)
            else:
                new = new + self._text.between(starts, ends)
        is_matched = op("CumSum", tally(starts, self._size) - tally(ends, self._size), 0) > 0
        pieces = where(is_matched, constant(""), self._text.letters)
        pieces = op("ScatterElements", pieces, starts, new + pieces[starts])
        return joined(Lists(pieces, self._text.splits))

    def _leftmost(self, ends: Tensor) -> Tensor:
        """The starts of the matches that a search from the left finds, one after another."""
        starts, numbers = places_of(ends >= 0), running(ends >= 0)
        after, count = ends[starts], starts.dim()
        # An empty match can't follow another match directly.
        following = concat(numbers[after + ends[after].equals(after).to(INT64)], count.flat())

        def double(_: Tensor, chain: Tensor, jumps: Tensor) -> list[Tensor]:
            chain = concat(chain, jumps[chain])
            return [chain[-1] < count, chain, jumps[jumps]]

        chain = loop(True, [constant([0]), following], double)[0]
        return starts[op("Compress", chain, chain < count)]

    def _before(self, part: Part, rest: Tensor) -> Tensor:
        """The rows for `part` and then the rest of the pattern, from those for the rest."""
        if isinstance(part, Anchor):
            return where(self._holds(part.sign).column(), rest, -1)
        if isinstance(part, Letters):
            fits, stop = self._stops(part, _column(rest, 0) >= 0)
            return where(fits.column(), rest[where(fits, stop, 0)], -1)
        rest, options = self._noted(rest, part.group, 1), []
        for sequence in part.options:
            options.append(rest)
            for inner in reversed(sequence):
                options[-1] = self._before(inner, options[-1])
        found = options.pop()
        for earlier in reversed(options):
            found = where((_column(earlier, 0) >= 0).column(), earlier, found)
        return self._noted(found, part.group, 0)

    def _noted(self, rows: Tensor, group: int | None, side: int) -> Tensor:
        """With the group's start or end at each row's place, unless a later copy of it has one."""
        if group is None:
            return rows
        is_own = np.arange(self._width) == self._columns[group] + side
        return where((rows < 0) & is_own, self._places.column(), rows)

    def _stops(self, part: Letters, goes_on: Tensor) -> tuple[Tensor, Tensor]:
        """Whether a run of these letters leads to a place that goes on, and the preferred one."""
        is_letter, least = self._text.are(part.pattern), self._places + part.least
        if part.least == part.most == 1:
            return is_letter, least
        most = next_marked(~is_letter)[:-1]
        if part.most is not None:
            most = minimum(most, self._places + part.most)
        if part.is_lazy:
            stop = next_marked(goes_on)[minimum(least, self._size)]
        else:
            stop = last_marked(goes_on)[most]
        return (stop >= least) & (stop <= most), stop

    def _holds(self, sign: str) -> Tensor:
        here = self._text.are({r"\b": r"\w", "^": r"\n?", "$": r"\n?"}.get(sign, ""))
        before = concat([sign != r"\b"], here[:-1])
        if sign == r"\b":
            return op("Xor", here, before)
        return before if sign in (r"\A", "^") else here


def _column(rows: Tensor, number: int) -> Tensor:
    return op("Gather", rows, number, axis=1)
