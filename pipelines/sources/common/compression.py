"""gzip, bzip2 and zstd, recognised by content."""

import contextlib
import io
import re
from collections.abc import Iterator

import pyarrow as pa

from ....columns.tfrecord import HEADER, is_header
from ....storage.location import COPY_BYTES, Location
from ..base import Planner, SourceFile, damaged

_MAGIC = {"gzip": rb"\x1f\x8b\x08", "bz2": rb"BZh[1-9](1AY|\x17rE)", "zstd": rb"\x28\xb5\x2f\xfd"}


def compression_of(file: SourceFile) -> str | None:
    head = file.location.read(0, HEADER)
    found = next((name for name, magic in _MAGIC.items() if re.match(magic, head)), None)
    return None if is_header(head) else found


def chunks(file: SourceFile, compression: str | None, size: int) -> Iterator[bytes]:
    with contextlib.ExitStack() as stack:
        stream = stack.enter_context(file.location.open())
        if compression:
            stream = io.BufferedReader(pa.CompressedInputStream(stream, compression))
        try:
            while chunk := stream.read(size):
                yield chunk
        except OSError as error:
            if error.errno or error.filename:  # the disk's or the store's, not the data's
                raise
            raise damaged(file.name, f"{compression}: {error}") from None


def unpacked(file: SourceFile, planner: Planner) -> Location:
    """The file itself or, if it is compressed, a plain copy that tasks can read ranges of."""
    compression = compression_of(file)
    if compression is None:
        return file.location
    planner.detected["compression"] = compression
    with (planner.scratch / "unpacked").create() as copy:
        for chunk in chunks(file, compression, COPY_BYTES):
            copy.write(chunk)
    return planner.scratch / "unpacked"
