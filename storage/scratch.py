"""Temporary folders that don't pile up when their process is killed."""

import contextlib
import fcntl
import glob
import os
import shutil
import tempfile
import uuid
import weakref

_PREFIX = ".skewless-scratch-"


class Scratch:
    """A folder that lasts as long as this object, or its `with` block.

    Its owner holds a lock, which the system drops with the process. So making a folder can remove
    those beside it whose owners have died.
    """

    def __init__(self, parent: str | None = None) -> None:
        prefix = os.path.join(parent or tempfile.gettempdir(), _PREFIX)
        for folder in glob.glob(glob.escape(prefix) + "[0-9a-f]" * 32):
            with contextlib.suppress(OSError):
                _remove(folder, _lock(folder), os.getpid())
        while True:
            self.path = prefix + uuid.uuid4().hex
            os.mkdir(self.path, 0o700)
            # Until it is locked, another process may take it for abandoned.
            with contextlib.suppress(BlockingIOError, FileNotFoundError):
                self.close = weakref.finalize(
                    self, _remove, self.path, _lock(self.path), os.getpid()
                )
                if os.path.isdir(self.path):
                    return

    def __enter__(self) -> str:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()


def _lock(folder: str) -> int:
    """On a file in it, as NFS can't lock a folder."""
    descriptor = os.open(f"{folder}/.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove(folder: str, lock: int, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child
        shutil.rmtree(folder, ignore_errors=True)
    os.close(lock)
