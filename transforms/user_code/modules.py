"""Imports a user's modules for a while, and tells their files from those of libraries."""

import contextlib
import importlib
import os
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

_NAME = "skewless_user_module"
_LOCK = threading.RLock()


@contextlib.contextmanager
def imported(
    paths: Sequence[str],
    job_folder: str | None = None,
    sources: dict[str, bytes] | None = None,
    copied_to: str = "",
) -> Iterator[list[ModuleType]]:
    """They can import from their own folders and the job's. Afterwards, sys.modules is as before.

    `sources` gets each of the user's files that was used, by its path. With `copied_to`, the files
    are loaded from the same paths below that folder.
    """
    own = list(dict.fromkeys(map(os.path.dirname, paths)))
    folders = list(dict.fromkeys([*own, job_folder] if paths and job_folder else own))
    searched = [copied_to + folder for folder in folders]
    with _LOCK:
        hidden = _take_modules(folders)
        # The job's folder is last, so that a file there such as tokenize.py hides no library.
        first, last = searched[: len(own)], [f for f in searched[len(own) :] if f not in sys.path]
        sys.path[:] = [*first, *sys.path, *last]
        importlib.invalidate_caches()
        try:
            yield [_execute(copied_to + path, f"{_NAME}_{n}") for n, path in enumerate(paths)]
        finally:
            used = _take_modules([*searched, *folders])
            for folder in (*first, *last):
                sys.path.remove(folder)
            for name, module in used.items():
                # Under a name that nothing has, it is pickled by value.
                module.__name__ = f"{_NAME}.{name}"
                if not (file := _file_of(module)):
                    module.__path__ = module.__spec__ = module.__loader__ = None
                elif sources is not None:
                    sources[file.removeprefix(copied_to)] = Path(file).read_bytes()
            sys.modules.update(hidden)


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


def _is_own(name: str, file: str, folders: Sequence[str]) -> bool:
    """Whether a module was found in one of the folders, and is no library that lies below it."""
    top = name.partition(".")[0]
    is_library = file.startswith((sys.prefix + os.sep, sys.base_prefix + os.sep))
    if top in ("__main__", "skewless") or is_library or not file.endswith(".py"):
        return False
    starts = (os.path.join(folder, top) + end for folder in folders for end in (os.sep, ".py"))
    return file.startswith(tuple(starts))


def _file_of(module: Any) -> str:
    return getattr(module, "__dict__", {}).get("__file__") or ""


def _take_modules(folders: Sequence[str]) -> dict[str, Any]:
    """Removes the user's modules from sys.modules, and returns them."""
    names = {
        name
        for name, module in list(sys.modules.items())
        if _is_own(name, file := _file_of(module), folders)
        or (name.startswith(_NAME) and os.path.dirname(file) in folders)
    }
    # A package without __init__.py has no file, but holds on to its modules.
    names |= {name.rsplit(".", up)[0] for name in names for up in range(1, name.count(".") + 1)}
    return {name: sys.modules.pop(name) for name in names if name in sys.modules}
