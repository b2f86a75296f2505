"""A job, which is the checked form of a job file, and the parts of it that stages get."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from .checks import Check
from .conditions import Condition
from .errors import JobError, quoted
from .graph import Step, hashed_and_shown, walk
from .manifest.columns import EventSpec
from .settings import DriftThresholds, Limits, OutputSettings, Source, Splits
from .spelling import Spelling
from .value_type import ValueType


@dataclass(frozen=True)
class ReadSettings:
    """All that a reader gets of a job."""

    source: Source
    schema: dict[str, ValueType]
    limits: Limits = Limits()
    folder: str = ""
    """What relative paths start from."""
    place: str = "job"
    """Where `source` stands in the job file."""
    fitted: dict[str, Spelling] = field(default_factory=dict)
    """For new data, how each column was written in the data that was fitted on."""
    serving_names: dict[str, str] = field(default_factory=dict)
    """For new data, which may use these too: each column's name in the signatures."""
    classes: frozenset[str] = frozenset()
    """For new data in folders by class: the classes of the fit."""
    unread: frozenset[str] = frozenset()
    """The job's columns that `schema` has been narrowed from."""
    label_lists: frozenset[str] = frozenset()
    """The columns of lists that only labels use."""
    zoned: dict[str, str] = field(default_factory=dict)
    """Without source.timezone, the columns whose times an op moves to a zone, and that zone."""

    @property
    def has_images(self) -> bool:
        return any(kind.base == "image" for kind in self.schema.values())

    def resolve(self, path: str) -> str:
        if "://" in path:
            return path
        return os.path.abspath(os.path.join(self.folder, os.path.expanduser(path)))

    def with_schema(self, schema: Mapping[str, ValueType]) -> Self:
        unread = self.unread.union(self.schema).difference(schema)
        return replace(self, schema=dict(schema), unread=unread)

    def widened(self, names: Collection[str]) -> Self:
        """With these float columns as float64."""
        wide = {name: replace(self.schema[name], wide=True) for name in names}
        return replace(self, schema=self.schema | wide)

    def with_source(self, **changes: Any) -> Self:
        return replace(self, source=replace(self.source, **changes))

    def with_capped_bill(self) -> Self:
        """For `init` and `preview`. A query bills all that it scans, however little is read."""
        return self.with_source(max_bytes_billed=self.source.max_bytes_billed or 10 << 30)


@dataclass(frozen=True)
class RowSettings:
    """Which rows there are, and the split of each."""

    reading: ReadSettings
    where: tuple[Condition, ...] = ()
    splits: Splits = Splits()
    place: str = "job"
    """Where `splits` stands in the job file."""
    targets: frozenset[str] = frozenset()
    """The columns of the targets that ops are fitted on. They need each train row's fold."""
    fold_blind: frozenset[str] = frozenset()
    """Those of them that must have no part in a row's fold."""
    copies: int = 1
    """Where equal rows are spread, so many at a time stay together."""
    parts_repeat: bool = False
    """Whether spreading equal rows within each part would leave most of them together."""
    first_rows: int | None = None
    """For `preview`: a range ends after this many good rows, or this many of each split's files."""
    classes: dict[str, Step] = field(default_factory=dict)
    """For each label, the column or the unfitted step that gives a row's class."""
    hashed: frozenset[str] = frozenset()
    """The columns that features only hash. No file of the output holds their values."""
    kept_share: float = 1
    """Of train's rows that `downsample` picks."""
    checks: tuple[Check, ...] = ()
    """In new data, some may lack their columns."""

    @property
    def schema(self) -> dict[str, ValueType]:
        return self.reading.schema

    def with_classes_by_column(self, labels: Mapping[str, Sequence[str]]) -> Self:
        """For each other label that is made from one column, that column's values are classes."""
        classes = {
            label: Step.of_column(name, self.schema[name])
            for label, columns in labels.items()
            for name in self.schema.keys() & columns
            if len(columns) == 1 and self.schema[name].base != "image"
        }
        return replace(self, classes=classes | self.classes)

    @property
    def has_folds(self) -> bool:
        """Whether train's records hold other values than serving gives. A fold marks such rows."""
        return bool(self.targets) or self.kept_share < 1


@dataclass(frozen=True)
class LookupTable:
    rows: RowSettings
    key: str
    """Its column of keys."""
    step: Step
    """One of its columns. They all have this step's fit_key and input."""


@dataclass(frozen=True)
class EventTable:
    spec: EventSpec
    rows: RowSettings
    """How its events are read."""
    states_delay: bool = True
    shown_label: tuple[str, str] | None = None
    """A label, and a column that it is made from, if the table has one of that name."""

    @property
    def title(self) -> str:
        return f"{self.rows.reading.place}: events {quoted(self.spec.name)}"

    def require_delay(self) -> None:
        """For a table whose events are rows of the source."""
        if self.shown_label and not self.states_delay:
            label, column = map(quoted, self.shown_label)
            raise JobError(
                f"{self.title}: label {label} is made from its column {column}, which may be "
                "known only some time after an event. Add how long that takes, as in delay: 7d, "
                "or delay: 0 if it is known at once."
            )


@dataclass(frozen=True)
class FunctionOutput:
    """What a feature may know of an output of the preprocessing_fn."""

    type: ValueType
    columns: tuple[str, ...]
    least_width: int = 0
    """0 unless it is dense. A size that comes from an analyzer counts as 1."""


@dataclass(frozen=True)
class Job:
    rows: RowSettings
    features: dict[str, Step]
    labels: tuple[str, ...]
    keys: dict[str, str]
    """For each key column, the feature that stores it."""
    weight: str | None
    """The feature that stores it."""
    lookups: dict[str, LookupTable]
    events: dict[str, EventTable]
    """Of both, those that a feature uses."""
    preprocessing_fn: str | None
    analyzers: str
    input_tensors: dict[str, str]
    awaits_function: bool
    """Whether it has names that only the function's outputs can settle, and lacks their users."""
    output: OutputSettings
    drift: DriftThresholds
    document: dict[str, Any]
    """The job as JSON data, for the manifest."""
    places: dict[str, str]
    """Where each top-level key stands, for errors that are found later."""
    schema_file: str | None = None
    input_specs: dict[str, Any] | None = None
    """From that TFX schema, the tf.io feature spec of each input of the preprocessing_fn."""

    @property
    def schema(self) -> dict[str, ValueType]:
        return self.rows.schema

    @property
    def op_columns(self) -> dict[str, bool]:
        """Those that ops read, and not only the preprocessing_fn; and whether one looks closely."""
        steps = walk(self.features.values(), targets=True)
        read = {name for step in steps for name in step.sources}
        closely = {name for s in steps if s.op and s.op.looks_closely() for name in s.sources}
        return {name: name in closely for name in self.schema if name in read}

    @property
    def label_steps(self) -> dict[str, Step]:
        """Of the labels and the weight, but for those that only the preprocessing_fn makes."""
        names = (*self.labels, self.weight)
        return {name: step for name, step in self.features.items() if name in names}

    def with_hashed(self, by_function: Collection[str], shown_by_function: Collection[str]) -> Self:
        """Marks the columns of text or ints that neither its ops nor its function show."""
        hashed, shown = hashed_and_shown(self.features.values())
        kinds, same, keys = dict(self.schema), self._same_columns(), list[set[str]]()
        for spec in (table.spec for table in self.events.values()):
            kinds |= {spec.input_name(name): kind for name, kind in spec.schema.items()}
            keys += map(set, zip(map(spec.input_name, spec.key), spec.row_key, strict=True))
        shown = _spread(shown.union(shown_by_function), same)
        names = _spread(hashed.union(by_function) - shown, same + keys, shown)
        names &= {name for name, kind in kinds.items() if kind.is_text or kind.base == "int"}
        events = {
            name: replace(own, rows=replace(own.rows, hashed=own.spec.hashed_among(names)))
            for name, own in self.events.items()
        }
        return replace(self, rows=replace(self.rows, hashed=frozenset(names)), events=events)

    def _same_columns(self) -> list[set[str]]:
        """The names of each column that the rows and tables of events read from the same data."""
        readers = {"": self.rows} | {f"{name}.": own.rows for name, own in self.events.items()}
        names: dict[tuple[str, str], set[str]] = {}
        for prefix, rows in readers.items():
            source = rows.reading.source
            for place in [*map(self.resolve, source.path)] or [str(source.table or source.query)]:
                for column in rows.schema:
                    names.setdefault((place, column), set()).add(prefix + column)
        return [own for own in names.values() if len(own) > 1]

    def with_capped_bills(self) -> Self:
        """Those of its source, its lookups and its events."""

        def capped(rows: RowSettings) -> RowSettings:
            return replace(rows, reading=rows.reading.with_capped_bill())

        lookups = {name: replace(own, rows=capped(own.rows)) for name, own in self.lookups.items()}
        events = {name: replace(own, rows=capped(own.rows)) for name, own in self.events.items()}
        return replace(self, rows=capped(self.rows), lookups=lookups, events=events)

    def resolve(self, path: str) -> str:
        return self.rows.reading.resolve(path)


def _spread(names: set[str], groups: list[set[str]], never: Collection[str] = ()) -> set[str]:
    """With all that share a group with one of them, directly or through others."""
    while new := {n for group in groups if group & names for n in group - names if n not in never}:
        names = names | new
    return names
