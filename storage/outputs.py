"""Opens an output's folder, and notices when another run replaces it."""

import contextlib
import functools
import os
from collections.abc import Iterator

from ..schemas.errors import OutputError
from ..schemas.manifest import MANIFEST
from ..schemas.manifest.migrations import parse_manifest
from .disk import LocalPath, Scratch
from .location import Location


class OutputFiles:
    """An output as it was when it was opened. Every overwrite changes the manifest first."""

    def __init__(self, folder: Location) -> None:
        self.folder, self.manifest_file = folder, folder / MANIFEST
        self.manifest_bytes = self._read_manifest()
        self.manifest = parse_manifest(self.manifest_bytes, str(self.manifest_file))
        self.root = folder / self.manifest.root
        self._copies: dict[str, str] = {}

    def __getstate__(self) -> dict[str, object]:
        """Local copies end with this object, so another process makes its own."""
        state = {name: value for name, value in vars(self).items() if name != "_scratch"}
        return state | {"_copies": {}}

    @property
    def changed_message(self) -> str:
        return (
            f"{self.folder}: the output changed after it was opened, as when another run "
            "overwrites it. Open it again with skewless.load."
        )

    def check_unchanged(self) -> None:
        with contextlib.suppress(OutputError):
            if self._read_manifest() == self.manifest_bytes:
                return
        raise OutputError(self.changed_message) from None

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Around a read. If the output has changed by its end, that explains any other error."""
        try:
            yield
        except Exception:
            self.check_unchanged()
            raise
        self.check_unchanged()

    def on_disk(self, name: str) -> str:
        """A local path to one of its files or folders: a copy, if the output is in a store."""
        if isinstance(self.root, LocalPath):
            return (self.root / name).path
        if name not in self._copies:
            with self.unchanged():
                copy = (self.root / name).on_disk(self._scratch.path)
            self._copies[name] = copy
        return self._copies[name]

    @functools.cached_property
    def _scratch(self) -> Scratch:
        return Scratch()

    def _read_manifest(self) -> bytes:
        folder, file = self.folder, self.manifest_file
        try:
            if file.size() is None:
                fix = folder.suggest_child(MANIFEST) or "Give the folder that `run` wrote."
                is_absent = isinstance(folder, LocalPath) and not os.path.exists(folder.path)
                cause = "it doesn't exist" if is_absent else f"it has no {MANIFEST}"
                raise OutputError(f"{folder}: not a skewless output, as {cause}. {fix}")
            return file.read()
        except OSError as error:
            raise OutputError(f"{file}: can't be read: {error.strerror or error}.") from None
