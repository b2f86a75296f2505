"""Compares the features of requests with their records: how often they differ, and by how much."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....columns.arrays import any_item, is_list, leaves, list_parts, to_bool_array
from ....reports.summary_text import percent
from ....runtime.batch import Batch
from ....runtime.checks.conditions import cells_shown
from ....schemas.errors import JobError, brief, counted, printable, quoted, shortened
from ....schemas.history.durations import as_duration
from ....schemas.manifest import ASSETS, EventSpec, FeatureSpec
from ....storage.outputs import OutputFiles
from ....transforms.decode import decode
from ....transforms.ops.registry import id_source
from ...log_reader import events_in_window
from ..findings import FEATURE_TOLERANCE

_LEAST_FOR_PATTERN = 5
_MOST_SPREAD = 0.2
"""Of the middle half of the ratios or offsets, as a share of how far their median is off."""
_KEEP_ORDER = {"log1p", "clip", "bucketize", "fill_missing", "impute"}
_KEEP_ORDER |= {"z_score", "min_max", "robust_scale", "quantile_scale"}


@dataclass(frozen=True)
class FeatureDifference:
    name: str
    compared: int
    differing: int
    share: float
    missing: int
    """Those of the differing requests that have no value in one of its columns."""
    example: str
    median: float | None = None
    largest: float | None = None
    """Both are of the absolute differences."""
    in_feature_units: bool = False
    """Whether its ops can't be undone. Otherwise, the figures are in the column's units."""
    ratio: float | None = None
    offset: float | None = None
    """The request's value over, or less, the record's, if that is much the same in each."""

    def __str__(self) -> str:
        text = f"Feature {quoted(self.name)} differs in {_of(self.differing, self.compared)}"
        if self.median is not None:
            text += f", by {brief(self.median)} at the median and by up to {brief(self.largest)}"
            text += ", in the feature's own units" * self.in_feature_units
        if self.ratio is not None:
            text += f". A request has about {self.ratio:.4g} times the record's value"
        if self.offset is not None:
            way = "more" if self.offset > 0 else "less"
            text += f". A request has about {brief(abs(self.offset))} {way} than the record"
        if self.missing:
            text += f". A value is missing in {self.missing:,} of them"
        return printable(f"{text}.\n    {self.example}")


@dataclass
class EventsDifference:
    """Of the features that are made from one table alone."""

    name: str
    window: int
    """The longest, in seconds."""
    compared: int = 0
    differing: int = 0
    too_few: int = 0
    too_many: int = 0
    """A record keeps no events, so only a count, a list or a request with none can tell."""
    most_events: int = 0
    oldest_event: int = 0
    """Both are of the differing requests. The age is in seconds."""

    def __str__(self) -> str:
        ways = {"too few": self.too_few, "too many": self.too_many}
        sent = [f"{_of(n, self.compared)} sent {way}" for way, n in ways.items() if n]
        found = (
            ", and ".join(sent) or f"its features differ in {_of(self.differing, self.compared)}"
        )
        carried = "no event"
        if self.most_events:
            unit = 86_400 if self.window > 2 * 86_400 else 3600 if self.window > 7200 else 1
            age = as_duration(math.ceil(self.oldest_event / unit) * unit)
            carried = f"at most {counted(self.most_events, 'event')}, none older than {age},"
        return (
            f"Events {quoted(self.name)}: {found}. Those that differ carry {carried} in a window "
            f"of {as_duration(self.window)}."
        )


def _of(count: int, compared: int) -> str:
    return f"{count:,} of {counted(compared, 'request')} ({percent(count / compared)})"


@dataclass
class _Tally:
    compared: int = 0
    differing: int = 0
    missing: int = 0
    numbers: list[np.ndarray] = field(default_factory=list)
    """For each differing request, its own number and the record's."""
    first: tuple[str, pa.Array] | None = None
    """A request in words, and those two values."""


class Comparison:
    def __init__(self, files: OutputFiles) -> None:
        self._manifest = files.manifest
        self._assets = files.root / ASSETS
        self._tallies: dict[str, _Tally] = defaultdict(_Tally)
        tables = files.manifest.events.items()
        self._events = {name: EventsDifference(name, table.reach) for name, table in tables}

    @property
    def compared(self) -> list[str]:
        return list(self._tallies)

    def add(self, requests: Batch, served: pa.RecordBatch, records: pa.RecordBatch) -> None:
        masks = {name: _differing(served[name], records[name]) for name in served.schema.names}
        for name, mask in masks.items():
            self._tallies[name].compared += len(mask)
            if mask.any():
                self._add_feature(name, requests, mask, served[name], records[name])
        for table in self._manifest.events.values():
            self._add_events(table, requests, masks, served, records)

    def _add_feature(
        self, name: str, requests: Batch, mask: np.ndarray, served: pa.Array, stored: pa.Array
    ) -> None:
        manifest, tally = self._manifest, self._tallies[name]
        spec, served, stored = manifest.features[name], served.filter(mask), stored.filter(mask)
        columns = [own for own in spec.columns if own in manifest.row_columns]
        is_missing = np.zeros(len(mask), bool)
        for own in columns:
            is_missing |= to_bool_array(requests.columns[own].is_null())
        tally.differing += len(served)
        tally.missing += int((is_missing & mask).sum())
        if _has_size(spec):
            pairs = np.array([_matrix(served), _matrix(stored)], np.float64)
            furthest = np.abs(pairs[0] - pairs[1]).argmax(1)
            tally.numbers.append(pairs[:, np.arange(len(served)), furthest])
        if tally.first is None:
            row, names = int(mask.argmax()), dict.fromkeys([*manifest.keys, *columns])
            shown = (n for n in names if n not in manifest.hashed)
            cells = cells_shown(requests.columns, row, {n: manifest.schema[n] for n in shown})
            tally.first = (
                f"{requests.place(row)}: {cells}",
                pa.concat_arrays([served[:1], stored[:1]]),
            )

    def _add_events(
        self,
        table: EventSpec,
        requests: Batch,
        masks: Mapping[str, np.ndarray],
        served: pa.RecordBatch,
        records: pa.RecordBatch,
    ) -> None:
        specs, columns = self._manifest.features, {*table.input_schema, table.row_time}
        names = [
            name
            for name in masks
            if table.input_name(table.time) in specs[name].columns
            and columns.issuperset(specs[name].columns)
        ]
        if not names:
            return
        differs = np.logical_or.reduce([masks[name] for name in names])
        counts, oldest = events_in_window(table, requests.columns)
        too_few, too_many = differs & (counts == 0), np.zeros(len(differs), bool)
        for name in names:
            sent, held = (_amounts(specs[name], side[name]) for side in (served, records))
            too_few |= masks[name] & (sent < held)
            too_many |= masks[name] & (sent > held)
        found = self._events[table.name]
        found.compared += len(differs)
        found.differing += int(differs.sum())
        found.too_few += int(too_few.sum())
        found.too_many += int(too_many.sum())
        found.most_events = int(counts[differs].max(initial=found.most_events))
        found.oldest_event = int(oldest[differs].max(initial=found.oldest_event))

    def differing_events(self) -> list[EventsDifference]:
        return [found for found in self._events.values() if found.differing]

    def differing_features(self) -> list[FeatureDifference]:
        """The most frequent first."""
        found = [self._described(name, own) for name, own in self._tallies.items() if own.differing]
        return sorted(found, key=lambda own: -own.share)

    def _described(self, name: str, tally: _Tally) -> FeatureDifference:
        assert tally.first is not None
        (request, values), sizes = tally.first, {}
        if tally.numbers:
            numbers = np.concatenate(tally.numbers, 1)
            spec = self._manifest.features[name]
            decoded = None if spec.shape else self._decoded(name, numbers)
            sizes = _sizes(*(numbers if decoded is None else decoded))
            has_ops = bool(spec.ops) or self._manifest.has_function
            sizes["in_feature_units"] = has_ops and decoded is None
        served, stored = self._shown(name, values)
        return FeatureDifference(
            name=name,
            compared=tally.compared,
            differing=tally.differing,
            share=tally.differing / tally.compared,
            missing=tally.missing,
            example=f"{request}. That gives {served}, and the record holds {stored}.",
            **sizes,
        )

    def _shown(self, name: str, values: pa.Array) -> list[str]:
        """Two values of a feature, each with what it stands for if that can be told."""
        spec, plain = self._manifest.features[name], values.to_pylist()
        if spec.layout == "image":
            return ["one image", "another"]
        if spec.layout == "sparse":
            plain = [[list(own) for own in zip(*x.values(), strict=True)] for x in plain]
        texts = [shortened(brief(own), 80) for own in plain]
        if spec.layout == "dense" and spec.shape and spec.dtype != "string":
            place = int(np.not_equal(*(numbers := _matrix(values))).argmax())
            texts = [f"{brief(own.item())} at position {place}" for own in numbers[:, place]]
        decoded = self._decoded(name, np.array(plain)) if spec.layout == "dense" else None
        for side, own in enumerate([] if decoded is None else decoded.tolist()):
            meaning = "an unknown token" if own is None else shortened(brief(own), 80)
            texts[side] += f" (for {meaning})" * (meaning != texts[side])
        return texts

    def _decoded(self, name: str, values: np.ndarray) -> np.ndarray | None:
        spec = self._manifest.features[name]
        with contextlib.suppress(JobError):  # such as for a hash, or for a plug-in's op
            if spec.own_ops and not spec.has_plugin:
                return decode(name, self._manifest, values, None, self._assets, {})
        return None


def _differing(served: pa.Array, stored: pa.Array) -> np.ndarray:
    """Marks the rows that are not the same, but for the rounding of floats."""
    if pa.types.is_struct(stored.type):
        pairs = zip(served.flatten(), stored.flatten(), strict=True)
        return np.logical_or.reduce([_differing(*pair) for pair in pairs])
    if is_list(stored.type):
        differs = to_bool_array(pc.not_equal(*map(pc.list_value_length, (served, stored))))
        (offsets, own), (_, other) = (list_parts(x.filter(~differs)) for x in (served, stored))
        result = differs.copy()
        result[~differs] = any_item(_differing(own, other), offsets)
        return result
    if pa.types.is_floating(stored.type):
        own, other = served.to_numpy(), stored.to_numpy()
        # A feature may be tiny but for an outlier, and a centred one is 0 by cancellation.
        usual = np.median(np.abs(other[other != 0])) if other.any() else 0
        return ~np.isclose(own, other, FEATURE_TOLERANCE, FEATURE_TOLERANCE * min(1, 4 * usual))
    return to_bool_array(pc.not_equal(served, stored))


def _matrix(column: pa.Array) -> np.ndarray:
    return leaves(column).to_numpy().reshape(len(column), -1)


def _has_size(spec: FeatureSpec) -> bool:
    """How far apart two ids are means nothing, unless they are of buckets."""
    if spec.layout != "dense" or spec.dtype == "string":
        return False
    return spec.cardinality is None or (id_source(spec)[1] == "buckets" and not spec.shape)


def _sizes(served: np.ndarray, stored: np.ndarray) -> dict[str, Any]:
    offsets = (served := served.astype(np.float64)) - stored
    sizes = {"median": float(np.median(abs(offsets))), "largest": float(abs(offsets).max())}
    patterns = {"offset": (offsets, 0), "ratio": (served[stored != 0] / stored[stored != 0], 1)}
    found = []
    for name, (values, neutral) in patterns.items():
        if len(values) >= max(_LEAST_FOR_PATTERN, len(offsets) / 2):
            low, middle, high = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
            if middle and high - low < _MOST_SPREAD * abs(middle - neutral):
                found.append(((high - low) / abs(middle - neutral), name, middle))
    return sizes | {name: middle for _, name, middle in sorted(found)[:1]}


def _amounts(spec: FeatureSpec, column: pa.Array) -> np.ndarray:
    """A number for each row that grows with its events. It is 0 if this feature doesn't tell."""
    ops = [step.op for step in spec.own_ops]
    if (reduce := spec.last("reduce")) and "reduce" in ops:
        later = ops[ops.index("reduce") + 1 :]
        if reduce.options["to"] == "count" and _KEEP_ORDER.issuperset(later):
            return column.to_numpy()
    elif spec.is_variable_list:
        return pc.list_value_length(column).to_numpy()
    elif spec.padded and spec.layout == "dense":
        return np.count_nonzero(_matrix(column), axis=1)
    return np.zeros(len(column))
