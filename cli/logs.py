"""Silences the whole process, which the command may do and the library may not."""

import contextlib
import functools
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any, Literal, TextIO

from ..schemas.errors import SkewlessWarning, printable


@contextlib.contextmanager
def command_logs(verbose: bool) -> Iterator[None]:
    if verbose:
        logging.basicConfig(level=logging.INFO)
        with _own_warnings_shown(None):
            yield
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    logging.disable(logging.CRITICAL)
    try:
        with _without_native_stderr(), _own_warnings_shown("ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


@contextlib.contextmanager
def _own_warnings_shown(for_others: Literal["ignore"] | None) -> Iterator[None]:
    show_other = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if category is SkewlessWarning:
            print(printable(f"warning: {message}"), file=sys.stderr)
        else:
            show_other(message, category, *place, **more)

    with warnings.catch_warnings(action=for_others):
        warnings.simplefilter("always", SkewlessWarning)
        warnings.showwarning = show
        yield


@contextlib.contextmanager
def _without_native_stderr() -> Iterator[None]:
    """TensorFlow's C++ writes to descriptor 2 at any log level. Python's stderr stays visible."""
    python_stderr = _copy_of_stderr() if sys.stderr is sys.__stderr__ else sys.stderr
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as null:
            os.dup2(null.fileno(), 2)
        with contextlib.redirect_stderr(python_stderr):
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@functools.cache
def _copy_of_stderr() -> TextIO:
    """Never closed, as log handlers that are made meanwhile keep it."""
    return os.fdopen(os.dup(2), "w", 1, sys.stderr.encoding, "backslashreplace")
