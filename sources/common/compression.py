"""A file's contents, through its compression and any archive around it."""

import contextlib
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Self

import cramjam
import pyarrow as pa

from ...schemas.errors import DataError, listed
from ...storage.location import COPY_BYTES, Location
from ..base import Planner, SourceFile, damaged
from .signatures import HEAD_BYTES, check_format, check_zip, format_of, is_binary

_MAGIC = {
    "gzip": rb"\x1f\x8b\x08",
    "bz2": rb"BZh[1-9](1AY|\x17rE)",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
    "xz": rb"\xfd7zXZ\0",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "tar": rb".{257}ustar(\x0000|  \0)",
}
_HADOOP_CODECS = {"snappy": "Hadoop snappy", "lz4": "Hadoop lz4"}
_MOST_LAYERS = 3
_MOST_HADOOP_BLOCK = 256 << 20
_DATA_ERRORS = (
    *(OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError),
    cramjam.DecompressionError,
)


class Contents:
    """An open file with every layer taken off. Use it in a `with`."""

    def __init__(self, file: SourceFile, expected: str | None) -> None:
        self._file = file
        self._expected = expected
        self._stack = contextlib.ExitStack()
        self.layers: list[str] = []
        self.head = b""
        self.name = file.location.name
        """In an archive, that of the file in it."""

    def __enter__(self) -> Self:
        with self._stack as stack, self._errors_explained():
            self._stream: IO[bytes] = stack.enter_context(self._file.location.open())
            self.head = self._stream.read(HEAD_BYTES)
            self._stream.seek(0)
            while len(self.layers) < _MOST_LAYERS and (layer := self._layer()):
                self.layers.append(layer)
                pieces = self._inside(layer, self._stream)
                self._stream = io.BufferedReader(_Joined(pieces))
                self.head = self._stream.peek(HEAD_BYTES)[:HEAD_BYTES]
            check_format(self.head, self._file.name, self._expected)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def chunks(self, size: int) -> Iterator[bytes]:
        with self._errors_explained():
            while chunk := self._stream.read(size):
                yield chunk

    def note_layers(self, planner: Planner) -> None:
        if self.layers:
            planner.detected["compression"] = " in ".join(reversed(self.layers))

    def _layer(self) -> str | None:
        head = self.head
        if format_of(head):  # a TFRecord may start as anything does, and a workbook is a zip
            return None
        if found := [name for name, magic in _MAGIC.items() if re.match(magic, head, re.DOTALL)]:
            return found[0]
        if re.match(rb"x[\x01\x5e\x9c\xda]", head) and not head.isascii():
            with contextlib.suppress(zlib.error):  # text may start so too
                zlib.decompressobj().decompress(head)
                return "zlib"
        is_hadoop = not self.layers and is_binary(head)
        return _HADOOP_CODECS.get(self.name.rpartition(".")[2]) if is_hadoop else None

    def _inside(self, layer: str, stream: IO[bytes]) -> Iterator[bytes]:
        if layer == "zip":
            return self._in_zip(stream)
        if layer == "tar":
            return self._in_tar(stream)
        if layer in _HADOOP_CODECS.values():
            return _hadoop_blocks(stream, layer)
        if layer == "xz":
            return _pieces(lzma.LZMAFile(stream))
        # Arrow's gzip takes zlib's header too.
        return _pieces(pa.CompressedInputStream(stream, "gzip" if layer == "zlib" else layer))

    def _in_zip(self, stream: IO[bytes]) -> Iterator[bytes]:
        if not stream.seekable():
            raise self._refusal(f"a zip archive inside {self.layers[-2]}")
        with zipfile.ZipFile(stream) as archive:
            check_zip(archive.namelist(), self._file.name)
            names = [name for name in archive.namelist() if _is_data(name)]
            if len(names) != 1:
                raise self._refusal(f"a zip archive of {listed(names) or 'no files'}")
            self.name = names[0]
            try:
                member = archive.open(self.name)
            except (RuntimeError, NotImplementedError):
                raise self._refusal("a zip archive with a password, or a rare method") from None
            yield from _pieces(member)

    def _in_tar(self, stream: IO[bytes]) -> Iterator[bytes]:
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            members = (member for member in archive if member.isfile() and _is_data(member.name))
            if (first := next(members, None)) is None:
                raise self._refusal("a tar archive of no files")
            self.name = first.name
            yield from _pieces(archive.extractfile(first) or io.BytesIO())
            if names := [member.name for member in members]:
                raise self._refusal(f"a tar archive of {listed([first.name, *names])}")

    def _refusal(self, what: str) -> DataError:
        return DataError(f"{self._file.name}: this is {what}. Unpack it, and name the data in it.")

    @contextlib.contextmanager
    def _errors_explained(self) -> Iterator[None]:
        try:
            yield
        except _DATA_ERRORS as error:
            if getattr(error, "errno", None) or getattr(error, "filename", None):
                raise  # the disk's or the store's, not the data's
            raise damaged(self._file.name, f"{' and '.join(self.layers)}: {error}") from None


def _is_data(member: str) -> bool:
    """A Mac adds hidden files to an archive."""
    name = member.rpartition("/")[2]
    return bool(name) and not name.startswith((".", "_"))


def _pieces(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(COPY_BYTES), b"")


def _hadoop_blocks(stream: IO[bytes], layer: str) -> Iterator[bytes]:
    """Each block is its unpacked size, and then pieces that each start with their packed size."""

    def size() -> int:
        if len(word := stream.read(4)) not in (0, 4) or int.from_bytes(word) > _MOST_HADOOP_BLOCK:
            raise EOFError("a block has no valid size")
        return int.from_bytes(word)

    while left := size():
        while left > 0:
            packed, piece = stream.read(size()), bytearray(left)
            if layer.endswith("snappy"):
                count = cramjam.snappy.decompress_raw_into(packed, piece)
            else:
                count = cramjam.lz4.decompress_block_into(packed, piece, left)
            if not count:
                raise EOFError("it ends in mid-block")
            left -= count
            yield bytes(piece[:count])


class _Joined(io.RawIOBase):
    """Pieces of bytes as a stream."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._piece = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if not (count := self._piece.readinto(buffer)):
            self._piece = io.BytesIO(next(self._pieces, b""))
        return count or self._piece.readinto(buffer)


def unpacked(file: SourceFile, planner: Planner, expected: str) -> Location:
    """The file itself or, if it is packed, a plain copy that tasks can read ranges of."""
    with Contents(file, expected) as contents:
        if not contents.layers:
            return file.location
        contents.note_layers(planner)
        with (planner.scratch / "unpacked").create() as copy:
            copy.writelines(contents.chunks(COPY_BYTES))
    return planner.scratch / "unpacked"
