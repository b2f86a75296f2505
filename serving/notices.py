"""What a server tells its operator."""

import contextlib
import sys

from ..schemas.errors import printable


def say(text: str) -> None:
    with contextlib.suppress(OSError):  # standard error may be on the disk that is full
        print(printable(text), file=sys.stderr, flush=True)
