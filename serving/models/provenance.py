"""Tells which fit a model was trained on, and refuses to put another fit in front of it."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NoReturn, Self

from ...schemas.errors import JobError, argument, quoted
from ...storage.disk import LocalPath
from ...storage.outputs import OutputFiles
from ...training.reads import fits_read
from .kinds import is_keras
from .stamps import saved_at, stamp_of

_STAMP_IT = "A model that is saved with output.save_model is checked exactly."


def export_anyway() -> str:
    return f"To export it anyway, pass {argument('--allow-other-fit', 'allow_other_fit=True')}."


@dataclass(frozen=True)
class Provenance:
    """The best evidence that there is: a stamp, or else what this process read, or a file's age."""

    shown: str
    files: OutputFiles
    stamp: str | None = None
    read: tuple[str, ...] = ()
    built_on: str | None = None
    """The fit whose `keras_inputs` it has. It may have been trained on another since."""
    is_older: bool = False

    @classmethod
    def of(cls, model: Any, shown: str, files: OutputFiles) -> Self:
        if stamp := stamp_of(model):
            return cls(shown, files, stamp)
        manifest = files.manifest
        if not isinstance(model, str):
            return cls(shown, files, read=tuple(fits_read(manifest)), built_on=_built_on(model))
        saved, fitted_at = saved_at(model), manifest.fitted_at
        if fitted_at is None and isinstance(files.manifest_file, LocalPath):  # format 1
            fitted_at = os.path.getmtime(files.manifest_file.path)
        read = tuple(fits_read(manifest, saved))
        return cls(shown, files, read=read, is_older=saved < (fitted_at or 0))

    def check(self, features: Collection[str]) -> str | None:
        """Raises JobError, or returns a warning if it can't tell. The model takes `features`."""
        manifest, folder = self.files.manifest, self.files.folder
        if self.stamp:
            if cause := self._misfit(self.stamp, features):
                self._refuse(f"it was trained on another fit, {self.stamp}, and {cause}")
        elif self.read:
            causes = [self._misfit(fit, features) for fit in self.read]
            if all(causes):
                self._refuse(
                    f"it has no stamp, this process has read only the data of another fit, "
                    f"{self.read[-1]}, and {causes[-1]}"
                )
            if self.built_on in self.read and self._misfit(self.built_on, features):
                return (
                    f"{self.shown} was built on the inputs of another fit, {self.built_on}. If it "
                    f"has not been trained on {folder} since, its predictions will be wrong. "
                    f"{_STAMP_IT}"
                )
        elif self.is_older:
            older = f"older than the fit in {folder}"
            causes = [self._misfit(fit, features) for fit in manifest.earlier_fits]
            if all(causes):
                cause = causes[-1] if causes else "ids and scales may have changed since"
                self._refuse(f"it has no stamp, it is {older}, and {cause}")
            return (
                f"{self.shown} has no stamp, and is {older}. Its predictions are right only if it "
                f"was trained on a fit that this one extends. {_STAMP_IT}"
            )
        return None

    def _misfit(self, fit_id: str, features: Collection[str]) -> str | None:
        """Why a model of that fit is wrong for this one."""
        manifest, folder = self.files.manifest, self.files.folder
        if fit_id == manifest.fit_id:
            return None
        if fit_id not in manifest.earlier_fits:
            return f"{folder} holds the fit {manifest.fit_id}, whose ids and scales may differ"
        for name in (*features, *manifest.label):
            if name in manifest.earlier_fits[fit_id]:
                what = "ids or the scale of label" if name in manifest.label else "ids of feature"
                return f"the run that extended it did not keep the {what} {quoted(name)}"
        return None

    def _refuse(self, cause: str) -> NoReturn:
        raise JobError(
            f"{self.shown}: {cause}. Train it on this output and save it with output.save_model, "
            f"or export it with its own output. {export_anyway()}"
        )


def _built_on(model: Any) -> str | None:
    if not is_keras(model):
        return None
    from ...training.inputs import fit_of_inputs

    return fit_of_inputs(model)
