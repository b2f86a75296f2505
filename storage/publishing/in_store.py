"""Publishing in an object store. With no rename, the manifest commits."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..location import Location
from ..nesting import WORK, FolderKind
from ..workspace import Workspace
from .publisher import Contents, Publisher, check_target, latest_unfinished, new_name


class StorePublisher(Publisher):
    """One worker calls `begin`, any number `copy`, and then one `commit`."""

    @property
    def has_begun(self) -> bool:
        return (self.work.output / self.kind.marker).size() is not None

    @property
    def has_ended(self) -> bool:
        return (self.work.root / "published").size() is not None

    def begin(self, manifest: Contents) -> list[str]:
        """Gives the files to copy. Meanwhile, an earlier output's readers get the workspace's."""
        if not self.has_begun:
            check_target(self.target, self.overwrite, self.kind)
            (self.work.output / self.kind.marker).write(manifest.to_json())
        # The launcher closes the workspace, then looks if this has begun: so one sees the other.
        self.work.check()
        if self.has_ended:
            return []
        if (self.target / self.kind.marker).size() is not None:
            root = self.work.output.path.removeprefix(self.target.path + "/")
            (self.target / self.kind.marker).write(replace(manifest, root=root).to_json())
        return manifest.paths

    def copy(self, names: Iterable[str]) -> None:
        for name in names:
            (self.work.output / name).copy_to(self.target / name)

    def commit(self, manifest: Contents) -> None:
        if self.has_ended:
            return
        stale = self.target.files().keys() - {*manifest.paths, self.kind.marker}
        self.target.remove_files(name for name in stale if not name.startswith(WORK))
        (self.target / self.kind.marker).write(manifest.to_json())
        (self.work.root / "published").write(b"")

    def work_files(self) -> list[str]:
        """Below the target, the files of this run's workspace, and of those that others left."""
        return [name for name in self.target.files() if name.startswith(WORK)]


@contextlib.contextmanager
def held_in_store(
    target: Location, overwrite: bool, kind: FolderKind, resume: bool
) -> Iterator[Publisher]:
    def publisher_in(name: str) -> StorePublisher:
        return StorePublisher(target, overwrite, Workspace(target / name), kind)

    check_target(target, overwrite, kind)
    publisher = publisher_in(new_name(WORK))
    if resume:
        names = {name.partition("/")[0] for name in publisher.work_files()}
        publisher = latest_unfinished(map(publisher_in, names)) or publisher
    try:
        publisher.work.open()
        yield publisher
    finally:
        if not publisher.is_handed_over:
            _leave(publisher, resume)


def _leave(publisher: StorePublisher, resume: bool) -> None:
    with contextlib.suppress(OSError):
        publisher.work.close()
        # In the middle of publishing, the workspace may be all that makes the output readable.
        is_needed = publisher.has_begun and not publisher.has_ended
        if not (is_needed or (resume and publisher.can_resume)):
            publisher.work.remove()
