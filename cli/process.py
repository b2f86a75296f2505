"""Settings for the whole process, which the command may make and the library may not."""

import atexit
import contextlib
import ctypes
import gc
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from typing import NoReturn

from ..schemas.private_apis import TENSORFLOWS_EXTRAS
from ..storage.scratch import Scratch
from ..transforms.lazy import skipped_by_tensorflow

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_memory() -> None:
    """Has the allocators reuse one batch's buffers for the next, rather than map fresh pages."""
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "1000")  # Arrow's, in milliseconds
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # it has its own, and no op here gains
    # The imports make a million objects and little garbage, so the first collection waits for them.
    gc.set_threshold(1_200_000, 20, 100)
    gc.callbacks.append(lambda *_: gc.set_threshold(100_000, 20, 100))
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def tune_imports() -> None:
    skipped_by_tensorflow.update(TENSORFLOWS_EXTRAS)
    # While one thread imports, another would wait 5 ms after each of its calls to Arrow.
    sys.setswitchinterval(0.001)


def run_and_leave(command: Callable[[], int]) -> NoReturn:
    """Runs the exit handlers, but skips the second that tearing down TensorFlow's objects takes."""
    status, cleanup = 1, contextlib.ExitStack()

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
