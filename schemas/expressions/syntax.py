"""An expression's text as Python's syntax tree, and the place of each part in it."""

import ast
import re
import warnings

from ..errors import InvalidSetting, quoted

MAX_CHARACTERS = 10_000
_SHOWN_CHARACTERS = 30
_STRING_OR_DATE = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|(\b(?:19|20)\d\d-\d\d-\d\d)""")
DATE_IN_QUOTES = 'Put a date in quotes, as in "2025-01-31".'


class Text:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise InvalidSetting(
                f"expr has {len(text):,} characters, and {MAX_CHARACTERS:,} is the limit. "
                "Divide it into several features."
            )
        self._text = text.replace("\r", " ").rstrip()
        # In brackets it may be indented, and span lines.
        self._lines = f"({self._text}\n)".split("\n")

    def parsed(self) -> ast.expr:
        if not self._text:
            raise InvalidSetting('expr is empty. Write one, as in expr: "miles / hours".')
        if date := next((m for m in _STRING_OR_DATE.finditer(self._text) if m[1]), None):
            raise self._error_at(date.start(), f"this would be a subtraction. {DATE_IN_QUOTES}")
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse("\n".join(self._lines), mode="eval").body
        except SyntaxError as error:
            raise self._syntax_error(error) from None
        except (ValueError, RecursionError, MemoryError):
            raise self._error_at(0, "it is too deeply nested, or not text. Simplify it.") from None
        if self._start(tree) < 0:  # it took our bracket for its own
            stray = max(self._text.find(")"), 0) if not isinstance(tree, ast.Tuple) else 0
            raise self._error_at(stray, "this is not one expression. Check brackets and commas.")
        return tree

    def of(self, part: ast.expr) -> str:
        """As it was typed. Python's own names are normalized, which would change a column's."""
        end = self._index(part.end_lineno or 1, part.end_col_offset or 0)
        return self._text[self._start(part) : end]

    def error(self, part: ast.expr, message: str) -> InvalidSetting:
        return self._error_at(self._start(part), message)

    def _start(self, part: ast.expr) -> int:
        return self._index(part.lineno, part.col_offset)

    def _index(self, line: int, byte: int) -> int:
        return self._line_start(line) + len(self._lines[line - 1].encode()[:byte].decode())

    def _line_start(self, line: int) -> int:
        return sum(len(earlier) + 1 for earlier in self._lines[: line - 1]) - 1

    def _syntax_error(self, error: SyntaxError) -> InvalidSetting:
        index = self._line_start(error.lineno or 1) + (error.offset or 1) - 1
        if self._text.count("(") != self._text.count(")"):
            return self._error_at(index, "its brackets don't pair up. Add or remove one.")
        cause = "it ends too soon" if index >= len(self._text) else error.msg.split(". ")[0]
        fix = 'Write it as Python, with == and `and`, and a name with spaces as col("a b").'
        return self._error_at(index, f"{cause.rstrip('.?')}. {fix}")

    def _error_at(self, index: int, message: str) -> InvalidSetting:
        index = min(max(index, 0), len(self._text) - 1)
        rest = quoted(self._text[index:], _SHOWN_CHARACTERS)
        return InvalidSetting(f"expr, at character {index + 1} ({rest}): {message}")
