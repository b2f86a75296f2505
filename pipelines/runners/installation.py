"""What is installed in this process, for workers that must have the same as the launcher."""

import functools
import hashlib
import importlib
import sys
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
