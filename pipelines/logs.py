"""Quiets the loggers of skewless's dependencies during a run, and nothing of the host's."""

import contextlib
import importlib
import logging
import os
import threading
from collections.abc import Iterator

_LOGGERS = ("absl", "apache_beam", "gcsfs", "s3fs", "tensorflow", "tensorflow_transform", "tfx_bsl")
_NATIVE_LEVEL = "TF_CPP_MIN_LOG_LEVEL"

_lock = threading.Lock()
_runs = 0
_undo = contextlib.ExitStack()


@contextlib.contextmanager
def quiet_dependencies() -> Iterator[None]:
    """Runs may overlap in threads: the first one quiets the loggers, and the last restores them."""
    global _runs
    with _lock:
        _runs += 1
        if _runs == 1:
            _quiet(_undo)
    try:
        yield
    finally:
        with _lock:
            _runs -= 1
            if not _runs:
                _undo.close()


def _quiet(undo: contextlib.ExitStack) -> None:
    with contextlib.suppress(ModuleNotFoundError):  # as in the small install
        importlib.import_module("absl.logging")  # so that its logger gets its own class
    for logger in map(logging.getLogger, _LOGGERS):
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
    root = logging.getLogger()
    root.addFilter(_is_not_from_a_dependency)
    undo.callback(root.removeFilter, _is_not_from_a_dependency)
    if not root.handlers and logging.lastResort:
        # Beam would add a handler for good. This one is what Python uses when there is none.
        root.addHandler(logging.lastResort)
        undo.callback(root.removeHandler, logging.lastResort)
    if _NATIVE_LEVEL not in os.environ:
        os.environ[_NATIVE_LEVEL] = "3"
        undo.callback(os.environ.pop, _NATIVE_LEVEL, None)


def _is_not_from_a_dependency(record: logging.LogRecord) -> bool:
    """Beam logs some things straight to the root logger."""
    package = record.pathname.partition(f"-packages{os.sep}")[2].partition(os.sep)[0]
    return package not in _LOGGERS
