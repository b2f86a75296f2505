"""The folder that a run works in."""

import json
import time
from dataclasses import dataclass
from typing import Any

from ..schemas.errors import JobError
from ..schemas.version import VERSION
from .disk import DRAFT
from .location import Location


@dataclass(frozen=True)
class Workspace:
    """A run's own folder. The launcher and every worker see it."""

    root: Location

    @property
    def output(self) -> Location:
        """The output in the making."""
        return self.root / "output"

    def open(self) -> None:
        (self.output / "any").make_parents()
        (self.root / "version").write(VERSION.encode())

    def close(self) -> None:
        """Stops the tasks that have yet to start."""
        (self.root / "version").remove()

    def remove(self) -> None:
        self._claim.remove()  # first, so that no run resumes from what is half removed
        self.root.remove()

    @property
    def _claim(self) -> Location:
        return self.root / "claim.json"

    def claim(self, about: dict[str, Any]) -> dict[str, Any] | None:
        """Notes what its tasks are made from, unless an earlier try has: that note is returned."""
        if earlier := self._claim.read_if_there():
            return json.loads(earlier)
        self._claim.write(json.dumps(about | {"started_at": time.time()}).encode())
        return None

    def started_at(self) -> float | None:
        """None until it is claimed."""
        claimed = self._claim.read_if_there()
        return json.loads(claimed)["started_at"] if claimed else None

    def finished_files(self) -> list[str]:
        """The output's own. The drafts of workers that were killed are removed."""
        names = {name: name.rpartition("/")[2] for name in self.output.files()}
        self.output.remove_files(n for n, last in names.items() if last.startswith(DRAFT))
        return [name for name, last in names.items() if not last.startswith(".")]

    def check(self) -> None:
        if (version := (self.root / "version").read_if_there()) is None:
            raise JobError(
                f"{self.root.path}: a worker can't see this folder. Put the data and the output on "
                "gs:// or s3://, or on a volume that is mounted at the same path everywhere."
            )
        if (launcher := version.decode()) != VERSION:
            raise JobError(
                f"A worker has skewless {VERSION}, and the launcher {launcher}. "
                "Install the same on both."
            )
