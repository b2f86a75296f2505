"""The last stages: they put what was written in its place, and clear up."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from ...schemas.manifest import Manifest
from ...storage.publishing import Publisher, StorePublisher
from ..sinks.predictions import Predictions
from .stage import Artifact, Chain, ParallelStage, Stage, is_completion_marker

_COPIES_PER_TASK, _REMOVALS_PER_TASK = 8, 1000

_Contents = Artifact[Manifest] | Artifact[Predictions]


def add_publishing(chain: Chain, manifest: _Contents, publisher: Publisher) -> None:
    if isinstance(publisher, StorePublisher):
        chain.add(CopyIntoPlace(manifest, publisher))
        chain.add(CleanUp(publisher))
    else:
        chain.add(Publish(manifest, publisher))


@dataclass
class Publish(Stage[None]):
    manifest: _Contents
    publisher: Publisher

    def make(self, scratch: str) -> None:
        self.publisher.commit(self.manifest.load())


@dataclass
class CopyIntoPlace(ParallelStage[list[str], None, None]):
    manifest: _Contents
    publisher: StorePublisher
    keeps_results = False  # between two tries, another run may have written there

    def tasks(self) -> list[list[str]]:
        return _in_runs(self.publisher.begin(self.manifest.load()), _COPIES_PER_TASK)

    def run(self, index: int, task: list[str]) -> None:
        self.publisher.copy(task)

    def gather(self, results: Iterator[None]) -> None:
        self.publisher.commit(self.manifest.load())


@dataclass
class CleanUp(ParallelStage[list[str], None, None]):
    """Leaves the few files by which a stage that is tried again sees that it is done."""

    publisher: StorePublisher
    keeps_results = False

    def tasks(self) -> list[list[str]]:
        own = self.work.root.name

        def stays(name: str) -> bool:
            folder, _, inside = name.partition("/")
            return folder == own and ("/" not in inside or is_completion_marker(inside))

        names = [name for name in self.publisher.work_files() if not stays(name)]
        return _in_runs(names, _REMOVALS_PER_TASK)

    def run(self, index: int, task: list[str]) -> None:
        with contextlib.suppress(OSError):  # the output is whole without it
            self.publisher.target.remove_files(task)

    def gather(self, results: Iterator[None]) -> None:
        pass


def _in_runs(names: list[str], length: int) -> list[list[str]]:
    return [names[start : start + length] for start in range(0, len(names), length)]
