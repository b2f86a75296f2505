"""Every private part of another library that skewless uses. It imports none of them."""

from typing import Any

ARCHIVE_ATTRIBUTE = "skewless"


def attach_to_archive(archive: Any, module: Any) -> None:
    """Saves a tf.Module with Keras's ExportArchive. The public way would add a signature."""
    setattr(archive._tf_trackable, ARCHIVE_ATTRIBUTE, module)


def options_of(filesystem: Any) -> Any:
    """The pipeline options that Beam gave its S3FileSystem, on the launcher or on a worker."""
    return filesystem._options
