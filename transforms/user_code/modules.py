"""Imports a user's modules for a while, so that an edit is never stale."""

from __future__ import annotations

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
    paths: Sequence[str], home: str | None = None, sources: dict[str, bytes] | None = None
) -> Iterator[list[ModuleType]]:
    """Afterwards, they and what they imported from beside them are out of sys.modules again.

    `home` is the folder that the files are copies from. `sources` gets every file that was used.
    """
    folders = list(dict.fromkeys(map(os.path.dirname, paths)))
    with _LOCK:
        hidden = {n: m for f in ([home] if home else folders) for n, m in _take_modules(f).items()}
        sys.path[:0] = folders
        importlib.invalidate_caches()
        try:
            yield [_execute(path, f"{_NAME}_{number}") for number, path in enumerate(paths)]
        finally:
            for folder in folders:
                sys.path.remove(folder)
                for name, module in _take_modules(folder).items():
                    # Under a name that nothing has, it is pickled by value.
                    module.__name__ = f"{_NAME}.{name}"
                    if sources is not None:
                        file = Path(module.__file__)
                        sources[str(file.relative_to(folder))] = file.read_bytes()
            sys.modules.update(hidden)


def _execute(path: str, name: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def last_own_line(error: BaseException) -> str | None:
    """As FILE:LINE, where an error last passed through a module that was imported here."""
    places = [
        (frame.f_globals["__file__"], line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(_NAME)
    ]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno or 1))
    return f"{os.path.basename(places[-1][0])}:{places[-1][1]}" if places else None


def is_beside(file: str, folder: str) -> bool:
    """Whether a source file is the user's own, and not part of a library under their folder."""
    inside = file.startswith(folder + os.sep) and file.endswith(".py")
    return inside and not file.startswith((sys.prefix + os.sep, sys.base_prefix + os.sep))


def _take_modules(folder: str) -> dict[str, Any]:
    """Removes from sys.modules what is importable from `folder`, and returns those with files."""
    taken = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        top = name.partition(".")[0]
        if top in ("__main__", "skewless") or not is_beside(file, folder):
            continue
        if top.startswith(_NAME) or Path(file).relative_to(folder).parts[0] in (
            top,
            f"{top}.py",
        ):
            taken[name] = sys.modules.pop(name)
    for top in {name.partition(".")[0] for name in taken} - taken.keys():
        sys.modules.pop(top, None)  # a package without __init__.py
    return taken
