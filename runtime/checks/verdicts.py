"""From what a job's checks have counted to their results, and to one error for all that failed."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Self

from ...schemas.checks import Check
from ...schemas.errors import CheckFailed, counted, listed, printable
from ...schemas.manifest import CheckResult
from .tallies import Example, Tally


@dataclass(frozen=True)
class Verdict:
    result: CheckResult
    examples: Sequence[Example] = ()

    @classmethod
    def of(cls, check: Check, tally: Tally, unit: str, reject_share: float) -> Self:
        """`unit` is what the tally counts. Without `allow`, rejects may reach `reject_share`."""
        allow, of_all = check.settings.allow, f"{tally.failed:,} of {counted(tally.total, unit)}"
        most = allow if allow is not None else reject_share * check.rejects
        one = tally.failed == 1
        found = f"{of_all} fail{'s' * one} it"
        if check.settings.unique:
            found = f"{of_all} repeat{'s' * one} an earlier one"
        if not (is_within := tally.failed <= most * tally.total * (1 + 1e-12)) and most:
            key = "source.max_rejects" if allow is None else "it"
            found += f", which is more than the {most * 100:g}% that {key} allows"
        elif tally.failed and check.rejects:
            found += f", and {'is' if one else 'are'} rejected"
        return cls._with(check, is_within, found, tally)

    @classmethod
    def of_count(cls, check: Check, rows: int, rejected: int) -> Self:
        """For `rows` without `per`."""
        assert check.settings.rows is not None
        is_broken = bool(check.settings.rows.are_broken_by(rows))
        found = f"the data has {counted(rows, 'row')}"
        found += f", beside {rejected:,} rejected" * bool(rejected)
        return cls._with(check, not is_broken, found, Tally(int(is_broken), 1))

    @classmethod
    def of_no_groups(cls, check: Check) -> Self:
        assert check.settings.rows is not None
        is_broken = bool(check.settings.rows.min)
        return cls._with(check, not is_broken, "no row has a value in that column", Tally())

    @classmethod
    def skipped(cls, check: Check, columns: Collection[str]) -> Self:
        """For data that has only these columns."""
        absent = [name for name in check.columns if name not in columns]
        why = f"it is skipped, as the data lacks {listed(absent)}"
        return cls(CheckResult(str(check), check.settings.action, "skipped", why))

    @classmethod
    def _with(cls, check: Check, is_within: bool, found: str, tally: Tally) -> Self:
        action, places = check.settings.action, tuple(each.place for each in tally.examples)
        outcome = "passed" if is_within else "warned" if action == "warn" else "failed"
        counts, keys = (tally.failed, tally.total), check.columns * check.groups_rows
        result = CheckResult(str(check), action, outcome, found, *counts, places, keys)
        return cls(result, tally.examples)


def failure_of(verdicts: Sequence[Verdict], more: Sequence[str] = ()) -> CheckFailed | None:
    """`more` are further lines, on what else is wrong."""
    if not (failed := [each for each in verdicts if each.result.outcome == "failed"]):
        return None
    lines = [f"The data fails {len(failed)} of {counted(len(verdicts), 'check')}."]
    for verdict in failed:
        lines += [verdict.result.sentence, *(f"  {example}" for example in verdict.examples)]
    fix = "Mend the data. If it is right as it is, change the check, its `allow` or its `action`."
    checks = [asdict(verdict.result) for verdict in verdicts]
    return CheckFailed(printable("\n".join([*lines, *more, fix])), checks=checks)
