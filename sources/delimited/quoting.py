"""Which bytes of CSV text are inside quotes, found with no Python per cell."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...schemas.errors import DataError
from ..common.records import CR, LF, Records, RowRule, after_next_break, escaped_positions

_SPACE = ord(" ")
_SHORT_BYTES = 1 << 14
_ESCAPE_FIX = "if a backslash escapes a quote, as from Spark, set source.escape: '\\'"


@dataclass(frozen=True)
class Syntax(RowRule):
    delimiter: str
    quote: str
    trim: bool
    escape: str = ""
    escapes_unquoted: bool = True
    """Whether the escape character works outside quotes too."""
    too_long_hint = "Look for an unclosed quote there. "

    @property
    def padding(self) -> bytes:
        """What is trimmed from around a cell. A space that divides cells never is."""
        return b" " if self.trim and self.delimiter != " " else b""

    def first_end(
        self, data: bytes, position: int, is_last: bool, place: Callable[[int], str]
    ) -> int:
        if len(data) < min(position, _SHORT_BYTES) and self._is_well_quoted(data):
            return 0
        quotes = Quotes(data, self)
        if (opened := quotes.unclosed(is_last)) is not None:
            hint = f" Or, {_ESCAPE_FIX}." * (not self.escape and f"\\{self.quote}".encode() in data)
            raise DataError(
                f"{place(opened)}: a quote opens here and is never closed, so the rows after it "
                "would be lost. Close it or, if quotes are ordinary text in this file, set "
                f'source.quote: "".{hint}'
            )
        end = after_next_break(quotes.masked, position)
        while end and (closing := quotes.closing_around(end - 1)):
            end = after_next_break(quotes.masked, closing + 1)
        return end

    def _is_well_quoted(self, data: bytes) -> bool:
        """Whether all quotes plainly enclose whole cells. On short text, it beats NumPy."""
        if not self.quote or (self.escape and self.escape.encode() in data):
            return False
        quote, in_cell = re.escape(self.quote), rf"[^{re.escape(self.delimiter)}\r\n]"
        text = f"[^{quote}]*+"
        cell = f"(?<!{in_cell})(?:{quote}{text}{quote})++(?!{in_cell})"
        return bool(re.fullmatch(f"{text}(?:{cell}{text})*+".encode(), data))

    def records(self, data: bytes) -> Records:
        return Quotes(data, self).records()

    def openings(self) -> tuple[bytes, ...]:
        return (b"", f"{self.quote}\n".encode()) if self.quote else (b"",)

    def without_escaped_breaks(self, data: bytes) -> bytes:
        return Quotes(data, replace(self, quote="")).masked

    def escapes_every_quote(self, text: bytes) -> bool:
        """Whether some quotes stand in mid-cell, and each of those is escaped."""
        is_well_quoted = replace(self, escape="")._is_well_quoted
        return not is_well_quoted(text) and is_well_quoted(Quotes(text, self).masked)


class RowCount(NamedTuple):
    good: int
    bad: int


class Quotes:
    """Follows the same rules as Arrow's parser. The text must begin at the start of a row.

    An even run of quote marks changes nothing. An odd run at the start of a cell opens or closes
    quotes. Any other odd run closes them, or is ordinary text, as in 5" nails.
    """

    def __init__(self, data: bytes, syntax: Syntax) -> None:
        self._data = data
        self._syntax = syntax
        self._chars = np.frombuffer(data, np.uint8)
        self.masked = data
        """The text with a letter in the place of each character that is escaped."""
        self._escaped = np.empty(0, np.int64)
        self.has_plain_escapes = False
        if syntax.escape and syntax.escape.encode() in data:
            self._mask_escaped()
        self._trims = bool(syntax.padding) and b" " in data
        self._opens = self._closes = self.strays = np.empty(0, np.int64)
        """`strays` are closing quotes with more text after them in the cell."""
        if syntax.quote and syntax.quote.encode() in data:
            self._scan(np.flatnonzero(self._chars == ord(syntax.quote)))

    def _mask_escaped(self) -> None:
        """Before any other character, as in \\N or C:\\temp, an escape character is text."""
        syntax, chars = self._syntax, self._chars.copy()
        special = syntax.escape + syntax.quote + f"{syntax.delimiter}\r\n" * syntax.escapes_unquoted
        following = escaped_positions(chars, ord(syntax.escape))
        is_special = np.isin(chars[following], list(special.encode()))
        plain = following[~is_special]
        ends_cell = np.isin(chars.take(plain + 1, mode="clip"), list(special.encode()))
        self.has_plain_escapes = not (ends_cell & (chars[plain] == ord("N"))).all()
        self._escaped = following[is_special]
        chars[self._escaped] = chars[self._escaped - 1] = ord("x")
        self._chars = chars
        self.masked = chars.tobytes()

    def records(self) -> Records:
        found = Records(self.masked, self.outside)
        return Records.at(self._data, found.starts, found.ends) if len(self._escaped) else found

    def for_arrow(self, keeps_spaces: bool = False) -> bytes:
        """Trimmed, and with a second escape character beside each that is text."""
        if not (escape := self._syntax.escape.encode()) or escape not in self._data:
            return self._trimmed(keeps_spaces)
        chars = np.frombuffer(self._data, np.uint8)
        is_text = self._chars == ord(escape)
        if not self._syntax.escapes_unquoted:
            unquoted = self._escaped[self.outside(self._escaped)]
            is_text[unquoted - 1], is_text[unquoted] = True, chars[unquoted] == ord(escape)
        doubled = np.insert(chars, np.flatnonzero(is_text), ord(escape)).tobytes()
        return Quotes(doubled, replace(self._syntax, escapes_unquoted=True))._trimmed(keeps_spaces)

    def _scan(self, marks: np.ndarray) -> None:
        firsts = np.flatnonzero(np.diff(marks, prepend=-2) > 1)
        starts, lengths = marks[firsts], np.diff(firsts, append=len(marks))
        at_cell_start = self._is_edge(self._past_spaces(starts - 1, -1))
        is_odd = lengths % 2 == 1
        toggles = np.cumsum(is_odd & at_cell_start)
        at_last_reset = np.maximum.accumulate(np.where(is_odd & ~at_cell_start, toggles, 0))
        inside_after = (toggles - at_last_reset) % 2 == 1
        inside_before = np.append(False, inside_after[:-1])
        self._opens = starts[inside_after & ~inside_before]
        self._closes = starts[inside_before & ~inside_after]
        ends = (starts + lengths)[~inside_after & (inside_before | at_cell_start)]
        self.strays = ends[~self._is_edge(self._past_spaces(ends, 1))] - 1

    @property
    def any(self) -> bool:
        return bool(len(self._opens))

    def outside(self, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._opens, positions) == np.searchsorted(self._closes, positions)

    def closing_around(self, position: int) -> int | None:
        """Where the quotes close that `position` is in, or the end of the text if they don't."""
        closed = int(np.searchsorted(self._closes, position))
        if np.searchsorted(self._opens, position) == closed:
            return None
        return int(self._closes[closed]) if closed < len(self._closes) else len(self._data)

    def unclosed(self, is_last: bool) -> int | None:
        """Where a quote opens that runs to the end, or over lines to another cell's quote."""
        if len(self.strays) and self.any:
            cells = np.searchsorted(self._closes, self.strays, "right") - 1
            cells = np.unique(cells[cells >= 0])
            run_ends = self.strays[np.searchsorted(self.strays, self._closes[cells])]
            breaks = np.flatnonzero((self._chars == LF) | (self._chars == CR))
            spans = np.searchsorted(breaks, self._closes[cells]) > np.searchsorted(
                breaks, self._opens[cells]
            )
            for cell, end in zip(cells[spans], run_ends[spans], strict=True):
                if not self._data[self._closes[cell] : end].strip(self._syntax.quote.encode()):
                    return int(self._opens[cell])
        return int(self._opens[-1]) if is_last and len(self._opens) > len(self._closes) else None

    def count_rows(self, width: int) -> RowCount:
        """Those that split into so many cells, and those that don't."""
        records = self.records()
        is_good = records.occurrences(self.delimiters()) + 1 == width
        is_good &= records.occurrences(self.strays) == 0
        is_good[-1:] &= len(self._opens) == len(self._closes)
        return RowCount(int(is_good.sum()), int((~is_good & (records.ends > records.starts)).sum()))

    def breaks_inside(self) -> np.ndarray:
        breaks = np.flatnonzero((self._chars == LF) | (self._chars == CR))
        return breaks[~self.outside(breaks)]

    def delimiters(self) -> np.ndarray:
        positions = np.flatnonzero(self._chars == ord(self._syntax.delimiter))
        return positions[self.outside(positions)]

    def _trimmed(self, only_at_quotes: bool) -> bytes:
        """The text without the spaces around cells. Spaces inside quotes stay."""
        if not self._trims:
            return self._data
        chars = self._chars
        is_space = chars == _SPACE
        is_edge = (chars == ord(self._syntax.delimiter)) | (chars == LF) | (chars == CR)
        firsts = np.flatnonzero(is_space & np.append(True, is_edge[:-1]))
        lasts = np.flatnonzero(is_space & np.append(is_edge[1:], True))
        firsts, lasts = firsts[self.outside(firsts)], lasts[self.outside(lasts)]
        if only_at_quotes:
            quote = list(self._syntax.quote.encode())
            firsts = firsts[np.isin(chars.take(self._past_spaces(firsts, 1), mode="clip"), quote)]
            lasts = lasts[np.isin(chars.take(self._past_spaces(lasts, -1), mode="clip"), quote)]
        if not len(firsts) and not len(lasts):
            return self._data
        changes = np.zeros(len(chars) + 1, np.int8)
        changes[firsts] = changes[self._past_spaces(lasts, -1) + 1] = 1
        changes[self._past_spaces(firsts, 1)] = changes[lasts + 1] = -1
        is_kept = np.cumsum(changes[:-1], dtype=np.int8) == 0
        return np.frombuffer(self._data, np.uint8)[is_kept].tobytes()

    def _is_edge(self, positions: np.ndarray) -> np.ndarray:
        chars = self._chars.take(positions, mode="clip")
        is_separator = (chars == ord(self._syntax.delimiter)) | (chars == LF) | (chars == CR)
        return is_separator | (positions < 0) | (positions >= len(self._chars))

    def _past_spaces(self, positions: np.ndarray, step: int) -> np.ndarray:
        """From each position, the nearest one in the direction of `step` that is not a space."""
        if not self._trims:
            return positions
        positions, size = positions.copy(), len(self._chars)
        moving = np.arange(len(positions))
        for _ in range(4):
            at = positions[moving]
            moving = moving[(at >= 0) & (at < size) & (self._chars.take(at, mode="clip") == _SPACE)]
            positions[moving] += step
        if len(moving):
            others = np.concatenate([[-1], np.flatnonzero(self._chars != _SPACE), [size]])
            nearest = np.searchsorted(others, positions[moving], "left" if step > 0 else "right")
            positions[moving] = others[nearest if step > 0 else nearest - 1]
        return positions
