"""Lower and upper case, by tables that are taken from TensorFlow as the file is made."""

import functools
import itertools
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from ..builder import STRING, Tensor, concat, constant
from ..lists import Lists, last_marked, next_marked, owners_of, patched, running
from ..tables import Entries, Tables, salt_of
from ..workarounds import where
from .characters import Text, contains, joined

_WITH_CASE_RULES = (range(0xD800), range(0xE000, 0x20000), range(0xE0000, 0xE1000))
"""The other planes have only ideographs and private characters."""


def recased(cells: Tensor, name: str, encoding: str) -> Tensor:
    """`name` is that of a function in tf.strings."""
    pattern, table = _changes(name, encoding)

    def changed(rows: Tensor) -> Tensor:
        text = Text.of(cells[rows])
        found = table.find(text.letters, constant(salt_of(0)))
        letters = where(found < 0, text.letters, _new_forms(name, encoding)[found])
        if name == "lower" and encoding:
            letters = _with_final_sigmas(letters, text)
        if encoding:  # TensorFlow then takes a NUL for the end of the text
            nuls = running(text.letters.equals("\0"))
            letters = where(nuls[1:].equals(nuls[text.splits][owners_of(text.splits)]), letters, "")
        return joined(Lists(letters, text.splits))

    return patched(cells, contains(cells, pattern), changed)


def _with_final_sigmas(lowered: Tensor, text: Text) -> Tensor:
    """Σ becomes ς after a letter and before none. Accents and apostrophes are looked past."""
    cased, ignored = _sigma_context()

    def sigmas(at: Tensor) -> Tensor:
        counts, is_cased = ~text.are(ignored), text.are(cased)
        before = concat([-1], last_marked(counts))[at]  # -1 finds the last cell's end
        is_final = is_cased[before] & ~is_cased[next_marked(counts)[at + 1]]
        return where(is_final, constant("ς"), "σ")

    return patched(lowered, text.letters.equals("Σ"), sigmas)


@functools.cache
def _alphabet() -> np.ndarray:
    return np.array([chr(n).encode() for n in itertools.chain(*_WITH_CASE_RULES)], STRING)


@functools.cache
def _pairs(name: str, encoding: str) -> tuple[np.ndarray, np.ndarray]:
    new = getattr(tf.strings, name)(_alphabet(), encoding).numpy()
    return _alphabet()[new != _alphabet()], new[new != _alphabet()]


@functools.cache
def _changes(name: str, encoding: str) -> tuple[str, Tables]:
    old = _pairs(name, encoding)[0]
    return _any_of(old), Tables([Entries(salt_of(0), old, np.arange(len(old)))])


@functools.cache
def _new_forms(name: str, encoding: str) -> Tensor:
    return constant(_pairs(name, encoding)[1])


@functools.cache
def _sigma_context() -> tuple[str, str]:
    def ends_word(start: str) -> np.ndarray:
        lowered = tf.strings.lower(tf.strings.join([start, _alphabet(), "Σ"]), "utf-8")
        return tf.strings.regex_full_match(lowered, "(?s).*ς").numpy()

    is_cased = ends_word("")
    return _any_of(_alphabet()[is_cased]), _any_of(_alphabet()[ends_word("a") & ~is_cased])


def _any_of(letters: Iterable[bytes]) -> str:
    """A class of these, which are in order."""
    codes = np.array([ord(letter.decode()) for letter in letters])
    runs = np.split(codes, np.flatnonzero(np.diff(codes) > 1) + 1)
    return "[" + "".join(rf"\x{{{run[0]:x}}}-\x{{{run[-1]:x}}}" for run in runs) + "]"
