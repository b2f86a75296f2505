"""Keeps TensorFlow's and Beam's logs off the terminal."""

import contextlib
import importlib
import logging
import os
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def quiet_logs(verbose: bool) -> Iterator[None]:
    """Leaves the caller's logging as it was."""
    if verbose:
        yield
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    root, handler = logging.getLogger(), logging.NullHandler()
    before = logging.root.manager.disable
    root.addHandler(handler)  # or the first logging.warning would install a handler for good
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(before)
        root.removeHandler(handler)


def import_tensorflow_meanwhile() -> threading.Thread:
    """The import takes seconds on one core, while the others can check the files."""
    thread = threading.Thread(target=importlib.import_module, args=["tensorflow"], daemon=True)
    thread.start()
    return thread
