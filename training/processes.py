"""What a loader has to know of its process. It never imports torch or TensorFlow to find out."""

import os
import sys
from typing import Any

from ..schemas.errors import JobError

_inherits_tensorflow = False


def _note_fork() -> None:
    global _inherits_tensorflow
    _inherits_tensorflow = "tensorflow" in sys.modules


os.register_at_fork(after_in_child=_note_fork)


def check_tensorflow_can_run() -> None:
    """A fork leaves TensorFlow's threads behind, and it would wait for them for ever."""
    if _inherits_tensorflow:
        raise JobError(
            "TensorFlow turns stored images into pixels, and it hangs in a process that was forked "
            'after it was loaded. Give the DataLoader multiprocessing_context="spawn".'
        )


def torch_worker() -> Any:
    """In a worker of a torch DataLoader, its WorkerInfo; otherwise None."""
    data = sys.modules.get("torch.utils.data")
    return data.get_worker_info() if data else None


def register_with_torch(iterable: type) -> None:
    """A DataLoader indexes anything that is not an IterableDataset."""
    if base := getattr(sys.modules.get("torch.utils.data"), "IterableDataset", None):
        base.register(iterable)
