"""The folder that a run works in."""

from dataclasses import dataclass

from ..schemas.errors import JobError
from ..schemas.version import VERSION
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
        for file in (self.root / "version", self.output / ".keep"):
            file.make_parents()
            file.write(VERSION.encode())
        (self.output / ".keep").remove()

    def check(self) -> None:
        if (self.root / "version").size() is None:
            raise JobError(
                f"{self.root.path}: a worker can't see this folder. Put the data and the output on "
                "gs:// or s3://, or on a volume that is mounted at the same path everywhere."
            )
        if (launcher := (self.root / "version").read().decode()) != VERSION:
            raise JobError(
                f"A worker has skewless {VERSION}, and the launcher {launcher}. "
                "Install the same on both."
            )
