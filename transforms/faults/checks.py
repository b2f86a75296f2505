"""The `expr` of a check, on tensors: eagerly for a run's rows, and inside the saved graph."""

import functools
import operator
from collections.abc import Iterable, Mapping

from ...schemas.checks import Check, refusal_reason
from ...schemas.expressions.tree import Node
from ...schemas.graph import Step
from ...schemas.lazy import Tensor, tf
from ...schemas.value_type import ValueType
from ..evaluation import Evaluation
from ..expressions import TensorEvaluator
from ..fitted import FittedSteps
from ..values import require_by_row


class _ThreeValued(TensorEvaluator):
    """As in SQL, a missing part leaves a condition open only if its value would matter."""

    def _computed(self, node: Node) -> tuple[Tensor, Tensor]:
        flat, missing = super()._computed(node)
        parts = [self.result(argument) for argument in node.arguments if node.base == "bool"]
        if node.operation in ("and", "or"):
            for own, is_open in parts:
                missing &= is_open | (own != int(node.operation == "or"))
        elif node.operation == "if" and parts:
            (first, first_is_open), (second, second_is_open) = parts[1:]
            missing &= first_is_open | second_is_open | (first != second)
        return flat, missing


def holds(check: Check, raw: Mapping[str, Tensor], schema: Mapping[str, ValueType]) -> Tensor:
    """For each row. A missing value may leave it open, which passes; a division by zero fails."""
    assert check.tree is not None
    evaluation = Evaluation(raw, FittedSteps.empty())
    inputs = [evaluation.values(Step.of_column(name, schema[name])) for name in check.columns]
    flat, is_open = _ThreeValued(inputs).result(check.tree)
    gaps = [is_open & x.missing for x in inputs if x.missing is not None and not x.splits]
    return functools.reduce(operator.or_, gaps, flat != 0)


def guarded(
    outputs: dict[str, Tensor],
    checks: Iterable[Check],
    raw: Mapping[str, Tensor],
    schema: Mapping[str, ValueType],
) -> dict[str, Tensor]:
    """Each output waits for the checks, so that no pruning of the graph can lose them."""
    passed = [
        require_by_row(own := holds(check, raw, schema), (), refusal_reason(check), own)
        for check in checks
    ]
    if not passed:
        return outputs
    with tf.control_dependencies(passed):
        return tf.nest.map_structure(tf.identity, outputs, expand_composites=True)
