"""The contract of an op."""

from __future__ import annotations

import copy
import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from .errors import JobError, brief
from .options import Options, key_of
from .settings import Source, Splits
from .value_type import ValueType

if TYPE_CHECKING:
    import numpy as np

    from ..storage.location import Location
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
class Extent:
    """Lower bounds: on the values in a row of fixed width, and on the cardinality of ids."""

    width: int = 1
    ids: int = 0


@dataclass(frozen=True)
class Op(Options):
    """One step from values to values. A subclass's fields are its options in the job file.

    A row's result may depend only on that row and on the fitted values.
    """

    name: ClassVar[str]
    shorthand: ClassVar[str | None] = None
    """The option that `name: VALUE` sets."""
    joins_columns: ClassVar[bool] = False
    """Whether it takes all the columns of `from` at once."""
    takes_vectors: ClassVar[bool] = False
    makes_ids: ClassVar[Literal["tokens", "buckets", "codes"] | None] = None
    """What its ids stand for. For tokens, it fits the same values as `vocabulary`."""
    missing_becomes: ClassVar[Literal["missing", "fill", "value"]] = "missing"
    """A fill changes nothing but missing values. A value is, say, an id of its own, or a mean."""
    gap_fix: ClassVar[str | None] = None
    """If it can lose a value that its inputs have: when, and what a chain can do about that."""
    is_expression: ClassVar[bool] = False
    """The user says in it what a missing input gives."""
    replaces_values: ClassVar[bool] = False
    """Whether its result is another quantity than its input, as a count is. Decoding ends here."""
    refit_keeps_meaning: ClassVar[bool] = False
    """Whether, under --extend, other fitted values are only newer data, as a lookup's table is."""
    observes_missing: ClassVar[bool] = False
    """Whether its summary gets the missing values too, as nulls."""
    works_by_word: ClassVar[bool] = False
    """Whether it gives the same words for a text as for the parts between its spaces."""
    hashes: ClassVar[bool] = False
    """Whether neither its result nor its fit holds its input, so that an output need not either."""
    picks_rows: ClassVar[bool] = False
    """Whether its last two inputs are a condition and the rows' folds."""
    pads: ClassVar[bool] = False
    works_by_item: ClassVar[bool] = False
    """Whether an item's result depends on that item alone. It then runs once for each event."""
    takes_windows: ClassVar[bool] = False
    """Whether `apply` goes by `Values.bounds`, so that no row's list of events need be made."""
    is_for_chains: ClassVar[bool] = True
    """False for an op that a key of the job file stands for, such as `expr`."""

    def result(self, given: ValueType) -> ValueType:
        """The type that comes out. Raises WrongInput if `given` can't go in."""
        raise NotImplementedError

    def joined_result(self, results: Sequence[ValueType]) -> ValueType:
        """With `joins_columns`, the one type that comes out, from each input's `result`."""
        return results[0]

    def least_extent(self, inputs: Sequence[Extent]) -> Extent:
        """What is certain of its result before it is fitted. A target is the last input."""
        return Extent()

    def apply(self, x: Values, fitted: Fitted) -> Values:
        """The op in TensorFlow: its one implementation, for fitting, records and serving."""
        raise NotImplementedError

    def can_stack(self, fitted: Fitted) -> bool:
        """Whether `apply` can take many columns as one, each by its own `fitted.by_column`."""
        return self.works_by_item and not fitted

    def summary(self) -> Summary | None:
        """An empty summary of what `fit` needs to know of train; None if nothing is fitted."""
        return None

    def fit(self, summary: Any) -> dict[str, Any]:
        """The fitted values: JSON data, and an Asset for each that belongs in a file."""
        raise NotImplementedError

    def known_values(self, earlier: Fitted | None, locate: Callable[[str], Location]) -> Any:
        """What is settled before any data is read, if anything. It goes to `fit_with`.

        `earlier` is this op's fit in the output to extend. `locate` finds a file that an option
        names.
        """
        return None

    def fit_with(self, summary: Any, known: Any) -> dict[str, Any]:
        """In place of `fit`, when there are known values. With no `summary`, it gets None."""
        raise NotImplementedError

    def invert(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        """From results back towards raw values, for `Output.decode`."""
        raise JobError(f"{self.name} can't be undone, so this feature can't be decoded.")

    def plain(self, fitted: Fitted) -> dict[str, Any]:
        """The fitted values as `Output.fitted` gives them."""
        return copy.deepcopy(dict(fitted))

    def describe(self, fitted: Mapping[str, Any]) -> str:
        """The fitted values in a few words, for `inspect` and the report."""
        return ", ".join(f"{key.replace('_', ' ')} {brief(value)}" for key, value in fitted.items())

    def any_value_fills_gaps(self) -> bool:
        """With `gap_fix`: whether an op such as scaling may make a value of what it has lost."""
        return False

    def needs_float64(self) -> bool:
        """Whether the columns that it is made from must be read so."""
        return False

    def why_optional(self) -> str | None:
        """For an error, if its result can be missing where no input is."""
        return None

    def key_column(self) -> str | None:
        """The name of a key that the op reads beside its input."""
        return None

    def with_target(self, labels: Sequence[str], type_of: Callable[[str], ValueType]) -> Op | None:
        """For an op that is fitted on a target, the op with its option `target` settled.

        Its summary gets each row's hash and target as other inputs, and `apply` gets the hash
        while train is written.
        """
        return None

    def shared_fit(self) -> str | None:
        """Steps whose ops give the same name here are fitted as one."""
        return None

    def for_shared_fit(self, sharers: Sequence[Op], is_padded: bool) -> Op:
        """The op that fits for all that share with it. `is_padded`: one's results are padded."""
        return self

    def for_job(self, given: ValueType, source: Source, splits: Splits) -> Op:
        """The op on this input, with what it takes from the job's other settings."""
        return self

    def ahead_of(self, later: Sequence[Op]) -> Op:
        """The op in a chain in which these follow it."""
        return self

    def event_window(self) -> tuple[int, int | None] | None:
        """For the op that picks a row's events: how many seconds' worth, and how many at most."""
        return None

    def only_counts(self) -> bool:
        """Whether its result tells how many values there are, and nothing of any one."""
        return False

    def looks_closely(self) -> bool:
        """Whether it can magnify differences that are tiny beside its column's range."""
        return self.key_column() is not None

    def zone(self) -> str | None:
        """The time zone that it moves times to."""
        return None

    def for_label(self) -> Op | None:
        """The op as a label uses it, if that differs."""
        return None

    def rejects_rows(self) -> bool:
        """Whether it gives -1 for a label that train never had, so that the row is rejected."""
        return False

    def to_json(self) -> dict[str, Any]:
        """Its options under their job-file keys, less those that are unset."""
        values = dataclasses.asdict(self)
        options = {
            key_of(field.name): values[field.name]
            for field in dataclasses.fields(self)
            if not (values[field.name] in (None, ()) and values[field.name] == field.default)
        }
        return json.loads(json.dumps(options, default=str))


@dataclass(frozen=True)
class ImpliedOps:
    """Makes the ops that keys of the job file stand for."""

    expression: Callable[[str, Any], Op]
    """From its text and its tree."""
    lookup: Callable[[str, str, ValueType], Op]
    """From the lookup's name, and a column's name and type."""
    function_output: Callable[[str], Op]
    balanced_weight: Callable[[], Op]
    downsampled_weight: Callable[[float, bool], Op]
    """From the share to keep, and whether the job has a weight of its own."""
