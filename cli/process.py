"""Settings and silence for the whole process, which the command may impose and the library not."""

import atexit
import contextlib
import ctypes
import functools
import gc
import logging
import os
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Literal, NoReturn, TextIO

from ..schemas.errors import Crash, SkewlessWarning, printable
from ..schemas.lazy import skipped_extras
from ..schemas.private_apis import OPTIONAL_IMPORTS
from ..storage.disk import Scratch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MAPPED_FROM = 32 << 20


@contextlib.contextmanager
def command_logs(verbose: bool) -> Iterator[list[str]]:
    """It gives the list of our own warnings, which fills as they are shown."""
    if verbose:
        logging.basicConfig(level=logging.INFO)
        with _own_warnings_shown(None) as shown:
            yield shown
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    logging.disable(logging.CRITICAL)
    try:
        with _without_native_stderr(), _own_warnings_shown("ignore") as shown:
            yield shown
    finally:
        logging.disable(logging.NOTSET)


@contextlib.contextmanager
def _own_warnings_shown(for_others: Literal["ignore"] | None) -> Iterator[list[str]]:
    show_other, shown = warnings.showwarning, list[str]()

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if category is SkewlessWarning:
            shown.append(str(message))
            print(printable(f"warning: {message}"), file=sys.stderr)
        else:
            show_other(message, category, *place, **more)

    with warnings.catch_warnings(action=for_others):
        warnings.simplefilter("always", SkewlessWarning)
        warnings.showwarning = show
        yield shown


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


def reserve_stdout() -> TextIO:
    """Only the result writes there. What a library or a child process prints goes to stderr."""
    reserved = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return reserved


def tune_memory() -> None:
    """Has the allocators reuse one batch's buffers for the next, rather than map fresh pages."""
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "500")  # Arrow's, in milliseconds
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # it has its own, and no op here gains
    # The imports make a million objects and little garbage, so the first collection waits for them.
    gc.set_threshold(1_200_000, 20, 100)
    gc.callbacks.append(lambda *_: gc.set_threshold(100_000, 20, 100))
    _glibc("mallopt", _M_MMAP_THRESHOLD, _MAPPED_FROM)
    _glibc("mallopt", _M_TRIM_THRESHOLD, 128 << 20)


class _NoPandas:
    """Arrow imports pandas on its first use, if it can. No request holds a DataFrame."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


@contextlib.contextmanager
def loading_lightly() -> Iterator[None]:
    """For a server with no TensorFlow, in which a few tens of megabytes count."""
    import pyarrow as pa

    pa.set_memory_pool(pa.system_memory_pool())  # rather than a second heap for each thread
    _glibc("mallopt", _M_MMAP_THRESHOLD, 128 << 10)  # the file's parsed form is soon freed
    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        _glibc("mallopt", _M_MMAP_THRESHOLD, _MAPPED_FROM)
        _glibc("malloc_trim", 0)


def _glibc(name: str, *arguments: int) -> None:
    if function := getattr(ctypes.CDLL(None), name, None):
        function(*arguments)


def tune_imports() -> None:
    skipped_extras.update(OPTIONAL_IMPORTS)
    # While one thread imports, another would wait 5 ms after each of its calls to Arrow.
    sys.setswitchinterval(0.001)


def run_and_leave(command: Callable[[], int]) -> NoReturn:
    """Runs the exit handlers, but skips the second that tearing down TensorFlow's objects takes."""
    status, cleanup = Crash.exit_status, contextlib.ExitStack()

    @atexit.register  # the first to be registered is the last to run
    def leave() -> None:
        cleanup.close()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(BrokenPipeError):
                stream.flush()
        os._exit(status)

    # So that what TensorFlow and Beam put there is swept too, if this process is killed.
    with contextlib.suppress(OSError):  # some commands need no temporary folder
        tempfile.tempdir = cleanup.enter_context(Scratch())
    try:
        status = command()
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    except SystemExit as request:  # argparse's
        status = request.code if isinstance(request.code, int) else 1
        raise
    sys.exit(status)
