"""How often train has each value."""

from dataclasses import dataclass
from typing import Any

from ....schemas.op import WrongInput
from ....schemas.value_type import ValueType
from ....summaries.by_key import CountByKey
from ....summaries.summary import Summary
from ...fitted import Fitted
from ...values import Values
from ..common import needs
from ..common.key_table import KeyTableOp, gathered, key_rows, read_table, table_assets, with_row_0


def looked_up(x: Values, fitted: Fitted, column: str, unseen: float) -> Values:
    def values() -> Any:
        return with_row_0(unseen, read_table(fitted)[column].to_numpy())

    return x.with_flat(gathered(fitted, column, values, key_rows(x, fitted)))


@dataclass(frozen=True)
class Count(KeyTableOp):
    """How often train has the value; 0 if it is unseen. Missing is a value of its own."""

    name = "count"
    works_by_item = True
    missing_becomes = "value"
    replaces_values = True
    observes_missing = True

    def result(self, given: ValueType) -> ValueType:
        if given.depth and given.base == "float":
            raise WrongInput("a string or an int", "To count a list's items, write reduce: count.")
        needs.token(given)
        return given.with_base("int")

    def summary(self) -> Summary:
        return CountByKey()

    def fit(self, summary: CountByKey) -> dict[str, Any]:
        keys, entries = summary.result()
        counts = entries["count"]
        table = table_assets(keys, {"count": counts}, summary.mixed_forms)
        return {"largest": int(counts.max(initial=0))} | table

    def apply(self, x: Values, fitted: Fitted) -> Values:
        return looked_up(x, fitted, "count", 0)
