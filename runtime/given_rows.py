"""Rows from Python, a request or a PCollection, as typed batches, by the spellings of a fit."""

import base64
import contextlib
import difflib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..columns.coerce import Cells
from ..schemas.errors import DataError, quoted
from ..schemas.job import ReadSettings
from ..schemas.manifest import ColumnSpec
from ..schemas.settings import Limits, Source
from ..schemas.value_type import ValueType
from ..sources import memory
from ..sources.base import SourceFile
from ..sources.names import ColumnNames, RowCells, is_row
from ..storage.disk import LocalPath
from . import ledger as kinds
from .batch import Batch
from .images import BadImage, are_paths, pixels_to_decode, with_images
from .ledger import Ledger, Reject
from .typed_rows import Fault, reject_faults, typed_columns

GivenCells = RowCells | memory.TableCells

_WANTED = {
    "timestamp": "times in ISO 8601, which can be read in only one way",
    "image": "the bytes of its file, in JSON as base64",
}
_FIXES = {
    kinds.BAD_IMAGE: " Send another.",
    kinds.GRAPH_FAILED: " Check its values.",
    kinds.FAILED_CHECK: " Check its values.",
    kinds.NOT_FOR_ONNX: " Change it, or export a SavedModel.",
    kinds.NOT_FINITE: " Check its values.",
    kinds.UNSEEN_LABEL: " Give each row a known label, or name the other `features`.",
    kinds.MISSING_LABEL: " Or name the other `features`.",
}


@dataclass
class RefusingLedger(Ledger):
    """For a request: the first row that a run would reject raises DataError."""

    schema: Mapping[str, ValueType] = field(default_factory=dict)
    other_keys: Callable[[], Iterable[str]] = tuple
    """Those of the request that name no column."""

    def reject(self, kind: str, splits: Iterable[str | None], rejects: Iterable[Reject]) -> None:
        for reject in rejects:
            column, fix = quoted(reject.column), _FIXES.get(kind, "")
            if kind == kinds.WRONG_COLUMN:
                raise DataError(f"Column {column}: {reject.reason}.")
            if kind == kinds.MISSING_VALUE:
                problem = f"column {column} is not optional, and has no value"
                like = difflib.get_close_matches(str(reject.column), sorted(self.other_keys()), 1)
                fix = f"Is {quoted(like[0])} a misspelling of it?" if like else "Give one."
                raise DataError(f"Row {reject.row}: {problem}. {fix}")
            if kind == kinds.WRONG_TYPE:
                fix = f" Give {fix_for(self.schema[str(reject.column)])}."
            place = "" if reject.column is None or kind == kinds.BAD_EVENT else f"column {column}: "
            raise DataError(f"Row {reject.row}: {place}{reject.reason}.{fix}")


def fix_for(wanted: ValueType) -> str:
    """What to give in place of a cell of another type."""
    return _WANTED.get(wanted.base) or wanted.with_article()


@dataclass
class TypedRows:
    batch: Batch
    """All rows, with null for a bad cell."""
    faults: list[Fault]
    image_paths: dict[str, np.ndarray]

    def good(self, ledger: Ledger) -> np.ndarray:
        """Marks the rows with no fault, and enters the others in the ledger."""
        return reject_faults(self.batch, self.faults, ledger)


class RowReader:
    def __init__(
        self,
        columns: Mapping[str, ColumnSpec],
        source: Mapping[str, Any],
        limits: Mapping[str, Any],
        other_names: Collection[str] = (),
    ) -> None:
        """`source` and `limits` are those sections of the job. It finds `other_names` too."""
        self.schema = {name: column.kind for name, column in columns.items()}
        self._spellings = {name: column.spelling for name, column in columns.items()}
        aliases = {name: column.serving_name for name, column in columns.items()}
        aliases |= {name: name for name in other_names}
        self._names = ColumnNames(aliases, aliases)
        shape = tuple(source.get("image_shape") or ())
        own_limits = Limits(**{key: value for key, value in limits.items() if value is not None})
        self._settings = ReadSettings(Source(image_shape=shape), self.schema, own_limits, ".")

    def cells(self, data: Any) -> GivenCells:
        if isinstance(data, list | tuple):
            for row in (row for row, item in enumerate(data) if not is_row(item)):
                raise DataError(
                    f"Row {row}: it is not an object. Give each column's name and value."
                )
            return RowCells(data, self._names)
        if memory.column_names(data) is None:
            raise DataError(
                f"The data is of type {type(data).__name__}. "
                "Give a dict of lists, a DataFrame, an Arrow table or a list of dicts."
            )
        return memory.TableCells(data, self._names)

    def refuse_faults(self, typed: TypedRows, given: GivenCells) -> Ledger:
        """Raises DataError for the first bad row. The ledger does so for any later reject."""

        def other_keys() -> Iterable[str]:
            return (key for key in given.all_keys() if not self._names.named_by(key))

        typed.faults = [fault for fault in typed.faults if fault.rows.any()]
        typed.faults.sort(key=lambda fault: fault.rows.argmax())
        typed.good(ledger := RefusingLedger(schema=self.schema, other_keys=other_keys))
        ledger.other_keys = tuple  # so that the ledger keeps no cell in memory
        return ledger

    def typed(
        self,
        given: GivenCells,
        names: Collection[str],
        is_request: bool,
        place: Callable[[int], str] = "Row {}".format,
    ) -> TypedRows:
        """A request has bytes as base64. In other rows, an image's text is its path."""
        schema = {name: kind for name, kind in self.schema.items() if name in names}
        cells = {name: given.cells(name) for name in schema}
        if is_request:
            cells = {n: _with_bytes(cells[n], n, kind, place) for n, kind in schema.items()}
        columns, faults = typed_columns(cells, schema, self._spellings, {})
        bounds = np.array([0, len(given)])
        batch = Batch(columns, np.arange(len(given)), None, _origin, lambda _: {}, bounds)
        paths = {name: are_paths(cells[name]) for name in schema if schema[name].base == "image"}
        return TypedRows(batch, faults, paths)

    def with_images(
        self, batch: Batch, image_paths: Mapping[str, np.ndarray], ledger: Ledger
    ) -> Iterator[Batch]:
        """A relative path starts from the current folder."""
        paths = {name: own for name, own in image_paths.items() if name in batch.columns}
        if not (paths and len(batch)):
            return iter([batch])
        file = SourceFile(LocalPath(self._settings.resolve(memory.NAME)), memory.NAME, 0)
        return with_images(batch, paths, file, self._settings, ledger)

    def pixels(self, name: str, images: Iterable[bytes]) -> list[int]:
        """How many the graph will decode for each of a column's images."""
        counts: list[int] = []
        try:
            for image in images:
                counts.append(pixels_to_decode(image, self._settings.limits.image_pixels))
        except BadImage as problem:
            place, fix = f"Row {len(counts)}: column {quoted(name)}", _FIXES[kinds.BAD_IMAGE]
            raise DataError(f"{place}: {problem}.{fix}") from None
        return counts


def _origin(row: int) -> tuple[str, int]:
    return memory.NAME, row + 1


def _with_bytes(cells: Cells, name: str, kind: ValueType, place: Callable[[int], str]) -> Cells:
    if kind.base == "image" and not isinstance(cells, list) and are_paths(cells).any():
        cells = cells.to_pylist()  # type: ignore[union-attr]
    plain = {type(None), bytes} if kind.base == "image" else {type(None), bytes, str}
    if kind.is_number or not isinstance(cells, list) or set(map(type, cells)) <= plain:
        return cells
    return [_unwrapped(cell, place(row), name, kind) for row, cell in enumerate(cells)]


def _unwrapped(cell: Any, place: str, name: str, kind: ValueType, depth: int = 0) -> Any:
    """JSON has bytes as {"b64": ...}. An image may also be bare base64, or a data: URL."""
    if isinstance(cell, list) and depth < kind.depth:
        return [_unwrapped(item, place, name, kind, depth + 1) for item in cell]
    text = cell["b64"] if isinstance(cell, Mapping) and list(cell) == ["b64"] else cell
    if not isinstance(text, str) or (text is cell and kind.base != "image"):
        return cell
    with contextlib.suppress(ValueError):
        bare = "".join(re.sub(r"^data:[^,]*,", "", text).split())
        return base64.b64decode(bare, b"-_", validate=True)
    raise DataError(f"{place}: column {quoted(name)}: {quoted(text)} is not base64. Encode it.")
