"""Names a file by its first bytes, so that one in another format is not taken for a damaged one."""

import re

from ...columns.tfrecord import HEADER, is_header
from ...schemas.errors import DataError

HEAD_BYTES = 512

_EXPORT = "Export its table as Parquet or CSV"
_UNPACK = "Unpack it"
_AS_XLSX = "Save it as .xlsx, with no password"
_FORMATS = {
    "parquet": (rb"PAR1", "a Parquet file"),
    "avro": (rb"Obj\x01", "an Avro file"),
    "arrow": (rb"ARROW1|\xff{4}", "an Arrow file"),
    "orc": (rb"ORC[^A-Za-z_]", "an ORC file"),
    "xlsx": (rb"(?s)PK\x03\x04.{26}(\[Content_Types]|_rels/|docProps/|xl/)", "an Excel workbook"),
}
_OTHERS = (
    (rb"SQLite format 3", "a SQLite database", _EXPORT),
    (rb".{8}DUCK", "a DuckDB database", _EXPORT),
    (rb".{4}Standard (Jet|ACE) DB", "an Access database", _EXPORT),
    (
        rb"\xd0\xcf\x11\xe0",
        "an .xls workbook, one with a password, or another Office file",
        _AS_XLSX,
    ),
    (rb"\x80[\x02-\x05]", "a Python pickle", _EXPORT),
    (rb"\x89HDF", "an HDF5 file", _EXPORT),
    (rb"CDF[\x01\x02\x05]", "a NetCDF file", _EXPORT),
    (rb"\x93NUMPY", "a NumPy array", "Load it in Python, and pass it as `data`"),
    (rb"MATLAB \d", "a MATLAB file", _EXPORT),
    (rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\x00", "a Stata file", _EXPORT),
    (rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB", "a SAS file", _EXPORT),
    (rb"\$FL[23]", "an SPSS file", _EXPORT),
    (rb"RD[XA][23]\n|X\n\0\0\0", "an R data file", _EXPORT),
    (rb"FEA1", "a Feather file of version 1", "Write it as version 2"),
    (rb"PARE", "an encrypted Parquet file", "Write it without encryption"),
    (rb"SEQ[\x01-\x06]", "a Hadoop SequenceFile", _EXPORT),
    (rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f", "an ArrayRecord file", "Write it as TFRecords"),
    (rb"7z\xbc\xaf", "a 7z archive", _UNPACK),
    (rb"Rar!\x1a", "a RAR archive", _UNPACK),
    (rb"\x89LZO", "compressed with LZO", _UNPACK),
    (rb"\x1f\x9d", "compressed with Unix compress", _UNPACK),
    (rb"\xff\x06\0\0sNaPpY", "a Snappy stream", _UNPACK),
    (
        rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*",
        "an image",
        "For a folder of images, set source.format: images",
    ),
)
_TEXTS = (
    (rb"%PDF-\d", "a PDF document", _EXPORT),
    (rb"version https://git-lfs\.", "a Git LFS pointer, not the data", "Run `git lfs pull`"),
    (rb"(?i)\s*<(!doctype html|html|table)[\s>]", "an HTML page", _EXPORT),
    (rb"\s*<\?xml ", "an XML document", _EXPORT),
)
_DOCUMENTS = {
    "xl/workbook.bin": "an .xlsb workbook",
    "word/document.xml": "a Word document",
    "content.xml": "an OpenDocument spreadsheet",
    "Index/Document.iwa": "a Numbers spreadsheet",
}


def is_binary(head: bytes) -> bool:
    """A header such as ORCID,name starts as ORC does, but has no control characters."""
    return bool(re.search(rb"[\0-\x08\x0e-\x19]", head))


def format_of(head: bytes) -> str | None:
    """Of the binary formats that we read."""
    # A TFRecord starts with a length, which may look like any other start: so that goes first.
    if is_header(head[:HEADER]):
        return "tfrecord"
    found = (name for name, (magic, _) in _FORMATS.items() if re.match(magic, head))
    return next(found, None) if is_binary(head) else None


def check_format(head: bytes, name: str, expected: str | None) -> None:
    """Refuses a file that shows itself to be in any format but the expected one."""
    if found := format_of(head):
        if expected in (None, found):
            return
        what = _FORMATS[found][1] if found in _FORMATS else "a TFRecord file"
        raise DataError(
            f"{name}: this is {what}, and is being read as {expected}. "
            f"Set source.format: {found}, or give it the extension .{found}."
        )
    signatures = (*_OTHERS * is_binary(head), *_TEXTS * (expected != "text"))
    for magic, what, fix in signatures:
        if re.match(magic, head.removeprefix(b"\xef\xbb\xbf"), re.DOTALL):
            raise DataError(f"{name}: this is {what}, which skewless doesn't read. {fix}.")
    if expected in (*_FORMATS, "tfrecord") and head:
        what = "it doesn't start as one does" if is_binary(head) else "it holds text"
        raise DataError(
            f"{name}: this is no {expected} file: {what}. Set source.format to its own or, if it "
            "should be one, copy it again."
        )


def check_zip(members: list[str], name: str) -> None:
    for member in _DOCUMENTS.keys() & set(members):
        raise DataError(
            f"{name}: this is {_DOCUMENTS[member]}, which skewless doesn't read. "
            "Save its table as .xlsx or CSV."
        )
