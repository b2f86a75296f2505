"""A stage takes the artifacts of earlier stages, and gives one of its own.

Each task leaves its result in the workspace, as a whole file under a fixed name. So a task that
runs twice does no harm, and counts come from committed results rather than from metrics.
"""

import itertools
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import cloudpickle

from ...storage.location import Location
from ...storage.workspace import Workspace

T = TypeVar("T")
Other = TypeVar("Other")
Task = TypeVar("Task")
Result = TypeVar("Result")

_OUTPUT, _COUNT = "output", ".tasks"
_MOST_LISTED = 200


def pickled(value: Any) -> bytes:
    """A plug-in's classes go in by value, so a worker needs none of its files."""
    return cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL)


@dataclass(frozen=True)
class Artifact(Generic[T]):
    """A value in the workspace. A stage's is there once the stage has run."""

    file: Location

    def exists(self) -> bool:
        return self.file.size() is not None

    def load(self) -> T:
        return pickle.loads(self.file.read())

    def save(self, value: T) -> None:
        self.file.write(pickled(value))


class Stage(Generic[T]):
    """Work for one worker. A subclass is a dataclass of its inputs."""

    title: ClassVar[str | None] = None
    """What its progress is shown as. None shows nothing."""
    on_launcher: ClassVar[bool] = False
    """For a stage that starts a pipeline of its own."""
    work: Workspace
    name: str
    """Both are set when it is added to a chain."""

    @property
    def folder(self) -> Location:
        return self.work.root / self.name

    @property
    def output(self) -> Artifact[T]:
        return Artifact(self.folder / _OUTPUT)

    def saved(self, name: str, value: Other) -> Artifact[Other]:
        """A part of its output that grows with the data, so only those that need it load it."""
        artifact: Artifact[Other] = Artifact(self.folder / name)
        artifact.save(value)
        return artifact

    def make(self, scratch: str) -> T:
        """`scratch` is a local folder."""
        raise NotImplementedError

    def obsolete_folders(self) -> Iterable[Location]:
        """The folders of earlier stages that can go once this one has its output."""
        return ()

    def progress(self) -> tuple[int, int | None]:
        """How many tasks are done, and how many there are, if that is known."""
        return (1, 1) if _OUTPUT in self.folder.files() else (0, None)


def is_completion_marker(name: str) -> bool:
    """Whether a file, by its path in a workspace, is one that shows a stage to be done."""
    return name.endswith((f"/{_OUTPUT}", _COUNT))


class ParallelStage(Stage[T], Generic[Task, Result, T]):
    """One worker lists the tasks, all of them run tasks, and one gathers the results.

    A task holds its own inputs. Tasks and results go through the runner, so they are kept small.
    """

    keeps_results: ClassVar[bool] = True
    """False has every task done again in a later try."""

    def tasks(self) -> Sequence[Task]:
        raise NotImplementedError

    def prepare(self, scratch: str) -> None:
        """Runs once in each worker process, before its first task."""

    def run(self, index: int, task: Task) -> Result:
        raise NotImplementedError

    def gather(self, results: Iterator[Result]) -> T:
        """The results come in the order of the tasks."""
        raise NotImplementedError

    def note_count(self, tasks: int) -> None:
        (self.folder / f"{tasks}{_COUNT}").write(b"")

    def result_file(self, index: int) -> Location:
        """Its digits are reversed, so that a prefix lists every tenth, or every hundredth."""
        return self._results / f"{f'{index:06}'[::-1]}.done"

    @property
    def _results(self) -> Location:
        return self.work.root / f"{self.name}-results"

    def progress(self) -> tuple[int, int | None]:
        """Of many tasks it lists a sample, as it is asked again and again."""
        names = self.folder.files()
        counts = (int(name.removesuffix(_COUNT)) for name in names if name.endswith(_COUNT))
        if (count := next(counts, None)) is None or _OUTPUT in names:
            return count or 0, count
        zeros = next(n for n in itertools.count() if count <= _MOST_LISTED * 10**n)
        done = len(self._results.matches(f"{'0' * zeros}*.done")) * 10**zeros
        return min(done, count - bool(zeros)), count

    def file(self, name: str, kind: str = "") -> Location:
        """A place for a task's other files. Those of a kind have a folder to themselves."""
        return self.work.root / f"{self.name}-files{kind and '-'}{kind}" / name


@dataclass
class Chain:
    """Stages in the order in which they run."""

    work: Workspace
    stages: list[Stage[Any]] = field(default_factory=list)
    given_names: list[str] = field(default_factory=list)

    def given(self, name: str, value: T) -> Artifact[T]:
        """An artifact from the launcher. In the workspace, it keeps the pipeline small.

        A resumed run keeps the one that its finished tasks were made from.
        """
        artifact: Artifact[T] = Artifact(self.work.root / "given" / name)
        if not artifact.exists():
            artifact.save(value)
        self.given_names.append(name)
        return artifact

    def add(self, stage: Stage[T]) -> Artifact[T]:
        stage.work, stage.name = self.work, f"{len(self.stages) + 1}-{type(stage).__name__}"
        self.stages.append(stage)
        return stage.output

    def run_in_this_thread(self, scratch: str) -> None:
        """For so few rows that starting Beam would take longer than the work."""
        for stage in self.stages:
            own = tempfile.mkdtemp(dir=scratch)
            if isinstance(stage, ParallelStage):
                tasks = stage.tasks()
                stage.prepare(own)
                stage.output.save(stage.gather(itertools.starmap(stage.run, enumerate(tasks))))
            else:
                stage.output.save(stage.make(own))
