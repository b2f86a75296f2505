"""For `serve`: keeps the highest good version of a folder in service."""

import contextlib
import gc
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..runtime.description import DESCRIPTION, ONNX_DESCRIPTION
from ..schemas.errors import OutputError, SkewlessError, listed
from ..serving.metrics import Metrics
from ..serving.notices import say
from ..serving.rest import RestApi
from ..serving.versions import Versions
from ..storage.disk import LocalPath
from ..storage.location import Location, os_errors_explained

NUMBER = re.compile("[0-9]+")
_SECONDS_ON_DISK, _SECONDS_ELSEWHERE = 0.5, 15
_SECONDS_FOR_THE_PREVIOUS = 600
_SECONDS_TO_RETRY = 5, 600
"""The first wait, which doubles, and the longest. The cause may be a store or a table of events."""

Stamp = dict[str, str]
Opener = Callable[[Location], contextlib.AbstractContextManager[RestApi]]


@dataclass(frozen=True)
class _Loaded:
    api: RestApi
    stamp: Stamp
    close: Callable[[], None]


@dataclass(frozen=True)
class _Failure:
    stamp: Stamp
    problem: str
    wait: float
    retry_at: float


def seconds_between_looks(*places: Location) -> float:
    is_local = all(isinstance(place, LocalPath) for place in places)
    return _SECONDS_ON_DISK if is_local else _SECONDS_ELSEWHERE


def has_versions(folder: Location) -> bool:
    is_export = any((folder / name).size() for name in (DESCRIPTION, ONNX_DESCRIPTION))
    return not is_export and bool(_numbers(folder))


class Follower:
    def __init__(
        self, folder: Location, opener: Opener, versions: Versions, metrics: Metrics
    ) -> None:
        self._folder = folder
        self._opener = opener
        self._versions = versions
        self._metrics = metrics
        self._loaded: list[_Loaded] = []
        self._failures: dict[str, _Failure] = {}
        self._seen: dict[str, Stamp] = {}
        self._switched_at = 0.0
        self._has_garbage = False

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        self._look()
        if not self._loaded:
            raise OutputError(
                f"{self._folder}: it has no version that can be served. Export a model to a "
                "numbered folder in it."
            )
        threading.Thread(
            target=self._follow, args=(done := threading.Event(),), daemon=True
        ).start()
        try:
            yield
        finally:
            done.set()

    def _follow(self, done: threading.Event) -> None:
        said = None
        while not done.wait(seconds_between_looks(self._folder)):
            if self._has_garbage:  # a look later, when most of its requests have ended
                self._has_garbage = False
                gc.collect()  # a SavedModel has cycles
            if (
                self._loaded[1:]
                and time.monotonic() > self._switched_at + _SECONDS_FOR_THE_PREVIOUS
            ):
                self._keep(self._loaded[:1])
            try:
                self._look()
                said = None
            except Exception as error:  # the server lives on, and its operator learns of it
                if said != (said := _cause(error)):
                    say(f"warning: Version {self._loaded[0].api.version} stays in service. {said}")

    def _look(self) -> None:
        """After the start, it takes a version only once its files are the same at two looks."""
        seen, self._seen = self._seen, {}
        if not (numbers := _numbers(self._folder)):
            raise OutputError(f"{self._folder}: it is gone, or has no numbered folder.")
        self._failures = {n: own for n, own in self._failures.items() if n in numbers}
        for version in numbers:
            if not (stamp := _stamp(self._folder / version)):
                self._failures.pop(version, None)
                continue
            self._seen[version] = stamp
            is_settled = not self._loaded or seen.get(version) == stamp
            if is_settled and (found := self._opened(version, stamp)):
                self._switch(found)
            if self._loaded and self._loaded[0].api.version == version:
                break
        self._versions.problems = {n: own.problem for n, own in self._failures.items()}

    def _opened(self, version: str, stamp: Stamp) -> _Loaded | None:
        for own in (
            own for own in self._loaded if (own.api.version, own.stamp) == (version, stamp)
        ):
            return own
        failure, (first, longest) = self._failures.get(version), _SECONDS_TO_RETRY
        if failure and failure.stamp == stamp and time.monotonic() < failure.retry_at:
            return None
        try:
            with contextlib.ExitStack() as stack:
                api = stack.enter_context(self._opener(self._folder / version))
                if _stamp(self._folder / version) != stamp:
                    raise OutputError("Its files changed while it was being loaded.")
                self._failures.pop(version, None)
                return _Loaded(api, stamp, stack.pop_all().close)
        except Exception as error:
            problem, self._has_garbage = _cause(error), True
        wait = min(2 * failure.wait, longest) if failure and failure.stamp == stamp else first
        self._failures[version] = _Failure(stamp, problem, wait, time.monotonic() + wait)
        if not failure or failure.problem != problem:
            self._metrics.failed_loads.inc()
            say(f"warning: Version {version} is passed over. {problem}")
        return None

    def _switch(self, new: _Loaded) -> None:
        if not self._loaded:
            return self._keep([new])
        if (old := self._loaded[0]) is new:
            return None
        # One that was removed, or written anew, answers no more.
        self._keep([new, old] if int(old.api.version) < int(new.api.version) else [new])
        self._switched_at = time.monotonic()
        say(f"Serving version {new.api.version}, in place of {old.api.version}.")
        if added := [name for name in new.api.export.columns if name not in old.api.export.columns]:
            say(f"warning: Unlike the version before, it reads the columns {listed(added)}.")
        return None

    def _keep(self, kept: list[_Loaded]) -> None:
        self._versions.loaded = [own.api for own in kept]
        for dropped in (own for own in self._loaded if all(own is not other for other in kept)):
            dropped.close()
            self._has_garbage = True
        self._loaded = kept


def _numbers(folder: Location) -> list[str]:
    """The highest first."""
    with os_errors_explained():
        if isinstance(folder, LocalPath):
            names = set(os.listdir(folder.path) if os.path.isdir(folder.path) else ())
        else:
            names = {path.partition("/")[0] for path in folder.files()}
    return sorted(filter(NUMBER.fullmatch, names), key=lambda n: (int(n), n), reverse=True)


def _stamp(version: Location) -> Stamp:
    """Empty if it has no files. One that can't be listed has a stamp too, and fails to load."""
    try:
        return version.stamps(names) if (names := version.files()) else {}
    except PermissionError as error:
        return {"": str(error)}


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, SkewlessError) else f"{type(error).__name__}: {error}"
