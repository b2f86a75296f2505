"""Errors that users can fix, and the wording of values in them. No traceback is printed."""

import contextlib
import difflib
import inspect
import itertools
import json
import traceback
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

_MOST_ITEMS, _MOST_NAMES, _MOST_FRAMES = 10, 3, 12
json_string = json.encoder.encode_basestring
_names_flags = False


class SkewlessError(Exception):
    """A problem with the user's input. Its message names the place, the cause and the fix.

    Attributes:
        kind: What went wrong, in a word. [`--json`](daily.md#results-and-errors) has it too.
        details: More about it, as JSON data.
    """

    kind = "error"
    exit_status = 1

    def __init__(self, *message: object, **details: Any) -> None:
        super().__init__(*message)
        self.details = details

    def _render_traceback_(self) -> list[str]:
        """What IPython shows. Our own frames would only bury the message."""
        return [printable(f"{type(self).__name__}: {self}")]


class JobError(SkewlessError):
    """The job file, the command line or an argument is wrong."""

    kind = "job"
    exit_status = 2


class UnknownFlag(JobError):
    """Among Beam's flags. The command line words it anew, as it knows its own."""

    def __init__(self, flag: str, known: Sequence[str]) -> None:
        self.flag = flag
        self.known = known
        fix = flag_suggestion(flag, known) or "Give only Beam's pipeline options."
        super().__init__(f"beam_args: unknown flag {flag}. {fix}")


class DataError(SkewlessError):
    """The source data is missing, damaged or has too many bad rows."""

    kind = "data"


class CheckFailed(DataError):
    """The data fails some of the job's checks. `details["checks"]` has the result of each."""

    kind = "check"


class OutputError(SkewlessError):
    """An output can't be opened, written or replaced."""

    kind = "output"


class VerificationError(SkewlessError):
    """What `verify` found wrong, a line each."""

    kind = "verification"


class Crash(SkewlessError):
    """An exception that nothing explains, so a fault of ours."""

    kind = "crash"
    exit_status = 70

    @classmethod
    def of(cls, error: BaseException) -> Self:
        """With its last frames, which a runner may not pass on from a worker."""
        return cls(
            f"skewless crashed: {type(error).__name__}: {shortened(first_line_of(error), 500)}. "
            "Please report it, with the traceback.",
            traceback="".join(traceback.format_exception(error, limit=-_MOST_FRAMES))[-4000:],
        )

    def _render_traceback_(self) -> list[str]:
        return [self.details["traceback"], *super()._render_traceback_()]


class SkewlessWarning(UserWarning):
    """What may be wrong, and a count of rejected rows. A run's are in its manifest too."""


def warn(message: str) -> None:
    """It is shown at the user's own line."""
    frames = traceback.walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    ours = itertools.takewhile(lambda name: name.startswith(("skewless.", "contextlib")), modules)
    warnings.warn(message, SkewlessWarning, stacklevel=1 + len(list(ours)))


class InvalidSetting(ValueError):
    """Raised where the line is unknown; the parser adds it and raises JobError."""

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


def argument(flag: str, in_python: str) -> str:
    """For a message: an argument as its reader would write it."""
    return flag if _names_flags else in_python


@contextlib.contextmanager
def naming_flags() -> Iterator[None]:
    """For the command line. It holds in all threads, as a local run's workers are threads."""
    global _names_flags
    _names_flags = True
    try:
        yield
    finally:
        _names_flags = False


def quoted(value: object, limit: int = 80) -> str:
    """A user's text for a message: in quotes, on one line, with control characters escaped."""
    text = str(value)
    return printable(json_string(shortened(text, limit)))


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def printable(text: str) -> str:
    """Escapes whatever a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def one_line(text: str) -> str:
    """As `printable`, with line breaks escaped too."""
    return printable(text).replace("\n", "\\n")


def suggestion(
    word: object, choices: Iterable[str], otherwise: str = "", lead: str = "Choose from"
) -> str:
    """The fix for an unknown name: the nearest choice, or else `otherwise` or the choices."""
    by_lower = {choice.lower(): choice for choice in choices}
    if near := difflib.get_close_matches(str(word).lower(), by_lower, n=1):
        return f"Did you mean {quoted(by_lower[near[0]])}?"
    if otherwise:
        return otherwise
    if not by_lower:
        return "There are none to choose from."
    names = [shortened(name, 40) for name in list(by_lower.values())[:30]]
    return f"{lead}: {printable(', '.join(names))}{', …' if len(by_lower) > 30 else '.'}"


def flag_suggestion(flag: str, known: Iterable[str]) -> str | None:
    near = difflib.get_close_matches(flag, list(known), n=1, cutoff=0.75)
    return f"Did you mean {near[0]}?" if near else None


def listed(names: Sequence[str]) -> str:
    """The first few in quotes, and how many more there are."""
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(quoted(name) for name in names[:_MOST_NAMES]) + more


def first_line_of(cause: object) -> str:
    """A library's message, to go into one of our sentences."""
    return str(cause).strip().split("\n")[0].rstrip(".")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def brief(value: object) -> str:
    """A fitted value or an option, with long lists and texts cut short."""
    if isinstance(value, dict):
        return f"({len(value):,} entries)"
    if isinstance(value, list | tuple):
        more = [f"… {len(value) - _MOST_ITEMS:,} more"] if len(value) > _MOST_ITEMS else []
        return f"[{', '.join([*map(brief, value[:_MOST_ITEMS]), *more])}]"
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.5g}"
    value = value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
    return quoted(value, 30) if isinstance(value, str) else str(value)
