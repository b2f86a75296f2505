"""manifest.json: what an output holds. Writing it commits the output."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from ..errors import JobError, quoted, suggestion
from ..settings import TRAIN, Compression, OutputFormat, RecordKind
from ..value_type import ValueType
from .check_results import CheckResult as CheckResult
from .columns import ColumnSpec as ColumnSpec
from .columns import EventSpec as EventSpec
from .columns import RowCounts as RowCounts

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
GRAPH = "transform_fn"
ASSETS = f"{GRAPH}/assets"
PIXELS_GRAPH = "pixels_fn"
RAW_METADATA, TRANSFORMED_METADATA = "metadata", "transformed_metadata"
SAMPLE = "sample.parquet"
SAMPLE_SHARD, SAMPLE_RECORD = "$shard", "$record"
"""The columns of the sample that say where a row's record is."""
SAMPLE_FOLD = "$fold"
"""With out-of-fold features: a train row's hash, which picks its fold; -1 for any other row."""
SAMPLE_VALUE = "$value:"
"""Before a column's name in the sample: what the reader made of its cells. Not in format 1."""
SAMPLE_MADE_UP = "$made_up"
"""A record of the features of hashed columns, for the values that the sample makes up for them."""
SAMPLE_EVENTS = 10_000
"""The most events of one table that the sample keeps for a row."""
STATISTICS = "statistics.json"
REPORT = "report.html"
REJECTS = "rejects"
_SHUFFLE_ROWS, _SHUFFLE_BYTES = 100_000, 256 << 20
_NAMED_FILES = 20


@dataclass(frozen=True)
class PluginTraits:
    """What a plug-in's op said of itself, as an output opens without the plug-in."""

    description: str
    makes_ids: Literal["tokens", "buckets", "codes"]
    missing_becomes: Literal["missing", "fill", "value"]


@dataclass(frozen=True)
class FittedOp:
    op: str
    key: str
    options: dict[str, Any]
    fitted: dict[str, Any]
    plugin: PluginTraits | None = None
    """None for a built-in op, and so for every op in format 1."""
    is_aside: bool = False
    """Whether the feature's values didn't come through it: it made a key, or another input."""


@dataclass(frozen=True)
class FeatureSpec:
    """A feature as a model gets it, and how it lies in a record."""

    dtype: Literal["float32", "int64", "string"]
    shape: tuple[int | None, ...]
    """Without the batch. None is a length that varies from row to row."""
    layout: Literal["dense", "list", "ragged", "sparse", "image"]
    columns: tuple[str, ...] = ()
    cardinality: int | None = None
    padded: bool = False
    """Whether id 0 stands for padding, and the tokens' ids are one higher."""
    ops: tuple[FittedOp, ...] = ()
    is_utf8: bool = False
    """Whether its strings are sure to be text: not made from bytes, nor by users' code."""
    optional: bool = False
    """Whether it is a key that a record may lack. In a tensor, that is 0 or empty text."""
    ordering: tuple[str, ...] = ()
    """Those of its `columns` that only pick its events and put them in order."""

    @property
    def value_columns(self) -> tuple[str, ...]:
        """Those that its values are made from."""
        return tuple(name for name in self.columns if name not in self.ordering)

    @property
    def width(self) -> int:
        """How many values a row has, if a varying length counts as 1."""
        return 1 if self.layout == "sparse" else self.dense_width

    @property
    def dense_width(self) -> int:
        """As `width`, but a sparse feature counts in full, for code that may make it dense."""
        return math.prod(size or 1 for size in self.shape)

    @property
    def is_variable_list(self) -> bool:
        return self.layout in ("list", "ragged")

    @property
    def is_sequence(self) -> bool:
        """Whether a SequenceExample keeps it in feature_lists, rather than in its context."""
        return self.is_variable_list or self.padded

    @property
    def may_be_nan(self) -> bool:
        """Built-in ops give neither NaN nor infinity, but a preprocessing_fn can."""
        return self.dtype == "float32" and not self.ops and self.layout != "image"

    @property
    def has_plugin(self) -> bool:
        return any(op.plugin for op in self.ops)

    @property
    def own_ops(self) -> list[FittedOp]:
        return [op for op in self.ops if not op.is_aside]

    def last(self, op: str) -> FittedOp | None:
        return next((step for step in reversed(self.ops) if step.op == op), None)


@dataclass(frozen=True)
class Shard:
    path: str
    rows: int
    bytes: int
    crc32c: str


@dataclass(frozen=True)
class Split:
    rows: int
    rejected: int
    filtered: int
    shards: tuple[Shard, ...]
    shuffled: bool = False
    """Whether its rows have left the order of the input."""
    interleaved: bool = False
    """Whether the input has rows of other splits between its own, or its times go back."""
    without_history: dict[str, int] = field(default_factory=dict)
    """For each table of events, those of its `good` rows that have none in any window."""
    downsampled: int = 0
    """Those of its `filtered` rows that `downsample` left out."""

    @property
    def good(self) -> int:
        """The rows that its statistics are of."""
        return self.rows + self.downsampled


@dataclass(frozen=True)
class FileGroup:
    """Source files in which the same settings were detected."""

    count: int
    names: tuple[str, ...]
    """Of the first few."""


def file_groups(detected: dict[str, dict[str, Any]]) -> tuple[FileGroup, ...]:
    alike: dict[str, list[str]] = {}
    for name, settings in detected.items():
        alike.setdefault(json.dumps(settings, sort_keys=True), []).append(name)
    return tuple(FileGroup(len(names), tuple(names[:_NAMED_FILES])) for names in alike.values())


@dataclass(frozen=True)
class Manifest:
    format_version: int
    libraries: dict[str, str]
    job: dict[str, Any]
    columns: dict[str, ColumnSpec]
    features: dict[str, FeatureSpec]
    label: tuple[str, ...]
    record: RecordKind
    compression: Compression
    rows: RowCounts
    splits: dict[str, Split]
    rejects: dict[str, int] = field(default_factory=dict)
    detected: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each file that `file_groups` names. The JSON has only the first of each group."""
    warnings: tuple[str, ...] = ()
    files: dict[str, str] = field(default_factory=dict)
    """The CRC32C of every file that is not a shard."""
    extended: dict[str, dict[str, Any]] = field(default_factory=dict)
    """After --extend, for each feature, which ids stayed and which moved."""
    applied: bool = False
    """Whether `apply` wrote it, with the fitted values of another output."""
    root: str = ""
    """Where the files are, below the manifest. Set only in mid-overwrite on object storage."""
    keys: dict[str, str] = field(default_factory=dict)
    """For each of the job's keys, the feature that stores it."""
    fit_id: str = ""
    fitted_at: float | None = None
    """In epoch seconds. None in format 1."""
    earlier_fits: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By fit_id, each fit that --extend built on, and the features whose ids were not kept."""
    weight: str | None = None
    """The feature that has each row's weight."""
    skipped_files: int = 0
    """Those that `where` ruled out by their partition. `rows` doesn't count their rows."""
    file_groups: tuple[FileGroup, ...] = ()
    """The source's files, by how they were read."""
    format: OutputFormat = "tfrecord"
    """Of the shards."""
    hashed: tuple[str, ...] = ()
    """The columns that features only hash. From format 3 on, no file holds their values."""
    events: dict[str, EventSpec] = field(default_factory=dict)
    """`columns` has the `inputs` of each, after those of the rows."""
    unsampled: int = 0
    """The rows that were left out of the sample, as their windows hold too many events."""
    job_name: str = ""
    """The job file's stem, or for a job given as a dict, the name of the output's folder."""
    flow: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For the report's diagram: what directly feeds each feature and table, as `KIND:NAME`."""
    partitions: tuple[str, ...] = ()
    """The columns whose values were numbers or dates in the names of the source's folders."""
    checks: tuple[CheckResult, ...] = ()
    request_checks: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The rejecting checks that the graph holds, as they need no label, each with its columns."""

    def is_training(self, split: str | None) -> bool:
        """`apply` names its split train too, but nothing is fitted on that."""
        return split == TRAIN and not self.applied

    @property
    def split_by(self) -> list[str]:
        """The columns of the job's `splits.by`."""
        by = (self.job.get("splits") or {}).get("by") or []
        return [by] if isinstance(by, str) else by

    @property
    def row_columns(self) -> dict[str, ColumnSpec]:
        return {name: column for name, column in self.columns.items() if not column.kind.of_events}

    @property
    def schema(self) -> dict[str, ValueType]:
        return {name: column.kind for name, column in self.columns.items()}

    @property
    def inputs(self) -> dict[str, FeatureSpec]:
        """The features that are not a label, the weight or a key."""
        others = {*self.training_only, *self.keys.values()}
        return {name: spec for name, spec in self.features.items() if name not in others}

    @property
    def training_only(self) -> tuple[str, ...]:
        """The labels and the weight, which new data may lack."""
        return (*self.label, self.weight) if self.weight else self.label

    @property
    def checked_columns(self) -> set[str]:
        """Those that every request needs for the `request_checks`."""
        return {name for columns in self.request_checks.values() for name in columns}

    @property
    def has_images(self) -> bool:
        return any(spec.layout == "image" for spec in self.features.values())

    @property
    def has_function(self) -> bool:
        return bool(self.job.get("preprocessing_fn"))

    @property
    def graph_cleans(self) -> bool:
        """Whether the graph knows `missing_values` and `trim`, which one of format 1 doesn't."""
        return self.fitted_at is not None

    @property
    def formats(self) -> list[str]:
        """Those of the source's files."""
        return sorted({detected["format"] for detected in self.detected.values()})

    @property
    def label_columns(self) -> set[str]:
        """Those that only a label or the weight needs."""
        return self.columns_of(self.training_only) - self.columns_of(self.inputs)

    @property
    def key_columns(self) -> set[str]:
        """Those that are nothing but keys, or that only pick a row's events."""
        picking = {name for t in self.events.values() for name in (*t.row_key, t.row_time)}
        return {*self.keys, *picking} - self.value_columns_of([*self.inputs, *self.training_only])

    def columns_of(self, features: Iterable[str]) -> set[str]:
        return {column for name in features for column in self.features[name].columns}

    def value_columns_of(self, features: Iterable[str]) -> set[str]:
        return {column for name in features for column in self.features[name].value_columns}

    def features_from(self, columns: Collection[str]) -> dict[str, FeatureSpec]:
        """Those that these columns suffice for. A weight goes only with a label."""
        features = {n: s for n, s in self.features.items() if all(c in columns for c in s.columns)}
        if self.weight and not features.keys() & self.label:
            features.pop(self.weight, None)
        return features

    @property
    def shard_paths(self) -> list[str]:
        return [shard.path for split in self.splits.values() for shard in split.shards]

    @property
    def paths(self) -> list[str]:
        """Of every file but the manifest."""
        return [*self.files, *self.shard_paths]

    def feature(self, name: str) -> FeatureSpec:
        if name not in self.features:
            made = [quoted(other) for other, spec in self.features.items() if name in spec.columns]
            nearest = suggestion(name, self.features)
            fix = f"That column gives {', '.join(made)}." if made else nearest
            raise JobError(f"There is no feature {quoted(name)}. {fix}")
        return self.features[name]

    def split(self, name: str) -> Split:
        if name not in self.splits:
            is_undivided = len(self.splits) == 1 and not self.applied
            otherwise = "Every row is in train. To divide them, add `splits` to the job."
            fix = suggestion(name, self.splits, otherwise * is_undivided)
            raise JobError(f"There is no split {quoted(name)}. {fix}")
        return self.splits[name]

    def shuffle_buffer(self, split: str, window: int = 1) -> int:
        """How many records, or windows of them, the loader shuffles among by default."""
        info = self.split(split)
        size = sum(shard.bytes for shard in info.shards) / info.rows
        return shuffle_buffer(size, self.compression, self.format, self.features.values(), window)

    def with_fit_id(self, code_digest: str | None) -> Self:
        """The id is a hash of all that turns a raw value into a feature, and of nothing else.

        `code_digest` stands for what users' code adds to the graph, which no op describes.
        """
        assets = {
            name.removeprefix(f"{ASSETS}/"): checksum
            for name, checksum in self.files.items()
            if name.startswith(f"{ASSETS}/")
        }
        parts: list[Any] = [code_digest, assets if code_digest else None]
        for name in sorted({*self.inputs, *self.label}):
            spec = self.features[name]
            form = spec.dtype, spec.shape, spec.layout, spec.columns, spec.cardinality, spec.padded
            parts.append([name, [*form, ()]])
            for column in (self.columns[column] for column in spec.columns):
                spelling = column.spelling
                parts.append([column.type, spelling.trim, sorted(spelling.missing_values)])
                parts += filter(None, [spelling.timezone])
            for op in spec.ops:
                fitted = {
                    k: assets.get(v, v) if type(v) is str else v for k, v in op.fitted.items()
                }
                parts.append([op.op, op.options, fitted])
        parts += [[e.name, e.key, e.row_key, e.delay, e.where] for e in self.events.values()]
        digest = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
        return replace(self, fit_id=digest[:16])

    def to_json(self) -> bytes:
        firsts = (group.names[0] for group in self.file_groups)
        data = dataclasses.asdict(self) | {"detected": {n: self.detected[n] for n in firsts}}
        return (json.dumps(data, indent=1, ensure_ascii=False) + "\n").encode()


def made_up_features(
    features: Mapping[str, FeatureSpec], hashed: Collection[str], tables: Iterable[EventSpec]
) -> dict[str, FeatureSpec]:
    """Those that the sample's made-up values change. They keep the order of tied events."""
    picking = {t.input_name(name) for t in tables for name in t.filtering - t.may_lack}
    return {
        name: spec
        for name, spec in features.items()
        if any(c in hashed for c in (*spec.value_columns, *picking.intersection(spec.columns)))
    }


def shuffle_buffer(
    stored_bytes: float,
    compression: Compression,
    format: OutputFormat,
    features: Iterable[FeatureSpec],
    window: int = 1,
) -> int:
    """For records that take so many bytes in their shard."""
    size = stored_bytes * (1 if compression == "none" else 4)
    if format == "parquet":  # whose encodings can shrink a vector to almost nothing
        size = max(size, sum(s.width * (1 if s.layout == "image" else 4) for s in features))
    return max(1, min(_SHUFFLE_ROWS, int(_SHUFFLE_BYTES / (size * window))))
