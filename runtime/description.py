"""What an export says of itself, so that it can read raw data with no output at hand."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from ..schemas.checks import Check, rejecting_checks
from ..schemas.errors import JobError, OutputError
from ..schemas.manifest import FORMAT_VERSION, ColumnSpec, EventSpec, Manifest
from ..schemas.manifest.migrations import migrated_columns
from ..schemas.settings import OF_THE_DATA
from ..storage.location import Location
from ..storage.nesting import EXPORT, ONNX_EXPORT, ONNX_MODEL, describes_onnx_export

DESCRIPTION = EXPORT.marker
ONNX_FILE, ONNX_DESCRIPTION = ONNX_MODEL, ONNX_EXPORT.marker
MATRIX, VALID = "$matrix", "valid"
"""In an ONNX file: the tensor that a model of a table takes, and the mark of a good row."""
TALLIES = "?tallies"
"""A tensor inside an export: by row and vocabulary, the values that it got, and the unseen ones."""
HOLDS = "?holds"
"""A tensor inside an ONNX file: by row and rejecting check, whether the row passes it."""
TYPED, TEXT, EXAMPLES = "serving_default", "serve_text", "serve_examples"
"""The signatures."""
PARTS = {TYPED: "from_columns", TEXT: "from_text", EXAMPLES: "from_examples"}
"""The half of each that makes the features. `verify` calls it, to name a feature that differs."""
TALLIED = "tallied"
"""Beside those: for a signature, functions to its features and to its outputs, with TALLIES."""
CHECKSUM = "description_sha256"


@dataclass(frozen=True)
class Description:
    """An export of a format 1 release has only the first three fields."""

    inputs: dict[str, str]
    """The columns that a request needs, and the name of each in the signatures."""
    types: dict[str, str]
    features: list[str]
    fit_id: str | None = None
    has_model: bool = True
    columns: dict[str, ColumnSpec] = field(default_factory=dict)
    """All of the job's, as files may hold others than a request."""
    keys: list[str] = field(default_factory=list)
    label_columns: list[str] = field(default_factory=list)
    formats: list[str] = field(default_factory=list)
    source: dict[str, Any] = field(default_factory=dict)
    limits: dict[str, Any] = field(default_factory=dict)
    format_version: int = 2
    fixed_size: list[str] = field(default_factory=list)
    """The features that no batch pads. The graph doesn't tell that of a sparse one."""
    format: Literal["savedmodel", "onnx"] = "savedmodel"
    classes: list[str | int | float | bool | None] | None = None
    """For a classifier, the name of each class, in the order of its predictions."""
    decoded: list[str] = field(default_factory=list)
    """The outputs that `decode` added. Their strings are names, and so text."""
    graph_checks: list[str] = field(default_factory=list)
    """What the graph of an ONNX file may find wrong with a row that the readers take."""
    model_widths: tuple[int, int, int] = (0, 0, 0)
    """The most values that a tensor of its model has for a row, a step and a pair of steps."""
    ngram_widths: list[int] = field(default_factory=list)
    has_function: bool = False
    """Whether the job has a preprocessing_fn."""
    outputs: dict[str, str] = field(default_factory=dict)
    """The keys that `predict` gives, and the output of an ONNX file that has each."""
    valid_output: str = VALID
    """Like any output, it ends in `$out` if an input has its name."""
    events: dict[str, EventSpec] = field(default_factory=dict)
    """The tables whose `inputs` are among those of a request."""
    proof: dict[str, Any] = field(default_factory=dict)
    """Checksums of the other fields and of the model's files, and an ONNX model's answers."""
    vocabularies: list[str] = field(default_factory=list)
    """Those in TALLIES, each under the name of the feature that has it."""
    rejecting: list[str] = field(default_factory=list)
    """The expr of each of the job's checks that a request must pass."""

    @classmethod
    def of(
        cls, manifest: Manifest, features: Sequence[str], has_model: bool, taken: Iterable[str] = ()
    ) -> Description:
        """With no path, and no cell of the data. A model may have `taken` more than it reads."""
        used = manifest.columns_of([*features, *taken]) | manifest.checked_columns
        inputs = {name: column for name, column in manifest.columns.items() if name in used}
        source = manifest.job.get("source") or {}
        return cls(
            inputs={name: column.serving_name for name, column in inputs.items()},
            types={name: column.type for name, column in inputs.items()},
            features=list(features),
            fit_id=manifest.fit_id,
            has_model=has_model,
            columns={name: replace(c, not_served=None) for name, c in manifest.columns.items()},
            keys=list(manifest.keys),
            label_columns=sorted(manifest.label_columns),
            formats=manifest.formats,
            source={key: value for key, value in source.items() if key not in OF_THE_DATA},
            limits=manifest.job.get("limits") or {},
            format_version=FORMAT_VERSION,
            has_function=manifest.has_function,
            rejecting=list(manifest.request_checks),
            events={
                name: table.without_cells()
                for name, table in manifest.events.items()
                if table.input_name(table.time) in used
            },
            fixed_size=[name for name in features if None not in manifest.features[name].shape],
        )

    @classmethod
    def read(cls, export: Location) -> Description:
        file = export / DESCRIPTION
        if file.size() is None and not describes_onnx_export(file := export / ONNX_DESCRIPTION):
            hints = filter(None, map(export.suggest_child, (DESCRIPTION, ONNX_FILE)))
            fix = next(hints, "Give the folder that `export` wrote.")
            raise JobError(f"{export}: not an export of skewless. {fix}")
        try:
            found = TypeAdapter(cls).validate_json(file.read())
        except ValidationError:
            raise OutputError(f"{file}: it is damaged. Export the model again.") from None
        plain = {name: ColumnSpec(kind, found.inputs[name]) for name, kind in found.types.items()}
        columns = migrated_columns(found.columns or plain, found.formats, found.format_version)
        return replace(found, columns=columns)

    @property
    def input_columns(self) -> dict[str, ColumnSpec]:
        return {name: self.columns[name] for name in self.inputs}

    def checks(self) -> list[Check]:
        schema = {name: column.kind for name, column in self.input_columns.items()}
        return rejecting_checks(self.rejecting, schema, self.source.get("timezone"))

    def to_json(self) -> bytes:
        fields = json.loads(json.dumps(dataclasses.asdict(self)))
        fields["proof"][CHECKSUM] = checksum_of(fields)
        return json.dumps(fields, indent=1, ensure_ascii=False).encode()


def checksum_of(fields: dict[str, Any]) -> str:
    """Of a description's JSON, so that it holds when a later release has more fields."""
    return hashlib.sha256(json.dumps(fields | {"proof": None}).encode()).hexdigest()
