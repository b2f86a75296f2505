"""Has tf.Transform save a preprocessing_fn's graph, with the results of its analyzers."""

from __future__ import annotations

from dataclasses import dataclass

from ...schemas.manifest import GRAPH, FeatureSpec
from ...storage.disk import LocalPath
from ...storage.location import Location
from ...transforms.analyzers.description import Analyzed, described
from ...transforms.analyzers.fitting import Fitting
from ...transforms.analyzers.survey import Survey
from ...transforms.saved import SavedTransform
from ...transforms.traced import TracedTransform
from ...transforms.user_code.function import UserFunction
from .merge import Fit
from .plan import Ranges
from .stage import Artifact, Stage


@dataclass(frozen=True)
class Function:
    """A preprocessing_fn, and what the launcher's trace found in it."""

    code: UserFunction
    survey: Survey

    def fitting(self, ranges: Ranges, fit: Fit | None, scratch: str) -> Fitting:
        return Fitting(self.code, self.survey, ranges.columns, fit.results(scratch) if fit else {})


@dataclass(frozen=True)
class FunctionGraph:
    """A preprocessing_fn as tf.Transform saved it."""

    folder: Location
    features: dict[str, FeatureSpec]
    digest: str

    @classmethod
    def of(
        cls, folder: Location, local: str, graph: TracedTransform, survey: Survey, found: Analyzed
    ) -> FunctionGraph:
        """`local` has the same files."""
        return cls(folder, described(LocalPath(local), graph, survey, found), graph.digest())

    def loaded(self, scratch: str) -> SavedTransform:
        return SavedTransform((self.folder / GRAPH).on_disk(scratch))


@dataclass
class SaveFunction(Stage[FunctionGraph]):
    ranges: Artifact[Ranges]
    fit: Artifact[Fit]
    function: Artifact[Function]
    title = "Saving the function"

    def make(self, scratch: str) -> FunctionGraph:
        function, fit, built = self.function.load(), self.fit.load(), LocalPath(scratch) / "built"
        graph = function.fitting(self.ranges.load(), fit, scratch).save(scratch, built.path)
        built.copy_tree_to(folder := self.folder / "fitted")
        return FunctionGraph.of(folder, built.path, graph, function.survey, fit.analyzed)
