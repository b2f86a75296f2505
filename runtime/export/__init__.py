"""An export in this process, of either kind."""

from ...schemas.lazy import missing_libraries_explained
from ...storage.location import Location
from ..description import Description
from .base import LoadedExport


@missing_libraries_explained()  # in a worker too
def open_export(folder: Location, to_serve: bool = False) -> LoadedExport:
    """It imports only what this kind of export needs.

    With `to_serve`, the files must match their checksums, and calls also give TALLIES.
    """
    if (description := Description.read(folder)).format == "onnx":
        from .onnx_engine import OnnxExport

        return OnnxExport(folder, description, to_serve)
    from .saved_model_engine import SavedModelExport

    return SavedModelExport(folder, description, to_serve)
