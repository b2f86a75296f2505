"""How often a check failed, with a few examples, as tasks add it up."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

SHOWN_PLACES = 3


class Example(NamedTuple):
    place: str
    values: str = ""
    """Only an error shows them, as an output's files are sent around."""

    def __str__(self) -> str:
        return ": ".join(filter(None, self))


@dataclass
class Tally:
    failed: int = 0
    total: int = 0
    examples: list[Example] = field(default_factory=list)
    """The first ones."""

    def add(self, other: Self) -> None:
        self.failed += other.failed
        self.total += other.total
        self.examples = [*self.examples, *other.examples][:SHOWN_PLACES]
