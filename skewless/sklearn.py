"""A job as a scikit-learn transformer, for pipelines, cross-validation and searches."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from .notices import warn_of
from .pipelines.embedded.frames import fit_frame
from .runtime.output import LoadedOutput
from .schemas.errors import JobError
from .schemas.job_file.changes import changes_of
from .schemas.lazy import entrance
from .schemas.manifest import GRAPH, MANIFEST
from .storage.disk import LocalPath, Scratch
from .storage.locate import Path
from .storage.outputs import OutputFiles
from .training.matrix import column_names, frame_of, to_matrix

__all__ = ["Features"]


class Features(TransformerMixin, BaseEstimator):
    """Turns a DataFrame of raw rows into [the matrix](training.md#cross-validation) of a job.

    It holds its fitted graph in memory, so it pickles, and leaves nothing on disk.

    Args:
        job: A [job file](job-file.md), or a dict of the same form.
        set: Values that [replace the job's](job-file.md#setting-values), as in `skewless.run`.

    Attributes:
        manifest_: That of the fit, with each feature's fitted values.
    """

    def __init__(
        self, job: Path | Mapping[str, Any], *, set: Mapping[str, Any] | None = None
    ) -> None:
        self.job = job
        self.set = set

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Fits the job on all of `X`. `y` is its label, if `X` lacks that."""
        self._fit(X, y)
        return self

    def fit_transform(self, X: pd.DataFrame, y: Any = None) -> pd.DataFrame:
        """As `fit`. It returns what train's records hold, so `target_encode` is out of fold."""
        matrix, is_fitted = self._fit(X, y)
        if not is_fitted.all():
            order = np.argsort(np.argsort(~is_fitted, kind="stable"))
            matrix = pd.concat([matrix, self.transform(X[~is_fitted])]).iloc[order]
        return matrix.set_axis(X.index)

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Returns what a served model gets, with the index of `X`."""
        check_is_fitted(self)
        features = self._loaded.transform(_checked(X), list(self.manifest_.inputs))
        return frame_of(features, self.manifest_, self._names).set_axis(X.index)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Returns the names of the matrix's columns."""
        check_is_fitted(self)
        return np.array(list(self._names.values()), object)

    @entrance
    def _fit(self, X: pd.DataFrame, y: Any) -> tuple[pd.DataFrame, np.ndarray]:
        """The matrix of the rows that were fitted on, and a mask of those."""
        with Scratch() as scratch:
            output, is_fitted = fit_frame(self.job, changes_of(self.set), _checked(X), y, scratch)
            matrix = to_matrix(output, "train", None)[0]
            kept = (name for name in output.manifest.files if name.startswith(f"{GRAPH}/"))
            self._files = {name: (output.root / name).read() for name in (MANIFEST, *kept)}
            self._names = column_names(output)
        self.__dict__.pop("_loaded", None)
        self.manifest_ = output.manifest
        self.n_features_in_ = X.shape[1]
        self.feature_names_in_ = np.array([str(name) for name in X.columns], object)
        warn_of(output.manifest.warnings)
        return matrix, is_fitted

    @functools.cached_property
    def _loaded(self) -> LoadedOutput:
        with Scratch() as scratch:
            for name, data in self._files.items():
                (file := LocalPath(scratch) / name).make_parents()
                file.write(data)
            return LoadedOutput(OutputFiles(LocalPath(scratch)), {})

    def __getstate__(self) -> dict[str, Any]:
        """Without the graph that it has loaded; a copy loads its own."""
        return {name: value for name, value in super().__getstate__().items() if name != "_loaded"}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def _checked(X: Any) -> pd.DataFrame:
    if not isinstance(X, pd.DataFrame):
        raise JobError(
            f"X is of type {type(X).__name__}, and a job finds its columns by name. "
            "Give a pandas DataFrame."
        )
    return X
