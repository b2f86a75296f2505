"""Every private part of another library that skewless uses. It imports none of them."""

from typing import Any

ARCHIVE_ATTRIBUTE = "skewless"


def attach_to_archive(archive: Any, module: Any) -> None:
    """Saves a tf.Module with Keras's ExportArchive. The public way would add a signature."""
    setattr(archive._tf_trackable, ARCHIVE_ATTRIBUTE, module)


def add_empty_part(upload: Any) -> None:
    """Beam sends an empty S3 object as an upload of no parts, which S3 refuses."""
    upload.raw._uploader._write_to_s3(b"")
