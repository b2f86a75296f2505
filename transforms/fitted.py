"""The fitted values of ops, their assets, and the lookup tables that are made from them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..storage.location import Location
from .lazy import Tensor, tf

_TABLE_LOCK = threading.RLock()


@dataclass(frozen=True)
class Asset:
    """A fitted value that is kept in a file. In the manifest, the file's name stands for it."""

    data: bytes
    suffix: str = ""

    def __post_init__(self) -> None:
        if isinstance(self.data, str):
            raise TypeError("an Asset holds bytes, so encode the text")


class Fitted(dict[str, Any]):
    """One op's fitted values."""

    def __init__(self, values: Mapping[str, Any], assets: Location) -> None:
        super().__init__(values)
        self._assets = assets
        self.tables: dict[str, Any] = {}

    def asset(self, key: str) -> Location:
        """The file of the Asset that `fit` gave under this key."""
        return self._assets / self[key]

    def table(self, name: str, initializer: Callable[[], Any], default: Any = -1) -> Any:
        """A tf.lookup.StaticHashTable that is made once, and saved with the graph."""
        with _TABLE_LOCK:
            if name not in self.tables:
                with tf.init_scope():
                    self.tables[name] = tf.lookup.StaticHashTable(initializer(), default)
        return self.tables[name]


def numbered(keys: Tensor) -> Any:
    """A table's initializer, from each key to its position."""
    return tf.lookup.KeyValueTensorInitializer(keys, tf.range(len(keys), dtype=tf.int64))


class FittedSteps:
    """By step key. A step that fits nothing has no values."""

    def __init__(self, values: Mapping[str, Mapping[str, Any]], assets: Location) -> None:
        self._assets = assets
        self._steps = {key: Fitted(fitted, assets) for key, fitted in values.items()}

    def __getitem__(self, key: str) -> Fitted:
        return self._steps.setdefault(key, Fitted({}, self._assets))

    def tables(self) -> list[Any]:
        return [table for fitted in self._steps.values() for table in fitted.tables.values()]
