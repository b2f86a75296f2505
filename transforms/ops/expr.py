"""Where a feature's values come from, if not from a column: `expr`, or the preprocessing_fn."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...schemas.expressions.tree import INPUT, Node
from ...schemas.graph import Step
from ...schemas.lazy import tf
from ..expressions import TensorEvaluator
from ..fitted import Fitted
from ..values import Values
from .common import DecodedAsIs


@dataclass(frozen=True)
class _Origin(DecodedAsIs):
    makes_ids = "codes"
    replaces_values = True
    is_for_chains = False


@dataclass(frozen=True)
class FunctionOutput(_Origin):
    """Marks where an output of the preprocessing_fn enters a chain."""

    name = "preprocessing_fn"
    output: str

    def apply(self, x: Values, fitted: Fitted) -> Values:
        return x


@dataclass(frozen=True)
class Expr(_Origin):
    """A missing input, a float that is not finite, or an int that overflows gives missing."""

    name = "expr"
    missing_becomes = "value"
    gap_fix = (
        "Its expr has none after a division by zero, or outside the domain of log or sqrt. Add "
        "fill_missing or impute to its ops, or drop such rows with source.where."
    )
    is_expression = True
    text: str
    tree: Node | None = field(default=None, repr=False)

    def any_value_fills_gaps(self) -> bool:
        """Not if it can lose values that are too small, as a logarithm does."""
        return self.tree is None or not self.tree.operations & {"log", "sqrt"}

    def needs_float64(self) -> bool:
        return self.tree is None or self.tree.operations != {"is_missing", INPUT}

    def fills_with_empty_text(self) -> bool:
        tree = self.tree
        return tree is not None and tree.operation == "coalesce" and tree.arguments[-1].value == ""

    def passing_gaps(self, inputs: Sequence[Step]) -> list[Step]:
        """Those of its inputs that can make it missing, as one in `coalesce` can't."""
        unhandled = self.tree.optional_inputs if self.tree else ()
        return [step for n, step in enumerate(inputs) if n in unhandled or not step.type.optional]

    def to_json(self) -> dict[str, Any]:
        return {"text": self.text}

    def apply(self, x: Values, fitted: Fitted) -> Values:
        assert self.tree is not None
        flat, missing = TensorEvaluator([x, *x.other_inputs]).result(self.tree)
        if flat.dtype == tf.string:
            missing |= flat == ""
        return Values(flat, missing, cardinality=2 if self.tree.base == "bool" else None)
