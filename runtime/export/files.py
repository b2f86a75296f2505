"""An export's files as they were when it was opened, so that no copy is another model."""

import contextlib
from collections.abc import Iterator

from ...schemas.errors import OutputError
from ...storage.disk import LocalPath
from ...storage.location import Location
from ...storage.nesting import SAVED_MODEL
from ..description import ONNX_DESCRIPTION, ONNX_FILE, Description


class ExportFiles:
    """Only its own: a user may keep others in its folder."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self.description = Description.read(folder)
        names = [ONNX_DESCRIPTION, ONNX_FILE]
        if self.description.format != "onnx":
            names = [SAVED_MODEL, *folder.files_in(["assets", "assets.extra", "variables"])]
        self._names = names
        self._marks = self._current_marks()

    def contents(self) -> dict[str, bytes]:
        with self._unchanged():
            return {name: (self.folder / name).read() for name in self._marks}

    def copy_to(self, target: Location) -> None:
        with self._unchanged():
            for name in self._marks:
                (self.folder / name).copy_to(target / name)

    def _current_marks(self) -> dict[str, str]:
        """A store's stamp follows the contents. On a disk, a copy may change or keep a time."""
        stamps = self.folder.stamps(self._names)
        if not isinstance(self.folder, LocalPath):
            return stamps
        return {name: (self.folder / name).checksum() for name in stamps}

    @contextlib.contextmanager
    def _unchanged(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._current_marks() != self._marks:
                raise OutputError(
                    f"{self.folder}: the export changed or was removed after it was opened. "
                    "Open it again with skewless.load_export."
                ) from None
