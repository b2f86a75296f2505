"""Opens an output's folder."""

from ..schemas.errors import OutputError
from ..schemas.manifest import MANIFEST, Manifest, parse_manifest
from .location import Location


def read_manifest(folder: Location) -> Manifest:
    file = folder / MANIFEST
    try:
        if file.size() is None:
            fix = folder.suggest_child(MANIFEST) or "Give the folder that `skewless run` wrote."
            raise OutputError(f"{folder}: not a skewless output, as it has no {MANIFEST}. {fix}")
        return parse_manifest(file.read(), str(file))
    except OSError as error:
        raise OutputError(f"{file}: can't be read: {error.strerror or error}.") from None
