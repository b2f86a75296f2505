"""What is installed in this process, and a wheel of it, for workers that must have the same.

It works from the imported files, so it needs no checkout, no build tool and no network.
"""

import base64
import contextlib
import functools
import hashlib
import importlib
import os
import re
import sys
import zipfile
from importlib import metadata
from pathlib import Path

from ...schemas.version import FOLDERS, VERSION

_SUFFIXES = (".py", ".typed", ".css", ".js", ".jinja")
_LIBRARIES = (
    *("apache-beam", "cloudpickle", "dask", "distributed", "numpy", "pyarrow", "pydantic"),
    *("tensorflow", "tensorflow-transform"),
)
"""Those whose objects are pickled, or that decide what a record holds."""
_CODE = "skewless's code"


def own_files() -> dict[str, bytes]:
    """The running skewless, by each file's path in a wheel."""
    files = {}
    for name in ("", *FOLDERS):
        root = Path(importlib.import_module(f"skewless.{name}".rstrip(".")).__path__[0])
        for path in sorted(root.rglob("*") if name else root.iterdir()):
            if path.suffix in _SUFFIXES:
                files[Path("skewless", name, path.relative_to(root)).as_posix()] = path.read_bytes()
    return files


@functools.cache  # a process goes on with the code that it has imported, even after an upgrade
def describe() -> dict[str, str]:
    modules = sorted(file for file in own_files().items() if file[0].endswith(".py"))
    code = hashlib.sha256(repr(modules).encode()).hexdigest()
    python = ".".join(map(str, sys.version_info[:2]))
    libraries = {name: _version(name) for name in _LIBRARIES}
    return {"Python": python, "skewless": VERSION, **libraries, _CODE: code}


def difference(theirs: object) -> str | None:
    """The end of a sentence about another process, from its `describe()` or why that failed."""
    if not isinstance(theirs, dict):
        return f"has no skewless {VERSION} ({theirs})"
    for name, ours in describe().items():
        if theirs.get(name) != ours:
            if name == _CODE:
                return f"has another build of skewless {VERSION} than the launcher"
            return f"has {name} {theirs.get(name)}, and the launcher {ours}"
    return None


def _version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return "missing"


def build_wheel(folder: str) -> str:
    files = own_files()
    info = f"skewless-{VERSION}.dist-info"
    header = ["Metadata-Version: 2.1", "Name: skewless", f"Version: {VERSION}"]
    files[f"{info}/METADATA"] = "\n".join(
        [*header, *(f"Requires-Dist: {r}" for r in _pins()), ""]
    ).encode()
    files[f"{info}/WHEEL"] = (
        b"Wheel-Version: 1.0\nGenerator: skewless\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    record = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()]
    files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,", ""]).encode()
    wheel = os.path.join(folder, f"skewless-{VERSION}-py3-none-any.whl")
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return wheel


def _pins() -> list[str]:
    """The launcher's own versions, since workers unpickle what it pickles."""
    wanted = [r for r in metadata.requires("skewless") or [] if "extra ==" not in r]
    names = [re.split(r"[^\w.-]", requirement)[0] for requirement in wanted]
    pins = []
    for name in (*names, "s3fs"):
        # s3fs is an extra, and a newer Python needs no backport.
        with contextlib.suppress(metadata.PackageNotFoundError):
            pins.append(f"{name}=={metadata.version(name)}")
    return pins


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
