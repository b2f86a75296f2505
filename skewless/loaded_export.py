"""`load_export`, and the Export that it returns."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .notices import of_predictions, warn_of
from .pipelines.progress import Progress
from .runtime.export import open_export
from .runtime.export.base import as_arrays
from .runtime.export.files import ExportFiles
from .runtime.history.held import NO_TABLES
from .schemas.lazy import entrance
from .storage.disk import LocalPath, Scratch
from .storage.locate import Path, locate
from .storage.location import Location, os_errors_explained

if TYPE_CHECKING:
    from .pipelines.held_events import NamedEvents
    from .pipelines.sinks.predictions import Predictions

_as_str = np.frompyfunc(bytes.decode, 1, 1)


def load_export(path: Path) -> Export:
    """Opens what `export` wrote, in a folder or at a gs:// or s3:// URL. It needs no output."""
    return Export(path)


@entrance
class Export:
    """A model with its preprocessing, which takes rows as a file or a backend has them.

    A pickle of it holds the export's files, so a copy needs no access to the folder. Once that has
    changed or gone, pickling and `predict_files` raise an OutputError, and `predict` goes on with
    the model that it loaded.
    """

    def __init__(self, path: Path) -> None:
        folder = locate(path)
        self.path: str = folder.path
        self._open(folder)

    def _open(self, folder: Location) -> None:
        with os_errors_explained():
            self._files = ExportFiles(folder)
            self._loaded = open_export(folder)

    def __getstate__(self) -> tuple[str, dict[str, bytes]]:
        with os_errors_explained():
            return self.path, self._files.contents()

    def __setstate__(self, state: tuple[str, dict[str, bytes]]) -> None:
        self.path, contents = state
        with os_errors_explained():
            self._scratch = Scratch()
            folder = LocalPath(self._scratch.path)
            for name, data in contents.items():
                (folder / name).make_parents()
                (folder / name).write(data)
        self._open(folder)

    def __repr__(self) -> str:
        return f"skewless.Export({self.path!r}, columns={list(self.columns)})"

    @property
    def fit_id(self) -> str | None:
        """The fit id of the output that it was made from. None if version 0.1.0 made it."""
        return self._loaded.description.fit_id

    @property
    def columns(self) -> dict[str, str]:
        """The type of each column that `predict` reads.

        A table of events is one entry, such as `"list of {paid_at: timestamp, amount: float64}"`.
        """
        about = self._loaded.description
        columns = {n: c.type for n, c in about.input_columns.items() if not c.kind.of_events}
        for name, table in about.events.items():
            fields = ", ".join(f"{own}: {table.schema[own]}" for own in table.inputs)
            columns[name] = f"list of {{{fields}}}"
        return columns

    @property
    def classes(self) -> list[Any] | None:
        """For a classifier, the name of each class, in the order of its predictions."""
        return copy.copy(self._loaded.description.classes)

    def predict(
        self,
        data: Any,
        *,
        events: Mapping[str, Any] | None = None,
        tolerance: Mapping[str, str | int] | None = None,
    ) -> dict[str, np.ndarray]:
        """Returns an array for each of the model's outputs. A single output is "predictions".

        The names of classes in `label` are `str`, and all other strings are `bytes`.

        Args:
            data: A list of dicts, a dict of lists, a DataFrame or an Arrow table.
            events: Tables of events, for rows that carry none, as in `Output.transform`.
            tolerance: As in `Output.transform`.

        Raises:
            DataError: A run would have rejected a row. The message names the row and its column.
        """
        is_named = events is not None or tolerance is not None
        tables = self._named.tables(events, tolerance) if is_named else NO_TABLES
        arrays = as_arrays(self._loaded.predict(data, tables))
        warn_of(tables.warnings)
        return arrays | {key: _as_str(arrays[key]) for key in self._loaded.text_outputs}

    def predict_files(
        self,
        data: Any,
        output: Path,
        beam_args: Sequence[str] | None = None,
        *,
        keep: Sequence[str] = (),
        events: Mapping[str, Any] | None = None,
        tolerance: Mapping[str, str | int] | None = None,
        source: Mapping[str, Any] | None = None,
        overwrite: bool = False,
        verbose: bool = False,
        progress: Progress | None = None,
    ) -> Predictions:
        """Writes a prediction for every row as Parquet, as [predict](serving.md#predict) does.

        The other arguments are those of `Output.apply`.

        Args:
            keep: Columns to copy into the result, beside the job's keys.

        Returns:
            The counts `rows` and `errors`, and the `paths` of the files.
        """
        from .pipelines.launch import Launch
        from .pipelines.predict import predict_files

        paths, launch = Launch.for_data(data, beam_args, overwrite, verbose, progress)
        keep = [keep] if isinstance(keep, str) else keep
        events = {} if events is None else events
        result = predict_files(
            self._files, paths, locate(output), keep, source or {}, launch, events, tolerance
        )
        warn_of(of_predictions(result.warnings, result.errors, result.first_error))
        return result

    @functools.cached_property
    def _named(self) -> NamedEvents:
        from .pipelines.held_events import NamedEvents

        return NamedEvents(self._loaded.description.events, self._loaded.description.limits)
