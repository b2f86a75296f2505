"""`load_export`, and the Export that it returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .notices import of_predictions, warn_of
from .pipelines.progress import Progress
from .runtime.export import LoadedExport, as_arrays
from .storage.locate import Path, locate
from .storage.location import os_errors_explained

if TYPE_CHECKING:
    import numpy as np

    from .pipelines.sinks.predictions import Predictions


def load_export(path: Path) -> Export:
    """Opens what `export` wrote, in a folder or at a gs:// or s3:// URL. It needs no output."""
    return Export(path)


class Export:
    """A model with its preprocessing, which takes rows as a file or a backend has them."""

    def __init__(self, path: Path) -> None:
        self._folder = locate(path)
        self.path: str = self._folder.path
        with os_errors_explained():
            self._loaded = LoadedExport(self._folder)

    def __repr__(self) -> str:
        return f"skewless.Export({self.path!r}, columns={list(self.columns)})"

    @property
    def fit_id(self) -> str | None:
        """The fit id of the output that it was made from. None if version 0.1.0 made it."""
        return self._loaded.description.fit_id

    @property
    def columns(self) -> dict[str, str]:
        """The type of each column that `predict` reads."""
        return dict(self._loaded.description.types)

    def predict(self, data: Any) -> dict[str, np.ndarray]:
        """Returns an array for each of the model's outputs. A single output is "predictions".

        Args:
            data: A list of dicts, a dict of lists, a DataFrame or an Arrow table.

        Raises:
            DataError: A run would have rejected a row. The message names the row and its column.
        """
        return as_arrays(self._loaded.predict(data))

    def predict_files(
        self,
        data: Any,
        output: Path,
        beam_args: Sequence[str] | None = None,
        *,
        keep: Sequence[str] = (),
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
        result = predict_files(self._folder, paths, locate(output), keep, source or {}, launch)
        warn_of(of_predictions(result.warnings, result.errors, result.first_error))
        return result
