"""Imports a user's modules for a while, and tells their files from those of libraries."""

import ast
import contextlib
import importlib
import os
import site
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from ...schemas.errors import JobError

_NAME = "skewless_user_module"
_LOCK = threading.RLock()
_LIBRARIES = tuple(
    folder + os.sep
    for folder in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
)


@contextlib.contextmanager
def imported(
    paths: Sequence[str],
    job_folder: str,
    sources: dict[str, bytes] | None = None,
    copied_to: str = "",
) -> Iterator[list[ModuleType]]:
    """They can import from their own folders and the job's. Afterwards, all that is unloaded.

    The exception is a package in the job's folder that Python finds by itself. The program may
    have imported it too, so it is loaded once, like any library.

    `sources` gets each of the user's files that was used, by its path. With `copied_to`, those
    files are loaded from the same paths below that folder.
    """
    if not paths:
        yield []
        return
    own = list(dict.fromkeys(map(os.path.dirname, paths)))
    first, project = [copied_to + folder for folder in own], copied_to + job_folder
    with _LOCK:
        hidden, before = _take_modules(own), set(sys.modules)
        added = _search_too(first, job_folder, project)
        try:
            yield [_execute(copied_to + path, f"{_NAME}_{n}") for n, path in enumerate(paths)]
        finally:
            for folder in added:
                sys.path.remove(folder)
            used = _take_modules([*first, *own])
            new = _packages_of(project).keys() - before
            used |= _take_modules([project], [top for top in new if not _is_found(top, project)])
            for name, module in used.items():
                # Under a name that nothing has, it is pickled by value.
                module.__name__ = f"{_NAME}.{name}"
                if not _file_of(module):
                    module.__path__ = module.__spec__ = module.__loader__ = None
            sys.modules.update(hidden)
    if not copied_to:
        files = _with_their_imports([f for f in map(_file_of, used.values()) if f], job_folder)
        if sources is not None:
            sources |= {file: Path(file).read_bytes() for file in files}


def _search_too(first: list[str], job_folder: str, project: str) -> list[str]:
    """Adds to sys.path, and returns what it added. `project` is the job's folder, or its copy."""
    real = [*map(os.path.realpath, sys.path), os.path.realpath(job_folder)]
    # A new entry is last, so that a file there such as tokenize.py hides no library.
    position = real.index(real[-1])
    is_added = project != job_folder or position == len(sys.path)
    sys.path[position:position] = added = [project] * is_added
    sys.path[:0] = first
    importlib.invalidate_caches()
    return [*first, *added]


def _execute(path: str, name: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def own_lines(error: BaseException, folders: Sequence[str] = ()) -> list[tuple[str, int]]:
    """Where an error passed through modules that were imported here, or failed to be."""
    lines = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        name, file = (frame.f_globals.get(key) or "" for key in ("__name__", "__file__"))
        if name.startswith(_NAME) or _is_own(name, file, folders):
            lines.append((file, line))
    if isinstance(error, SyntaxError) and error.filename:
        lines.append((error.filename, error.lineno or 1))
    return lines


def last_own_line(error: BaseException) -> str | None:
    """As FILE:LINE."""
    return next((f"{os.path.basename(file)}:{n}" for file, n in own_lines(error)[-1:]), None)


def imports_of(file: str) -> Iterator[tuple[int, list[str], str | None]]:
    """For each absolute import: its line, the parts of its full name, and its alias."""
    with contextlib.suppress(OSError, SyntaxError):  # importing it tells of those
        for node in ast.walk(ast.parse(Path(file).read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for name in node.names:
                    yield name.lineno, f"{prefix}{name.name}".split("."), name.asname


def _packages_of(folder: str) -> dict[str, list[str]]:
    """The files of those that are loaded, by their top name."""
    packages: dict[str, list[str]] = {}
    for name, file in _outside_libraries().items():
        if _is_own(name, file, [folder]):
            packages.setdefault(name.partition(".")[0], []).append(file)
    return packages


def _with_their_imports(files: list[str], job_folder: str) -> list[str]:
    """Adds those of the packages that stay loaded, if they are in the job's folder."""
    packages, wanted = _packages_of(job_folder), set[str]()
    for file in files:  # which grows
        for _, (top, *_), _ in imports_of(file):
            wanted.add(top)
            files += packages.pop(top, [])
    _refuse_namesakes(wanted, job_folder)
    return files


def _is_found(top: str, folder: str) -> bool:
    """Whether Python would import this package from the folder, with sys.path as it is."""
    for finder in sys.meta_path:
        if spec := finder.find_spec(top, None):
            places = spec.submodule_search_locations or [spec.origin or ""]
            return any(Path(place).resolve().parent == Path(folder).resolve() for place in places)
    return False


def _refuse_namesakes(wanted: set[str], folder: str) -> None:
    """A program in another project would give the job that project's `src`."""
    for name, file in _outside_libraries().items():
        if name.partition(".")[0] in wanted and _is_users(name, file):
            own = Path(folder, *name.split(".")).with_suffix(".py")
            if own.is_file() and own.read_bytes() != Path(file).read_bytes():
                raise JobError(
                    f"{own}: the job's code imports {name}, but this program has another one, at "
                    f"{file}. Rename one of them, or run the job with the skewless command."
                )


def _is_users(name: str, file: str) -> bool:
    is_ours = name.partition(".")[0] in ("__main__", "skewless")
    return file.endswith(".py") and not (is_ours or file.startswith(_LIBRARIES))


def _is_own(name: str, file: str, folders: Sequence[str]) -> bool:
    """Whether a module was found in one of the folders, and is no library that lies below it."""
    top = name.partition(".")[0]
    starts = (os.path.join(folder, top) + end for folder in folders for end in (os.sep, ".py"))
    return _is_users(name, file) and file.startswith(tuple(starts))


def _outside_libraries() -> dict[str, str]:
    """The files of loaded modules, by name. TensorFlow alone has thousands that needn't be seen."""
    files = ((name, _file_of(module)) for name, module in list(sys.modules.items()))
    return {name: file for name, file in files if not file.startswith(_LIBRARIES)}


def _file_of(module: Any) -> str:
    return getattr(module, "__dict__", {}).get("__file__") or ""


def _take_modules(folders: Sequence[str], only: Sequence[str] | None = None) -> dict[str, Any]:
    """Removes the folders' modules from sys.modules, or `only` some packages, and returns them."""
    files = _outside_libraries()
    names = {
        name
        for name, file in files.items()
        if _is_own(name, file, folders)
        or (name.startswith(_NAME) and os.path.dirname(file) in folders)
        if only is None or name.partition(".")[0] in only
    }
    # A package without __init__.py has no file, but holds on to its modules.
    tops = {name.partition(".")[0] for name in names}
    names |= {name for name, file in files.items() if not file and name.partition(".")[0] in tops}
    return {name: sys.modules.pop(name) for name in names}
