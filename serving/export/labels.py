"""What an output's labels stand for: the names of classes, or the way back to their own units."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ...reports.statistics import Profile, Statistics
from ...schemas.errors import JobError, OutputError, brief, first_line_of, quoted
from ...schemas.lazy import Tensor, tf
from ...schemas.manifest import ASSETS, GRAPH, ColumnSpec, FittedOp, Manifest
from ...schemas.op import Op
from ...storage.disk import LocalPath
from ...storage.outputs import OutputFiles
from ...transforms.decode import inverses, is_from_function
from ...transforms.fitted import Fitted
from ...transforms.ops.common import DecodedAsIs
from ...transforms.ops.common.key_table import key_rows
from ...transforms.ops.registry import Ops, id_source, is_made_by_ops, restore
from ...transforms.raw import cleaned
from ...transforms.values import from_raw
from .traced_numpy import TracedArray

_RESCALING = re.compile(r"\b(?:log|sqrt|exp)(?=\s*\()|\*\*")


@dataclass(frozen=True)
class Labels:
    """All that `decode` and an export's classes need. Another process can take it over."""

    manifest: Manifest
    assets: LocalPath
    plugins: Ops
    profiles: Mapping[str, Profile]
    """Of train, for each label that is a plain number."""
    are_decoded: bool

    @classmethod
    def of(cls, files: OutputFiles, plugins: Ops, decode: bool) -> Self:
        manifest, profiles = files.manifest, {}
        for name in manifest.label:
            spec = manifest.features[name]
            if spec.cardinality is None and spec.dtype != "string" and spec.shape in ((), (1,)):
                try:
                    train = Statistics.read(files.root).fitted_on()
                except OutputError:
                    if decode:
                        raise
                    continue  # an export can do without its classes
                profiles[name] = train.get("distributions", {}).get(name, {})
                if not (profiles[name] or spec.ops or manifest.has_function):  # in format 1
                    profiles[name] = train["columns"].get(spec.columns[0], {})
        assets = LocalPath(files.on_disk(GRAPH)) / ASSETS.removeprefix(f"{GRAPH}/")
        return cls(manifest, assets, plugins, profiles, decode)


class Label:
    """What it can't tell, it refuses with a JobError that doesn't name it yet."""

    def __init__(self, labels: Labels, name: str) -> None:
        self.name, self.spec = name, labels.manifest.features[name]
        self._is_from_function = is_from_function(name, labels.manifest)
        if self._is_from_function and self.spec.shape == (1,) and not is_made_by_ops(self.spec):
            self.spec = replace(self.spec, shape=())  # as tf.Transform has a single value
        self._manifest, self._assets = labels.manifest, labels.assets
        self._profile = labels.profiles.get(name, {})
        self._inverses = inverses(self.spec, labels.assets, labels.plugins)
        self.keyed = [(op.key_column(), fit) for op, fit in self._inverses if op.key_column()]

    @property
    def class_count(self) -> int | None:
        """Up to its last class, if it is ids. Plain ints from 0 may be, and so may 0.0 and 1.0."""
        spec, (source, ids) = self.spec, id_source(self.spec)
        if source and ids == "tokens":
            return source.fitted.get("first_id", 0) + source.fitted["size"]
        if spec.cardinality is not None:
            return spec.cardinality
        if spec.dtype == "int64" and self._profile.get("min", -1) >= 0:
            return int(self._profile["max"]) + 1
        return 2 if self._profile.get("values") == [0, 1] else None

    def values_for_sigmoid(self) -> list[Any] | None:
        """Its two classes, such as -1 and 1, unless a sigmoid can give the label itself."""
        least, most = self._profile.get("min", 0), self._profile.get("max", 1)
        if least >= 0 and most <= 1:
            return None
        if len(values := self._profile.get("values", ())) != 2:
            raise JobError(
                f"it runs from {least:g} to {most:g} in the records, which the model's sigmoid "
                "can't give. Make what the model predicts the job's label."
            )
        return values

    def check_units(self, predicted: np.ndarray) -> None:
        """A regressor that was trained on the raw column would be decoded twice."""
        least, most = self._profile.get("min", 0), self._profile.get("max", 0)
        typical, span = np.median(predicted), most - least
        if span and (typical < least - span or typical > most + span):
            raise JobError(
                f"it runs from {least:g} to {most:g} in the records, and the model predicts about "
                f"{typical:g}. Train it on the label as output.to_matrix gives it."
            )

    def check_has(self, values: Sequence[Any]) -> None:
        """A classifier that was trained on something else would get wrong names."""
        least, most = self._profile.get("min", -np.inf), self._profile.get("max", np.inf)
        if self.spec.cardinality is not None:
            least, most = 0, self.spec.cardinality - 1
        for value in (value for value in values if not isinstance(value, str)):
            if isinstance(value, bool) and self.class_count != 2:
                is_own = False
            elif self.spec.cardinality is None and self.spec.dtype == "float32":
                is_own = value in self._profile.get("values", values)
            else:
                is_own = least <= value <= most and value % 1 == 0
            if not is_own:
                raise JobError(
                    f"the model has the class {brief(value)}, which is no value of the label in "
                    "the records. Train it on the label as output.to_matrix gives it."
                )

    def names(self, values: Sequence[Any]) -> list[Any]:
        """Of the classes with these values in the records. An id of no class gives None."""
        if all(isinstance(value, str) for value in values):  # a model that was trained on names
            return list(values)
        spec = self.spec
        self._refuse_if_opaque(are_ids=True)
        are_ids = spec.cardinality is not None
        result = np.array(values, np.int64 if are_ids else spec.dtype)
        # The last op of a vector has only spread the ids over its positions.
        for op, fitted in self._inverses[bool(spec.shape) :]:
            result = np.asarray(op.invert(result, fitted))
        is_bool = spec.cardinality == 2
        if id_source(spec)[1] == "tokens":
            is_bool = all(self._manifest.schema[name].base == "bool" for name in spec.columns)
        return [bool(name) if is_bool and name in (0, 1) else name for name in result.tolist()]

    @property
    def key_columns(self) -> dict[str, ColumnSpec]:
        """Those that it is scaled `per`."""
        for key, fitted in self.keyed:
            if key not in self._manifest.columns:
                raise JobError(
                    f"it is scaled per {quoted(key)}, which is not a column that a request could "
                    "give. Scale it per a column, or pass the keys to output.decode."
                )
            if "file" not in fitted:
                raise JobError("its fit per key is of format 1. Run the job again.")
        return {key: self._manifest.columns[key] for key, _ in self.keyed if key}

    @property
    def resources(self) -> list[Any]:
        return [made for _, fitted in self.keyed for made in fitted.resources]

    def key_rows(self, raw: Mapping[str, Tensor]) -> list[Tensor]:
        """For each op with a key, the row of its table that each row was scaled by."""
        rows, columns = [], self.key_columns
        raw = cleaned({name: raw[name] for name in columns}, columns)
        for key, fitted in self.keyed:
            kind = columns[key or ""].kind
            # The graphs of earlier formats take a key only as it is written.
            is_exact = kind.base == "bytes" or self._manifest.format_version < 3
            keys = replace(from_raw(raw[key or ""], kind), is_bytes=is_exact)
            rows.append(tf.ensure_shape(key_rows(keys, fitted), [None]))
        return rows

    def amounts(self, values: Tensor, rows: list[Tensor]) -> Tensor:
        """In its own units. It takes its share of `key_rows` off the front of `rows`."""
        self._refuse_if_opaque(are_ids=False)
        result: Any = TracedArray(tf.cast(values, tf.float64))
        for op, fitted in self._inverses:
            if op.key_column():
                own = rows.pop(0)[(..., *[None] * (result.ndim - 1))]
                fitted = Fitted(fitted | {"row_keys": _picker(own)}, self._assets)
            try:
                result = op.invert(result, fitted)
                if not (isinstance(result, TracedArray) and result.dtype.kind in "fi"):
                    raise TypeError("it doesn't give numbers")
            except (AttributeError, TypeError, ValueError) as error:
                raise JobError(
                    f"the `invert` of {op.name} can't go into a graph: {first_line_of(error)}. "
                    "Write it in arithmetic and NumPy's functions, such as np.where and np.exp."
                ) from None
        return result.tensor

    def _refuse_if_opaque(self, are_ids: bool) -> None:
        """Decoding ends at users' code, which may itself have changed the units."""
        has_tokens = are_ids and id_source(self.spec)[1] == "tokens"
        if self._is_from_function and not has_tokens:
            raise JobError(
                "it comes from the preprocessing_fn, which can't be undone. Make the label with "
                "ops, under `features`."
            )
        if are_ids or not any(op.is_expression for op, _ in self._inverses):
            return
        for cause in filter(None, map(_rescaling_in_expr, self.spec.ops)):
            raise JobError(
                f"its expr uses {cause}, and an expr can't be undone, so the result might be in "
                "other units. Scale the label in its own ops, such as log1p, or use output.decode."
            )


def _rescaling_in_expr(step: FittedOp) -> str | None:
    """A function in its text, or an op that made one of its inputs."""
    if (op := restore(step)).is_expression:
        return next(iter(_RESCALING.findall(step.options["text"])), None)
    is_scale = type(op).invert not in (Op.invert, DecodedAsIs.invert) and not op.makes_ids
    return step.op if step.is_aside and (is_scale or step.plugin) else None


def _picker(rows: Tensor) -> Any:
    return lambda parameters: TracedArray(tf.gather(parameters, rows))
