"""Whether a model gives a row the same result beside the rows of other requests.

A list that is padded to its batch doesn't. Nor does a model that ranks a request's rows against
each other, and only trying it tells that.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from ..runtime.export.base import LoadedExport
from .answers import Outputs
from .notices import say

_FIRST_TRIALS, _CALLS_PER_TRIAL = 16, 256


class Trials:
    def __init__(self, export: LoadedExport) -> None:
        self.allow_gathering = not any(None in spec.shape for spec in export.outputs.values())
        self._calls: Counter[bool] = Counter()
        """By whether all their rows got the same outputs, as such a call tells little of others."""

    def approve(self, together: Sequence[Outputs], alone: Iterable[Outputs]) -> bool:
        """Each request's outputs. `alone` is computed only for a trial."""
        are_alike = self._calls[False] < _FIRST_TRIALS and _are_alike(together)
        self._calls[are_alike] += 1
        if (count := self._calls[are_alike]) > _FIRST_TRIALS and count % _CALLS_PER_TRIAL:
            return self.allow_gathering
        agrees = all(_agree(*pair) for pair in zip(together, alone, strict=True))
        if self.allow_gathering and not agrees:
            self.allow_gathering = False
            say("The model's result for a row depends on its batch, so requests share no call.")
        return self.allow_gathering


def _are_alike(parts: Sequence[Outputs]) -> bool:
    rows = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    return _agree(rows, {key: np.broadcast_to(x[:1], x.shape) for key, x in rows.items()})


def _agree(first: Outputs, second: Outputs) -> bool:
    """A sum's last bits depend on how many rows a kernel takes at once."""
    return all(
        x.shape == second[key].shape
        and (
            np.allclose(x, second[key], 1e-4, 1e-6, equal_nan=True)
            if x.dtype.kind == "f"
            else np.array_equal(x, second[key])
        )
        for key, x in first.items()
    )
