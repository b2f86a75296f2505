"""The contract of an op, and the steps that a feature's ops are linked into."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from .errors import JobError
from .options import Options
from .value_type import ValueType

if TYPE_CHECKING:
    import numpy as np

    from ..summaries.summary import Summary
    from ..transforms.fitted import Fitted
    from ..transforms.values import Values


class WrongInput(Exception):
    """An op can't take the type that it is given."""

    def __init__(self, needs: str, fix: str, declare_as: str | None = None) -> None:
        self.needs = needs
        self.fix = fix
        self.declare_as = declare_as


@dataclass(frozen=True)
class Op(Options):
    """One step from values to values. A subclass's fields are its options in the job file."""

    name: ClassVar[str]
    shorthand: ClassVar[str | None] = None
    """The option that `name: VALUE` sets."""
    joins_columns: ClassVar[bool] = False

    def result(self, given: ValueType) -> ValueType:
        """The type that comes out. Raises WrongInput if `given` can't go in."""
        raise NotImplementedError

    def apply(self, x: Values, fitted: Fitted) -> Values:
        """The op in TensorFlow: its one implementation, for fitting, records and serving."""
        raise NotImplementedError

    def summary(self) -> Summary | None:
        """An empty summary of what `fit` needs to know of train; None if nothing is fitted."""
        return None

    def fit(self, summary: Any) -> dict[str, Any]:
        """The fitted values, as JSON data."""
        raise NotImplementedError

    def invert(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        """From results back towards raw values, for `Output.decode`."""
        raise JobError(f"{self.name} can't be undone, so this feature can't be decoded.")

    def key_column(self) -> str | None:
        """A raw column that the op reads beside its input."""
        return None

    def for_label(self) -> Op | None:
        """The op as a label uses it, if that differs."""
        return None


@dataclass(frozen=True, eq=False)
class Step:
    """A raw column (no op), or an op on earlier steps. A feature is its last step."""

    key: str
    """The column's name, or the name under which the op's fitted values are kept."""
    type: ValueType
    op: Op | None = None
    inputs: tuple[Step, ...] = field(default=(), repr=False)

    def walk(self) -> Iterator[Step]:
        """Every step that this one depends on, then itself."""
        for step in self.inputs:
            yield from step.walk()
        yield self

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(step.key for step in self.walk() if step.op is None))

    @property
    def is_fitted(self) -> bool:
        return self.op is not None and self.op.summary() is not None

    @property
    def scans(self) -> int:
        """How many passes over train it takes to fit this step and those before it."""
        return self.is_fitted + max((step.scans for step in self.inputs), default=0)
