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

_TRIALS = 16


class Trials:
    def __init__(self, export: LoadedExport) -> None:
        self.allow_gathering = not any(None in spec.shape for spec in export.outputs.values())
        self._passed: Counter[bool] = Counter()
        """By whether the requests' outputs were all alike, as those tell little of the others."""

    def approve(self, together: Sequence[Outputs], alone: Iterable[Outputs]) -> bool:
        """Each request's outputs. `alone` is computed only for a trial."""
        if self._passed[False] >= _TRIALS:
            return True
        are_alike = all(_agree(together[0], other) for other in together[1:])
        if self._passed[are_alike] >= _TRIALS:
            return True
        if all(_agree(*pair) for pair in zip(together, alone, strict=True)):
            self._passed[are_alike] += 1
        elif self.allow_gathering:
            self.allow_gathering = False
            say("The model's result for a row depends on its batch, so requests share no call.")
        return self.allow_gathering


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
