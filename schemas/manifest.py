"""manifest.json: what an output holds. Writing it commits the output."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from .errors import JobError, OutputError, quoted, suggestion
from .value_type import ValueType

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
GRAPH = "transform_fn"
ASSETS = f"{GRAPH}/assets"
PIXELS_GRAPH = "pixels_fn"
RAW_METADATA, TRANSFORMED_METADATA = "metadata", "transformed_metadata"
SAMPLE = "sample.parquet"
SAMPLE_SHARD, SAMPLE_RECORD = "$shard", "$record"
"""The columns of the sample that say where a row's record is."""
STATISTICS = "statistics.json"
REPORT = "report.html"
REJECTS = "rejects"


@dataclass(frozen=True)
class ColumnSpec:
    type: str
    serving_name: str
    """The column's input in the serving_default signature."""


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

    @property
    def is_variable_list(self) -> bool:
        return self.layout in ("list", "ragged")

    @property
    def is_sequence(self) -> bool:
        """Whether a SequenceExample keeps it in feature_lists, rather than in its context."""
        return self.is_variable_list or self.padded

    @property
    def has_plugin(self) -> bool:
        return any(op.plugin for op in self.ops)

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


@dataclass(frozen=True)
class RowCounts:
    """read = written + rejected + filtered."""

    read: int
    written: int
    rejected: int
    filtered: int


@dataclass(frozen=True)
class Manifest:
    format_version: int
    libraries: dict[str, str]
    job: dict[str, Any]
    columns: dict[str, ColumnSpec]
    features: dict[str, FeatureSpec]
    label: tuple[str, ...]
    record: Literal["example", "sequence_example"]
    compression: Literal["none", "gzip"]
    rows: RowCounts
    splits: dict[str, Split]
    rejects: dict[str, int] = field(default_factory=dict)
    detected: dict[str, dict[str, Any]] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    files: dict[str, str] = field(default_factory=dict)
    """The CRC32C of every file that is not a shard."""
    extended: dict[str, dict[str, Any]] = field(default_factory=dict)
    """After --extend, for each feature, which ids stayed and which moved."""
    applied: bool = False
    """Whether `apply` wrote it, with the fitted values of another output."""
    root: str = ""
    """Where the files are, below the manifest. Set only in mid-overwrite on object storage."""

    @property
    def schema(self) -> dict[str, ValueType]:
        return {name: ValueType.parse(column.type) for name, column in self.columns.items()}

    @property
    def inputs(self) -> dict[str, FeatureSpec]:
        """The features that are not labels."""
        return {name: spec for name, spec in self.features.items() if name not in self.label}

    @property
    def shard_paths(self) -> list[str]:
        return [shard.path for split in self.splits.values() for shard in split.shards]

    def feature(self, name: str) -> FeatureSpec:
        if name not in self.features:
            raise JobError(f"There is no feature {quoted(name)}. {suggestion(name, self.features)}")
        return self.features[name]

    def split(self, name: str) -> Split:
        if name not in self.splits:
            raise JobError(f"There is no split {quoted(name)}. {suggestion(name, self.splits)}")
        return self.splits[name]

    def to_json(self) -> bytes:
        return (json.dumps(dataclasses.asdict(self), indent=1, ensure_ascii=False) + "\n").encode()


def parse_manifest(text: bytes, place: str) -> Manifest:
    try:
        data = json.loads(text)
        if data["format_version"] > FORMAT_VERSION:
            raise OutputError(
                f"{place}: written in format {data['format_version']}, and this skewless reads "
                f"up to {FORMAT_VERSION}. Upgrade skewless."
            )
        manifest = TypeAdapter(Manifest).validate_python(data)
        for path in (manifest.root, *manifest.files, *manifest.shard_paths):
            if path.startswith("/") or ".." in path.split("/"):
                raise ValueError(f"the path {quoted(path)} leaves the output")
        return manifest
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (ValueError, KeyError, TypeError) as error:
        cause = str(error)
    raise OutputError(f"{place}: damaged, or not a skewless manifest ({cause}). Run the job again.")
