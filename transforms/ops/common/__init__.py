"""What several ops share."""

from typing import Any

from ....schemas.op import Op


class DecodedAsIs(Op):
    """Its results are in the terms of its input, so `decode` passes them on."""

    def invert(self, values: Any, fitted: Any) -> Any:
        return values
