"""Training data and a serving model that cannot disagree.

The names here are the public ones. Each is imported on first use, so `import skewless` is quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .schemas.errors import DataError, JobError, OutputError, SkewlessError, VerificationError
from .schemas.version import VERSION as __version__

if TYPE_CHECKING:
    from .output import Output, load, run
    from .schemas.op import Op, WrongInput
    from .schemas.value_type import ValueType
    from .summaries.summary import Observed, Summary
    from .training.augment import Augment
    from .transforms.fitted import Asset, Fitted
    from .transforms.values import Values

_MODULES = {
    "Augment": ".training.augment",
    "Output": ".output",
    "load": ".output",
    "run": ".output",
    # To write an op.
    "Asset": ".transforms.fitted",
    "Fitted": ".transforms.fitted",
    "Observed": ".summaries.summary",
    "Op": ".schemas.op",
    "Summary": ".summaries.summary",
    "ValueType": ".schemas.value_type",
    "Values": ".transforms.values",
    "WrongInput": ".schemas.op",
}

__all__ = [
    "Asset",
    "Augment",
    "DataError",
    "Fitted",
    "JobError",
    "Observed",
    "Op",
    "Output",
    "OutputError",
    "SkewlessError",
    "Summary",
    "ValueType",
    "Values",
    "VerificationError",
    "WrongInput",
    "__version__",
    "load",
    "run",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'skewless' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
