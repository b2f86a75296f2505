"""Brings one fit to every worker, whatever happens to its output while the pipeline runs."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

from ...schemas.errors import OutputError
from ...schemas.manifest import GRAPH, MANIFEST, PIXELS_GRAPH, Manifest
from ...storage.disk import LocalPath
from ...storage.location import Location
from ...storage.outputs import OutputFiles

MOST_CARRIED_BYTES = 4 << 20
"""Runners limit a pipeline's size: Dataflow's request, to 10 MB."""


@dataclass(frozen=True)
class PinnedFit:
    folder: Location
    fit: tuple[str, ...]
    """Its id, and its features' names, as the id leaves out the keys and the weight."""
    digest: str
    """Of its manifest."""
    carried: dict[str, bytes] | None = field(compare=False, repr=False)
    """Its files, if they are small enough to travel in the pipeline."""

    @classmethod
    def of(cls, files: OutputFiles) -> PinnedFit:
        with files.unchanged():
            places = _graph_files(files)
            size = len(files.manifest_bytes) + sum(place.size() or 0 for place in places.values())
            carried = None
            if size <= MOST_CARRIED_BYTES:
                carried = {name: place.read() for name, place in places.items()}
                carried[MANIFEST] = files.manifest_bytes
        digest = hashlib.sha256(files.manifest_bytes).hexdigest()
        return cls(files.folder, _fit_of(files.manifest), digest, carried)

    def copy_to(self, folder: LocalPath) -> OutputFiles:
        """A worker's own copy, which no later run can change under it."""
        if self.carried is None:
            files = self._opened()
            with files.unchanged():
                for name, place in _graph_files(files).items():
                    place.copy_to(folder / name)
            (folder / MANIFEST).write(files.manifest_bytes)
        for name, data in (self.carried or {}).items():
            (folder / name).make_parents()
            (folder / name).write(data)
        return OutputFiles(folder)

    def _opened(self) -> OutputFiles:
        if (self.folder / MANIFEST).size() is None:
            raise OutputError(
                f"{self.folder.path}: a worker can't see this output, and its graph is too large "
                "to travel in the pipeline. Keep it on gs:// or s3://, or on a volume that is "
                "mounted at the same path everywhere."
            )
        files = OutputFiles(self.folder)
        if _fit_of(files.manifest) != self.fit:
            raise OutputError(
                f"{self.folder.path}: another fit has replaced the one that the pipeline was built "
                "with, and features of two fits must not mix. Start the pipeline again, and write "
                "each new fit to a path of its own."
            )
        return files


def _fit_of(manifest: Manifest) -> tuple[str, ...]:
    return (manifest.fit_id, *manifest.features)


def _graph_files(files: OutputFiles) -> dict[str, Location]:
    """By their paths from the manifest's folder."""
    start = f"{files.manifest.root}/".lstrip("/")
    names = (name for name in files.manifest.files if name.split("/")[0] in (GRAPH, PIXELS_GRAPH))
    return {start + name: files.root / name for name in names}
