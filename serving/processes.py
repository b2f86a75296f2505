"""`serve --processes`: copies of the server on one socket, as Python uses one core in each."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence

from ..storage.disk import Scratch
from .metrics import SHARED_FOLDER
from .notices import say

_LISTENER = "SKEWLESS_LISTENER"


def run_copies(count: int, words: Sequence[str], listener: socket.socket) -> int:
    """Runs the command with these words until SIGINT or SIGTERM, or until one of its copies ends.

    It gives the status to exit with.
    """
    with Scratch() as metrics, contextlib.ExitStack() as stack:
        environment = os.environ | {_LISTENER: str(listener.fileno()), SHARED_FOLDER: metrics}
        copies: list[subprocess.Popen[str]] = []

        def start() -> subprocess.Popen[str]:
            copy = subprocess.Popen(
                [sys.executable, "-P", "-m", "skewless", *words],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=sys.stderr,  # the command has silenced descriptor 2
                text=True,
                env=environment,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # a terminal's Ctrl-C would reach each twice
            )
            copies.append(stack.enter_context(copy))
            return copy

        try:
            # One goes first, so that a fault of the export is told once.
            ready = _first_line(start())
            if ready and all(map(_first_line, [start() for _ in range(count - 1)])):
                print(ready, end="", flush=True)
            status = os.waitstatus_to_exitcode(os.wait()[1])
            if ready:
                say(f"One of the server's processes ended with status {status}, so all end.")
            return status if status > 0 else 128 - status
        except KeyboardInterrupt:
            return 0
        finally:
            for copy in copies:
                assert copy.stdin is not None
                copy.stdin.close()


def _first_line(copy: "subprocess.Popen[str]") -> str:
    assert copy.stdout is not None
    return copy.stdout.readline()


def inherited_listener() -> socket.socket | None:
    """In a copy. That ends when its standard input does, and so even if its parent is killed."""
    if (descriptor := os.environ.pop(_LISTENER, None)) is None:
        return None

    def end_with_parent() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=end_with_parent, daemon=True).start()
    return socket.socket(fileno=int(descriptor))
