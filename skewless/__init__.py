"""Training data and a serving model that cannot disagree.

The names here are the public ones. Each is imported on first use, so `import skewless` is quick.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

# Python that starts in a clone imports this folder, and there the subpackages lie beside it.
if not os.path.isdir(os.path.join(__path__[0], "schemas")):
    __path__.append(os.path.dirname(__path__[0]))

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads it as it loads, whoever imports it

from .schemas.errors import (
    CheckFailed,
    DataError,
    JobError,
    OutputError,
    SkewlessError,
    SkewlessWarning,
    VerificationError,
)
from .schemas.lazy import entrance as _entrance
from .schemas.version import VERSION as __version__
from .training import processes as _processes  # noqa: F401 - it watches for forks from now on

if TYPE_CHECKING:
    from . import beam as beam
    from . import sklearn as sklearn
    from .loaded_export import Export, load_export
    from .output import Output, load
    from .pipelines.progress import Progress
    from .reports.drift import ColumnDrift, Drift
    from .running import preview, run
    from .schemas.op import Op, WrongInput
    from .schemas.value_type import ValueType
    from .summaries.summary import Observed, Summary
    from .training.augment import Augment
    from .training.batches import Batches
    from .transforms.fitted import Asset, Fitted
    from .transforms.values import Values

_SUBMODULES = ("beam", "sklearn")
_MODULES = {
    ".loaded_export": ("Export", "load_export"),
    ".output": ("Output", "load"),
    ".pipelines.progress": ("Progress",),
    ".reports.drift": ("ColumnDrift", "Drift"),
    ".running": ("preview", "run"),
    ".schemas.op": ("Op", "WrongInput"),
    ".schemas.value_type": ("ValueType",),
    ".summaries.summary": ("Observed", "Summary"),
    ".training.augment": ("Augment",),
    ".training.batches": ("Batches",),
    ".transforms.fitted": ("Asset", "Fitted"),
    ".transforms.values": ("Values",),
}

__all__ = ["Export", "Output", "__version__", "load", "load_export", "preview", "run"]
# What those take and give:
__all__ += ["Augment", "Batches", "ColumnDrift", "Drift", "Progress", "SkewlessWarning"]
__all__ += ["CheckFailed", "DataError", "JobError", "OutputError", "SkewlessError"]
__all__ += ["VerificationError"]
# For plug-ins:
__all__ += ["Asset", "Fitted", "Observed", "Op", "Summary", "ValueType", "Values", "WrongInput"]


@_entrance
def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f".{name}", __name__)
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(module, __name__), name)
    raise AttributeError(f"module 'skewless' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
