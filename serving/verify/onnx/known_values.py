"""What an output knows of the raw values: its sample, its statistics and its fitted values."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....columns.arrays import arrow_type, leaves
from ....reports.statistics import NUMBER, Statistics
from ....runtime.description import Description
from ....runtime.export.onnx_engine import input_faults
from ....schemas.errors import DataError, quoted
from ....schemas.expressions.tree import INPUT, Node
from ....schemas.manifest import ASSETS, FittedOp
from ....schemas.value_type import ValueType
from ....storage.outputs import OutputFiles
from ....transforms.ops.common.token_files import read_tokens
from ..sample import read_sample, values_in

_MOST_TOKENS = 256
_FIXES = {
    "int": "Declare the column as a string, or as float64 if it is an amount",
    "bytes": "Write its values in hex or base64, and leave no item of a list empty",
    "string": "Remove the empty items from its lists",
}


class KnownValues:
    def __init__(self, files: OutputFiles, about: Description) -> None:
        self._files = files
        self._about = about
        sample = values_in(table, files.manifest) if (table := read_sample(files)) else {}
        has_all = about.inputs.keys() <= sample.keys()  # new data may lack a label's key
        self.sample = {name: sample[name] for name in about.inputs if has_all}
        self._profiles = Statistics.read(files.root).columns.values()
        self._tokens: dict[str, pa.Array] = {}

    def check_inputs_hold_them(self) -> None:
        """Raises DataError if the file would refuse rows like those that it was fitted on."""
        columns = self._about.input_columns
        beyond_sample = {name: self._seen_in_data(name) for name in columns}
        for values in filter(None, [self.sample, beyond_sample]):
            for fault in input_faults(values, self._about):
                fix = _FIXES[columns[str(fault.column)].kind.base]
                raise DataError(
                    f"{self._files.folder}: column {quoted(fault.column)} has values that can't "
                    f"be served: {fault.reason(0)}. {fix}, then run the job again. Or export a "
                    "Keras model as a SavedModel."
                )

    def of(self, name: str) -> list[Any]:
        """Single values that are usual in the column, or that its ops treat in their own way."""
        kind = self._about.columns[name].kind
        found = leaves(self.sample[name]).drop_null()[:64].tolist() if self.sample else []
        if kind.is_number:
            found += [value for profile in self._numbers(name) for value in profile["values"][::8]]
            found += [n for op in self._ops(name) for n in _numbers_in([op.options, op.fitted])]
        for table in self._about.events.values():  # or else `where` might pass no event
            for condition in table.conditions:
                columns = list(map(table.input_name, condition.columns))
                found.extend(_compared_with(name, condition.tree, columns))
        for tokens in map(self._tokens_in, self._token_files(name)):
            spread = np.linspace(0, len(tokens) - 1, min(len(tokens), _MOST_TOKENS))
            found += tokens.take(spread.astype(int)).tolist()
        return list(dict.fromkeys(_typed(found, kind)))

    def _seen_in_data(self, name: str) -> pa.Array:
        """Its extremes, and the tokens that were counted in it, each as a row."""
        kind, features = self._about.columns[name].kind, self._files.manifest.features.values()
        found = [p[end] for p in self._numbers(name) for end in ("min", "max") if p["count"]]
        firsts = [s.own_ops[0] for s in features if s.columns == (name,) and s.own_ops]
        for op in firsts if kind.base in ("int", "bytes") else ():
            if op.op in ("vocabulary", "count", "target_encode") and not op.options.get("file"):
                tokens = self._tokens_in(op.fitted["file"])
                is_odd = r"\d{16}" if kind.base == "int" else r"[^\x00-\x7f]"
                found += tokens.filter(pc.match_substring_regex(tokens, is_odd)).tolist()
        if kind.base != "bytes":
            found = list(_typed(found, kind)) if kind.base == "int" else []
        values = pa.array(found, arrow_type(replace(kind, depth=0)))
        for _ in range(kind.depth):
            values = pa.LargeListArray.from_arrays(np.arange(len(values) + 1), values)
        return values

    def _numbers(self, name: str) -> list[Any]:
        profiles = (split.get(name, {}) for split in self._profiles)
        return [profile for profile in profiles if profile.get("kind") == NUMBER]

    def _ops(self, name: str) -> list[FittedOp]:
        specs = map(self._files.manifest.features.__getitem__, self._about.features)
        return [op for spec in specs if name in spec.columns for op in spec.ops]

    def _token_files(self, name: str) -> list[str]:
        """No op tells which column a preprocessing_fn looks up in which file."""
        manifest = self._files.manifest
        assets = {p.removeprefix(f"{ASSETS}/") for p in manifest.files if p.startswith(ASSETS)}
        if not manifest.has_function:
            assets &= {str(op.fitted.get("file")) for op in self._ops(name)}
        return sorted(asset for asset in assets if not asset.endswith((".arrow", ".npy")))

    def _tokens_in(self, asset: str) -> pa.Array:
        if asset not in self._tokens:
            self._tokens[asset] = read_tokens(self._files.root / ASSETS / asset)
        return self._tokens[asset]


def _numbers_in(value: Any) -> Iterator[float]:
    if isinstance(value, dict | list | tuple):
        for item in list(value.values() if isinstance(value, dict) else value)[:_MOST_TOKENS]:
            yield from _numbers_in(item)
    elif isinstance(value, int | float):
        yield value


def _compared_with(name: str, tree: Node, columns: list[str]) -> Iterator[Any]:
    for node in tree.arguments:
        if node.operation == INPUT and columns[node.value] == name:
            yield from (constant.value for constant in tree.arguments[1:])
        yield from _compared_with(name, node, columns)


def _typed(values: list[Any], kind: ValueType) -> Iterator[Any]:
    """Those that a column of this type can have. Text is a str."""
    for value in values:
        with contextlib.suppress(ValueError, OverflowError):
            if kind.is_text:
                yield value.decode() if isinstance(value, bytes) else value
            elif kind.base == "float":
                yield from filter(math.isfinite, [float(value)])
            elif kind.base != "bool":
                yield min(max(int(value), -(2**63)), 2**63 - 1)
