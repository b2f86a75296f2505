"""From cells to their characters or bytes, and back. No cell is padded to the length of another."""

from typing import NamedTuple

from ..builder import INT64, STRING, Tensor, concat, cond, constant, loop, op
from ..lists import Lists, longest, owners_of, places_of, ranges, running, sizes_of, upto
from ..workarounds import character_bytes, character_grid, count, maximum, where


def matches(text: Tensor, pattern: str) -> Tensor:
    """Of the whole text."""
    return op("RegexFullMatch", text, pattern=pattern)


def contains(text: Tensor, pattern: str) -> Tensor:
    return matches(text, rf"\C*(?:{pattern})\C*")


class Text(NamedTuple):
    """Cells as one run of characters, with a "" after each cell."""

    letters: Tensor
    splits: Tensor

    @classmethod
    def of(cls, cells: Tensor) -> "Text":
        """Any mark could be in a cell too. So it joins them twice, and sees where they differ."""

        def halve(_: Tensor, pairs: Tensor) -> list[Tensor]:
            pairs = pairs[::2] + concat(pairs, [["", ""]])[1::2]
            return [pairs.dim() > 1, pairs]

        marked = concat([""], cells).column() + constant(["a", "b"], STRING)
        grid = character_grid(loop(True, [marked], halve)[0].flat())
        first = grid[:1].flat()
        is_end = ~first.equals(grid[1:].flat())
        return cls(where(is_end, constant(""), first)[1:], places_of(is_end))

    def are(self, pattern: str) -> Tensor:
        return matches(self.letters, pattern)

    def between(self, starts: Tensor, ends: Tensor) -> Tensor:
        places, splits = ranges(starts, ends - starts)
        return joined(Lists(self.letters[places], splits))

    def byte_sizes(self) -> Tensor:
        """A cell's end counts as 1."""
        return sum((self.are(rf"\C{{{size},}}").to(INT64) for size in (2, 3, 4)), constant(1))


def joined(pieces: Lists) -> Tensor:
    """Each list's pieces as one text. Each step joins them in pairs."""

    def halve(_: Tensor, items: Tensor, splits: Tensor) -> list[Tensor]:
        halves = maximum((sizes_of(splits) + 1) / 2, 1)
        pairs = running(halves)
        owners = owners_of(pairs)
        first, end = upto(pairs[-1]) * 2 + (splits - pairs * 2)[owners], splits[1:][owners]
        items = concat(items, [""])
        left, right = (items[where(at < end, at, -1)] for at in (first, first + 1))
        return [longest(halves) > 1, left + right, pairs]

    return loop(True, pieces, halve)[0]


def bytes_of(cells: Tensor) -> Lists:
    """As uint32. Each cell has one more at its end, which means nothing."""
    letters, splits = text = Text.of(cells)

    def of_any() -> list[Tensor]:
        sizes = text.byte_sizes()
        data = (character_bytes(letters, sizes).column() >> [0, 8, 16, 24]) & 255
        is_used = (sizes.column() > [0, 1, 2, 3]).flat()
        return [op("Compress", data.flat(), is_used), running(sizes)[splits]]

    is_ascii = count(~matches(cells, r"[\x00-\x7f]*"), [0]).equals(0)
    return Lists(*cond(is_ascii, lambda: [character_bytes(letters, constant(1)), splits], of_any))
