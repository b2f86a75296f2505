"""Stand-ins for the TFX packages that a module imports for its trainer, and that are absent."""

from __future__ import annotations

import contextlib
import importlib.machinery
import itertools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from .modules import imports_of

_PACKAGES = ("tfx", "ml_metadata", "keras_tuner", "kerastuner", "tflite_support", "flax")


class AbsentName(Exception):
    def __init__(self, name: str) -> None:
        self.name = name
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
        self.relied_on: set[str] = set()
        """Names that were compared or imported with *, where a stand-in gives a wrong answer."""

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
        if name == "__all__":
            self.__packages.relied_on.add(f"{self.__name__}.*")
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        return _Absent(f"{self.__name__}.{name}", self.__packages).__derived()

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str | int | float):
            self.__packages.relied_on.add(self.__name__)
        return self.__derived() is other

    def __hash__(self) -> int:
        return id(self.__derived())

    def __repr__(self) -> str:
        return f"<{self.__name__}, which is not installed>"

    def __mro_entries__(self, bases: Any) -> tuple[type]:
        return (type("Absent", (), {"__new__": self.__fail}),)


def sibling_import(file: str, needed: str, folders: Sequence[str]) -> tuple[int, str] | None:
    """The line that imports `needed` through tfx though `folders` have its module, and the fix.

    TFX's examples lie inside its package, so a copy of one names its own files that way.
    """
    for line, names, alias in imports_of(file):
        if names[0] != "tfx" or any(a != b for a, b in zip(names, needed.split("."), strict=False)):
            continue
        for start, folder in itertools.product(range(len(names) - 1, 0, -1), folders):
            *package, last = names[start:]
            holder = Path(folder, *package).with_suffix(".py") if package else None
            has_name = (
                holder and holder.is_file() and last.strip("*").encode() in holder.read_bytes()
            )
            if has_name or Path(folder, *package, f"{last}.py").is_file():
                source = f"from {'.'.join(package)} " if package else ""
                return line, f"{source}import {last}{f' as {alias}' if alias else ''}"
    return None
