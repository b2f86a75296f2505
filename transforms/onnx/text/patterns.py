"""Parses a valid RE2 pattern, as far as its structure. RE2 itself still tests each character."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass

from ..builder import NoRule

_MOST_COPIES = 16
_TOKEN = re.compile(
    r"""(?sx)
    (?P<flags> \(\? [imsU-]* [:)] ) | (?P<group> \( (?:\?P?<\w+>)? )
    | (?P<repeat> (?: [*+?] | \{\d+(?:,\d*)?\} ) \?? )
    | (?P<anchor> [$^] | \\[AzbBC] ) | \\Q (?P<quoted>.*?) (?:\\E|\Z)
    | \[ \^? \]? (?: \[:\^?[a-z]+:\] | \\. | [^]] )* \]
    | \\ (?: [pPx]\{[^}]*\} | [pP]. | x.. | [0-7]{1,3} | . ) | .
    """
)


@dataclass(frozen=True)
class Letters:
    """From `least` to `most` characters, each of which matches `pattern`."""

    pattern: str
    least: int = 1
    most: int | None = 1
    is_lazy: bool = False


@dataclass(frozen=True)
class Anchor:
    """One of \\A, \\z and \\b, or the ^ or $ of a line."""

    sign: str


@dataclass(frozen=True)
class Choice:
    """The first of these sequences that leads to a match."""

    options: tuple[tuple[Part, ...], ...]
    group: int | None = None


Part = Letters | Anchor | Choice


def parsed(pattern: str, groups: Collection[int]) -> Part:
    """Only these groups are captured."""
    return _Parser(pattern, groups).choice(frozenset(), None)


class _Parser:
    def __init__(self, pattern: str, wanted: Collection[int]) -> None:
        self._tokens = _TOKEN.finditer(pattern)
        self._wanted = wanted
        self._groups = 0

    def choice(self, flags: frozenset[str], group: int | None) -> Part:
        """Up to the end, or the next closing bracket."""
        options: list[list[Part]] = [[]]
        for token in self._tokens:
            text, parts = token[0], options[-1]
            if text == ")":
                break
            if text == "|":
                options.append([])
            elif token["flags"]:
                on, _, off = text[2:-1].partition("-")
                changed = flags.union(on).difference(off)
                if text.endswith(")"):
                    flags = changed
                else:
                    parts.append(self.choice(changed, None))
            elif token["group"]:
                self._groups += 1
                is_wanted = self._groups in self._wanted
                parts.append(self.choice(flags, self._groups if is_wanted else None))
            elif token["repeat"]:
                parts.append(_repeated(parts.pop(), text, "U" in flags))
            elif token["anchor"]:
                parts.append(_anchor(text, "m" in flags))
            elif (quoted := token["quoted"]) is not None:
                parts += [_letter(rf"\x{{{ord(letter):x}}}", flags) for letter in quoted]
            else:
                parts.append(_letter(text, flags))
        singles = [own[0] for own in options if len(own) == 1 and isinstance(own[0], Letters)]
        if group is None and len(singles) == len(options) and all(map(_is_one, singles)):
            return Letters("|".join(single.pattern for single in singles))
        return Choice(tuple(map(tuple, options)), group)


def _is_one(letters: Letters) -> bool:
    return letters.least == letters.most == 1


def _letter(text: str, flags: frozenset[str]) -> Letters:
    return Letters(f"(?{''.join(sorted(flags & {'i', 's'}))}:{text})")


def _anchor(sign: str, has_lines: bool) -> Anchor:
    if sign in (r"\B", r"\C"):
        raise NoRule(f"{sign}, which can match inside a character")
    return Anchor(sign if has_lines else {"^": r"\A", "$": r"\z"}.get(sign, sign))


def _repeated(part: Part, sign: str, swaps_greed: bool) -> Part:
    is_lazy = len(sign) > 1 and sign.endswith("?")
    counts = {"*": "0,", "+": "1,", "?": "0,1"}.get(sign[0], sign.strip("{}?")).split(",")
    least, most = int(counts[0]), int(counts[-1]) if counts[-1] else None
    is_lazy ^= swaps_greed
    if isinstance(part, Letters) and _is_one(part):
        return Letters(part.pattern, least, most, is_lazy)
    if most is None or most > _MOST_COPIES:
        raise NoRule(f"a group that repeats with {sign}")
    optional: tuple[Part, ...] = ()
    for _ in range(most - least):
        optional = (Choice(((part, *optional), ())[:: -1 if is_lazy else 1]),)
    return Choice(((*[part] * least, *optional),))
