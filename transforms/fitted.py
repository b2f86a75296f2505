"""The fitted values of ops, and the lookup tables that are made from them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from ..storage.disk import LocalPath
from .lazy import tf
from .raw import to_tensor
from .vocabulary_file import is_text_file, read_tokens


class Fitted(dict[str, Any]):
    """One op's fitted values."""

    def __init__(self, values: Mapping[str, Any], assets: str) -> None:
        super().__init__(values)
        self._assets = assets
        self.table: Any = None

    def tokens(self) -> pa.Array:
        return read_tokens(LocalPath(self._assets) / self["file"])

    def vocabulary_table(self) -> Any:
        """From token to id, or -1."""
        if not is_text_file(self["file"]):
            return self._table(lambda: _numbered(to_tensor(self.tokens())))
        index = tf.lookup.TextFileIndex
        return self._table(
            lambda: tf.lookup.TextFileInitializer(
                os.path.join(self._assets, self["file"]),
                *(tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER),
                vocab_size=self["size"],
            )
        )

    def key_table(self) -> Any:
        """From a key of `per` to its position in the fitted values, or -1."""
        return self._table(lambda: _numbered(tf.constant(list(self["per"]))))

    def _table(self, initializer: Callable[[], Any]) -> Any:
        if self.table is None:
            with tf.init_scope():
                self.table = tf.lookup.StaticHashTable(initializer(), -1)
        return self.table


def _numbered(keys: Any) -> Any:
    return tf.lookup.KeyValueTensorInitializer(keys, tf.range(len(keys), dtype=tf.int64))


class FittedSteps(dict[str, Fitted]):
    """By step key. A step that fits nothing has no values."""

    def __init__(self, values: Mapping[str, Mapping[str, Any]], assets: str) -> None:
        super().__init__({key: Fitted(fitted, assets) for key, fitted in values.items()})

    def __missing__(self, key: str) -> Fitted:
        return Fitted({}, "")

    def tables(self) -> list[Any]:
        return [fitted.table for fitted in self.values() if fitted.table is not None]
