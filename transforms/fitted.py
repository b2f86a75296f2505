"""The fitted values of ops, their assets, and the lookup tables that are made from them."""

import copy
import io
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..schemas.lazy import Tensor, tf
from ..storage.disk import LocalPath
from ..storage.location import Location

_LOCK = threading.RLock()


@dataclass(frozen=True)
class Asset:
    """A fitted value that is kept in a file. In the manifest, the file's name stands for it."""

    data: bytes
    suffix: str = ""

    def __post_init__(self) -> None:
        if isinstance(self.data, str):
            raise TypeError("an Asset holds bytes, so encode the text")


def array_asset(array: np.ndarray) -> Asset:
    np.save(file := io.BytesIO(), array)
    return Asset(file.getvalue(), ".npy")


class Fitted(dict[str, Any]):
    """One op's fitted values."""

    def __init__(self, values: Mapping[str, Any], assets: Location) -> None:
        super().__init__(values)
        self._assets = assets
        self._made: dict[object, Any] = {}
        self.resources: list[Any] = []
        """The tables and variables that must be saved with the graph."""

    @property
    def members(self) -> Sequence["Fitted"]:
        """Those of each column that the op gets. It gets several only in a stack."""
        return (self,)

    def by_column(self, values: Any, dtype: Any = None) -> Tensor:
        """From a parameter for each of the `members`, the one for each value that the op gets."""
        return tf.constant(values[0], dtype)

    def at(self, places: Tensor) -> "Fitted":
        """For only these of the values, as `tf.where` gives them."""
        return self

    def asset(self, key: str) -> Location:
        """The file of the Asset that `fit` gave under this key."""
        return self._assets / self[key]

    def array(self, key: str) -> np.ndarray:
        """What `array_asset` kept under this key."""
        return self.once(("array", key), lambda: np.load(io.BytesIO(self.asset(key).read())))

    def once(self, name: object, make: Callable[[], Any]) -> Any:
        with _LOCK:
            if name not in self._made:
                self._made[name] = make()
        return self._made[name]

    def table(self, name: str, initializer: Callable[[], Any], default: Any = -1) -> Any:
        """A tf.lookup.StaticHashTable that is made once, and saved with the graph."""
        return self._resource(
            ("table", name), lambda: tf.lookup.StaticHashTable(initializer(), default)
        )

    def variable(self, name: str, value: Callable[[], Any]) -> Any:
        """The same for a large array, which as a constant would be copied with the graph."""
        return self._resource(("variable", name), lambda: tf.Variable(value(), trainable=False))

    def _resource(self, name: object, make: Callable[[], Any]) -> Any:
        def tracked() -> Any:
            with tf.init_scope():
                self.resources.append(make())
            return self.resources[-1]

        return self.once(name, tracked)


def numbered(keys: Tensor) -> Any:
    """A table's initializer, from each key to its position."""
    return pairs(keys, tf.range(len(keys), dtype=tf.int64))


def pairs(keys: Any, ids: Any) -> Any:
    """A table's initializer, from each text to its id."""
    return tf.lookup.KeyValueTensorInitializer(keys, ids, tf.string, tf.int64)


class FittedSteps:
    """By each step's fit_key. A step that fits nothing has no values."""

    def __init__(self, values: Mapping[str, Mapping[str, Any]], assets: Location) -> None:
        self._assets = assets
        self._steps = {key: Fitted(fitted, assets) for key, fitted in values.items()}

    @classmethod
    def empty(cls) -> Self:
        return cls({}, LocalPath(""))

    def __getitem__(self, key: str) -> Fitted:
        return self._steps.setdefault(key, Fitted({}, self._assets))

    def with_steps(self, steps: Mapping[str, Fitted]) -> Self:
        """Only these."""
        other = copy.copy(self)
        other._steps = dict(steps)
        return other

    def resources(self) -> list[Any]:
        return [made for fitted in self._steps.values() for made in fitted.resources]
