"""Stops a run after its first scan if too many rows are bad, or none is left to fit on."""

from collections.abc import Collection
from dataclasses import dataclass

from ...runtime.ledger import Ledger
from ...schemas.errors import DataError, counted, quoted
from ...schemas.job import RowSettings
from ...schemas.settings import TRAIN
from ...sources import memory
from .merge import Summaries
from .plan import Ranges
from .stage import Artifact, Stage


@dataclass
class CheckRows(Stage[None]):
    ranges: Artifact[Ranges]
    summaries: Artifact[Summaries]
    rows: RowSettings
    is_new_data: bool = False
    label_columns: Collection[str] = ()
    """Those that new data may leave out."""

    def make(self, scratch: str) -> None:
        summaries = self.summaries.load()
        ledger = summaries.ledger.load()
        try:
            ledger.check(self.rows.reading.source.max_rejects)
            if not summaries.rows[TRAIN]:
                raise self._no_rows(ledger, sorted(summaries.rows))
        except DataError as error:
            columns = [r.column for r in ledger.rejects if r.column in self.label_columns]
            if not columns:
                raise
            fix = f"If the new data has no labels, leave out the column {quoted(columns[0])}."
            raise DataError(f"{error} {fix}") from None

    def _no_rows(self, ledger: Ledger, others: list[str]) -> DataError:
        names = self.ranges.load().train_files or [memory.NAME]
        rest = f", the rest in {', '.join(others)}" if others else ""
        if skipped := self.ranges.load().skipped_files:
            rest += f", {counted(skipped, 'file')} skipped by partition"
        problem = "there are no rows to use" if self.is_new_data else "the train split has no rows"
        keys = " and source.where" if self.is_new_data else ", source.where and splits"
        return DataError(
            f"{names[0]}{' and others' * (len(names) > 1)}: {problem}: "
            f"{counted(ledger.read, 'row')} read, {ledger.filtered.total():,} filtered out, "
            f"{ledger.rejected.total():,} rejected{rest}. Check the data{keys}."
        )
