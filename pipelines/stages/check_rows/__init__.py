"""The gate after the first scan: the job's checks, its rejects, and its splits that got no rows."""

import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from ....runtime.checks.conditions import cells_checked
from ....runtime.checks.tallies import Example, Tally
from ....runtime.checks.verdicts import Verdict, failure_of
from ....runtime.checks.where import check_where_values
from ....runtime.ledger import FAILED_CHECK, Ledger
from ....schemas.checks import Check
from ....schemas.errors import DataError, argument, counted, quoted
from ....schemas.job import RowSettings
from ....schemas.settings import TRAIN
from ....sources import memory
from ..plan import Ranges
from ..stage import Artifact, Chain, Stage
from ..summaries import Summaries
from .groups import Group, Groups, add_grouping, is_by_day


@dataclass
class CheckRows(Stage[list[Verdict]]):
    ranges: Artifact[Ranges]
    summaries: Artifact[Summaries]
    rows: RowSettings
    is_new_data: bool = False
    label_columns: Collection[str] = ()
    """Those that new data may leave out."""
    only_reports: bool = False
    """Whether a failed check lets the later stages run, if they have rows to run on."""
    groups: Artifact[dict[int, Groups]] | None = None

    def added_to(self, chain: Chain) -> Artifact[list[Verdict]]:
        self.groups = add_grouping(chain, self.summaries, self.rows)
        return chain.add(self)

    def make(self, scratch: str) -> list[Verdict]:
        summaries = self.summaries.load()
        ledger = summaries.ledger.load()
        verdicts = list(self._verdicts(summaries, ledger))
        try:
            self._check_counts(summaries, ledger)
        except DataError as error:
            is_news = set(ledger.reasons) != {FAILED_CHECK}
            failure = failure_of(verdicts, [str(error)] * is_news)
            if not failure or self._is_all_filtered(summaries, ledger):
                raise
            if is_news or not (self.only_reports and summaries.rows[TRAIN]):
                raise failure from None
        if not self.only_reports and (failure := failure_of(verdicts)):
            raise failure
        return verdicts

    def _is_all_filtered(self, summaries: Summaries, ledger: Ledger) -> bool:
        """Then `where` is the cause, and no check has seen a row."""
        is_filtered = ledger.filtered.total() or self.ranges.load().skipped_files
        return bool(is_filtered) and not (summaries.rows.total() or ledger.reasons)

    def _verdicts(self, summaries: Summaries, ledger: Ledger) -> Iterator[Verdict]:
        rows, groups = self.rows, self.groups.load() if self.groups else {}
        row_with = summaries.parsed.finder(self.ranges.load().settled.applied_to(rows))

        def example(check: Check, group: Group) -> Example:
            if is_by_day(check, rows):
                return Example(
                    f"{np.datetime64(group.first, 'D')} has {counted(group.rows, 'row')}"
                )
            first = row_with(group.first)
            values = cells_checked(first.columns, 0, check, rows)
            if check.settings.unique:
                return Example(f"{first.place(0)} and {row_with(group.last).place(0)}", values)
            place = f"the group of {first.place(0)} has {counted(group.rows, 'row')}"
            return Example(place, values)

        for number, check in enumerate(rows.checks):
            of = functools.partial(Verdict.of, check, reject_share=rows.reading.source.reject_share)
            if not check.can_read(rows.schema):
                yield Verdict.skipped(check, rows.schema)
            elif check.tree:
                yield of(ledger.checks.get(number, Tally()), "row")
            elif (own := groups.get(number)) and (own.total or check.settings.unique):
                examples = [example(check, group) for group in own.first_failing]
                unit = (
                    "day" if is_by_day(check, rows) else "group" if check.settings.rows else "row"
                )
                yield of(Tally(own.failed, own.total, examples), unit)
            elif own:
                yield Verdict.of_no_groups(check)
            else:
                yield Verdict.of_count(check, summaries.rows.total(), ledger.rejected.total())

    def _check_counts(self, summaries: Summaries, ledger: Ledger) -> None:
        try:
            if not self.is_new_data:  # which may lack a value that the fitted data had
                check_where_values(self.rows.where, ledger)
            ledger.check(self.rows.reading.source, summaries.rows)
            if not summaries.rows[TRAIN]:
                raise self._no_rows(ledger, sorted(summaries.rows))
        except DataError as error:
            columns = [r.column for r in ledger.rejects if r.column in self.label_columns]
            if not columns:
                raise
            fix = f"If the new data has no labels, leave out the column {quoted(columns[0])}."
            raise DataError(f"{error} {fix}") from None
        splits = self.rows.splits
        if (splits.time or splits.files) and not self.rows.first_rows:
            for name in self.ranges.load().splits_of(splits):
                if not summaries.rows[name]:
                    raise self._empty_split(name, ledger)

    def _no_rows(self, ledger: Ledger, others: list[str]) -> DataError:
        names = self.ranges.load().train_files or [memory.NAME]
        rest = f", the rest in {', '.join(others)}" if others else ""
        if skipped := self.ranges.load().skipped_files:
            rest += f", {counted(skipped, 'file')} skipped by partition"
        problem = "there are no rows to use" if self.is_new_data else "the train split has no rows"
        fix = "Check the data" + ", source.where and splits" * (not self.is_new_data)
        if self.is_new_data and self.rows.where:
            lifted = argument("--source where=null", 'source={"where": None}')
            fix += f" and source.where. {lifted} reads it without the job's `where`"
        return DataError(
            f"{names[0]}{' and others' * (len(names) > 1)}: {problem}: "
            f"{counted(ledger.read, 'row')} read, {ledger.filtered.total():,} filtered out, "
            f"{ledger.rejected.total():,} rejected{rest}. {fix}."
        )

    def _empty_split(self, name: str, ledger: Ledger) -> DataError:
        cause, fix = "its files have none", "Check its files"
        if time := self.rows.splits.time:
            cause = f"no {quoted(time.column)} falls in its time, from {time.from_[name]} on"
            fix = "Check that the latest data has arrived, and the dates in splits.time.from"
        if any(counts := (ledger.filtered[name], ledger.rejected[name])):
            cause = "{:,} filtered out, {:,} rejected".format(*counts)
            fix = "Check the data and source.where"
        problem = f"split {quoted(name)} has no rows: {cause}"
        return DataError(f"{self.rows.place}: {problem}. {fix}, or remove the split.")
