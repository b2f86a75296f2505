"""Imports a user's modules for a while, with stand-ins for the TFX packages that are absent."""

from __future__ import annotations

import contextlib
import importlib
import importlib.machinery
import os
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

_PACKAGES = ("tfx", "ml_metadata", "keras_tuner", "kerastuner", "tflite_support", "flax")
_NAME = "skewless_user_module"
_LOCK = threading.RLock()


class AbsentName(Exception):
    def __init__(self, name: str) -> None:
        package = name.partition(".")[0]
        super().__init__(
            f"the function needs {name}, but {package} is not installed. Only the trainer's code "
            f"may use it: write this part without {package}, or install it."
        )


class AbsentPackages:
    """An import hook. While the module loads, their names work as types, bases and decorators."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.is_loading = True

    def admits(self, error: ModuleNotFoundError) -> bool:
        """Adds the package that the module failed to import, if it is one of TFX's family."""
        name = error.name or ""
        is_family = name in _PACKAGES or (name.startswith("tensorflow_") and "." not in name)
        if is_new := is_family and name not in self.names:
            self.names.append(name)
        return is_new

    @contextlib.contextmanager
    def importable(self) -> Iterator[None]:
        sys.meta_path.append(self)
        self.is_loading = True
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            for name in [name for name in sys.modules if name.partition(".")[0] in self.names]:
                if isinstance(sys.modules[name], _Absent):
                    del sys.modules[name]

    def find_spec(self, name: str, *_: Any, **__: Any) -> Any:
        if name.partition(".")[0] not in self.names:
            return None
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader, is_package=True)

    def create_module(self, spec: Any) -> ModuleType:
        return _Absent(spec.name, self)

    def exec_module(self, module: ModuleType) -> None:
        if not self.is_loading:
            raise AbsentName(module.__name__)


class _Absent(ModuleType):
    """A module, or anything that is taken from one. What would need its value is an error."""

    def __init__(self, name: str, packages: AbsentPackages) -> None:
        super().__init__(name)
        self.__packages = packages

    def __fail(self, *_: Any, **__: Any) -> NoReturn:
        raise AbsentName(self.__name__)

    def __derived(self, *_: Any, **__: Any) -> _Absent:
        return self if self.__packages.is_loading else self.__fail()

    __bool__ = __str__ = __format__ = __iter__ = __len__ = __index__ = __float__ = __fail
    __add__ = __radd__ = __mul__ = __rmul__ = __sub__ = __rsub__ = __lt__ = __gt__ = __fail
    __call__ = __getitem__ = __or__ = __ror__ = __derived

    def __getattr__(self, name: str) -> _Absent:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        return _Absent(f"{self.__name__}.{name}", self.__packages).__derived()

    def __eq__(self, other: object) -> bool:
        return self.__derived() is other

    def __hash__(self) -> int:
        return id(self.__derived())

    def __repr__(self) -> str:
        return f"<{self.__name__}, which is not installed>"

    def __mro_entries__(self, bases: Any) -> tuple[type]:
        return (type("Absent", (), {"__new__": self.__fail}),)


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
        if top.startswith(_NAME) or Path(file).relative_to(folder).parts[0] in (top, f"{top}.py"):
            taken[name] = sys.modules.pop(name)
    for top in {name.partition(".")[0] for name in taken} - taken.keys():
        sys.modules.pop(top, None)  # a package without __init__.py
    return taken
