"""What an output says of each of its job's checks."""

from dataclasses import dataclass

from ..errors import quoted


@dataclass(frozen=True)
class CheckResult:
    """It holds no value of the data but a day, so that it can be sent around."""

    check: str
    """Its expr, or its bounds or columns in words."""
    action: str
    outcome: str
    """passed, warned, failed, or skipped if new data lacks a column."""
    found: str
    """In words."""
    failed: int = 0
    total: int = 0
    """Of rows or, for the check `rows`, of groups."""
    places: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    """The columns that it groups rows by."""

    @property
    def sentence(self) -> str:
        return f"Check {quoted(self.check, 200)}: {self.found}."

    def __str__(self) -> str:
        return " ".join([self.sentence, *(f"The first: {place}." for place in self.places[:1])])
