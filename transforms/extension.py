"""For --extend: what an earlier output fitted, and which of its ids a new fit has moved."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from ..schemas.errors import JobError, argument, brief, listed, quoted
from ..schemas.graph import Fitting, Step
from ..schemas.manifest import ASSETS, ColumnSpec, EventSpec, FeatureSpec, FittedOp
from ..storage.location import Location
from ..storage.outputs import OutputFiles
from .fitted import Fitted
from .ops.common import DecodedAsIs
from .ops.common.key_table import KEY, TABLE_VALUES, read_table
from .ops.registry import first_id, id_source, restore

_ROUNDING = 1e-6
_MOST_CHANGES = 3
_NO_PARAMETERS = {*TABLE_VALUES, "per", "periods", "informed_share", "served_spread"}


@dataclass(frozen=True)
class EarlierFit:
    """The output to extend."""

    features: dict[str, FeatureSpec]
    assets: Location
    fits: dict[str, tuple[str, ...]]
    """Its own fit_id and those that it built on, as in `Manifest.earlier_fits`."""
    labels: tuple[str, ...]
    weight: str | None
    zones: dict[str, str]
    pickings: dict[str, tuple]

    @classmethod
    def of(cls, files: OutputFiles) -> Self:
        manifest = files.manifest
        if manifest.applied:
            raise JobError(
                f"{files.folder}: `apply` wrote it, so it may lack the label's vocabulary. "
                "Extend the output that was applied."
            )
        fits = manifest.earlier_fits | {manifest.fit_id: ()}
        assets, zones = files.root / ASSETS, _zones(manifest.columns)
        return cls(
            manifest.features,
            assets,
            fits,
            manifest.label,
            manifest.weight,
            zones,
            _pickings(manifest.events),
        )

    def fits_of(self, feature: str, steps: list[Step]) -> dict[str, Fitted]:
        """By step key. The uses of each op are paired off from the last."""
        unpaired = list(self.features[feature].ops) if feature in self.features else []
        fits = {}
        for step in reversed(steps):
            if same := [op for op in unpaired if step.op and op.op == step.op.name]:
                unpaired.remove(same[-1])
                fits[step.key] = Fitted(same[-1].fitted, self.assets)
        return fits

    def shared_fit_of(self, fitting: Fitting, own: Sequence[Fitted | None]) -> Fitted | None:
        """The one under the same name, or the one that its steps had. `own` has each step's."""
        name = fitting.op.shared_fit()
        found = [fitted for fitted in own if fitted is not None] + [
            Fitted(op.fitted, self.assets)
            for spec in self.features.values()
            for op in spec.ops
            if op.op == fitting.op.name and restore(op).shared_fit() == name
        ]
        if any(fitted != found[0] for fitted in found):
            raise JobError(
                f"the features that share {quoted(name)} had several {fitting.op.name} fits in the "
                "output to extend, so their ids can't all be kept. "
                f"Run without {argument('--extend', '`extend`')}."
            )
        return found[0] if found else None


@dataclass
class MovedIds:
    ranges: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For the manifest, each extended feature's half-open ranges of ids."""
    warnings: list[str] = field(default_factory=list)
    earlier_fits: dict[str, tuple[str, ...]] = field(default_factory=dict)


def compare_ids(
    earlier: EarlierFit,
    features: Mapping[str, FeatureSpec],
    made_by_ops: Collection[str],
    columns: Mapping[str, ColumnSpec],
    events: Mapping[str, EventSpec],
    assets: Location,
) -> MovedIds:
    """The features that are not `made_by_ops` come from the preprocessing_fn."""
    rezoned = {name for name, _ in _zones(columns).items() - earlier.zones.items()}
    repicked = {name for name, _ in _pickings(events).items() - earlier.pickings.items()}
    comparison = _Comparison(earlier, features, made_by_ops, rezoned, repicked, assets)
    moved = MovedIds()
    not_kept = features.keys() - earlier.features.keys()
    unknown: list[str] = []
    for name, spec in (item for item in features.items() if item[0] in earlier.features):
        if name in made_by_ops and (ranges := _id_ranges(name, earlier.features[name], spec)):
            moved.ranges[name] = ranges
        changes = [] if name == earlier.weight else comparison.changes(name)
        unknown += [name] * any(change.kind == "unknown" for change in changes)
        if not (changes := [change for change in changes if change.kind != "unknown"]):
            continue
        # A model gets by with an input on a newer scale, but its predictions stay on the old one.
        is_label = name in earlier.labels
        fatal = [c for c in changes if c.kind == "meaning" or (c.kind == "scale" and is_label)]
        text = " It ".join(change.text for change in fatal[:1] or changes[:_MOST_CHANGES])
        advice = " A model of the earlier fit that uses it must be trained again." * bool(fatal)
        moved.warnings.append(f"Feature {quoted(name)} {text}{advice}")
        not_kept |= {name} if fatal else set()
    if unknown:
        moved.warnings.append(
            f"The preprocessing_fn was fitted anew, and gives {listed(unknown)}. Those that use an "
            "analyzer may have moved, by an unknown amount. If so, train the model again."
        )
    for fit_id, before in earlier.fits.items():
        moved.earlier_fits[fit_id] = tuple(sorted({*before, *not_kept}))
    return moved


def _zones(columns: Mapping[str, ColumnSpec]) -> dict[str, str]:
    return {name: column.spelling.timezone or "UTC" for name, column in columns.items()}


def _pickings(events: Mapping[str, EventSpec]) -> dict[str, tuple]:
    """What decides a row's events, under the name of each table's column of times."""
    return {
        table.input_name(table.time): (
            table.key,
            table.row_key,
            table.row_time,
            table.delay,
            table.where,
        )
        for table in events.values()
    }


def _id_ranges(name: str, before: FeatureSpec, spec: FeatureSpec) -> dict[str, Any] | None:
    now, ids = id_source(spec)
    if now is None or ids != "tokens" or not before.cardinality:
        return None
    if (was := before.last(now.op)) is None:
        return None
    if (shift := first_id(spec)) != first_id(before):
        raise JobError(
            f"Feature {quoted(name)}: adding or removing pad, here or in a feature that shares "
            "its vocabulary, shifts every id. Keep it as it was, or rename the feature."
        )
    old_end, end = shift + was.fitted["size"], shift + now.fitted["size"]
    return {
        "kept_ids": [0, old_end],
        "new_ids": [old_end, end],
        "old_oov_ids": [old_end, old_end + was.fitted["oov_buckets"]],
        "oov_ids": [end, end + now.fitted["oov_buckets"]],
    }


class _Change(NamedTuple):
    kind: Literal["meaning", "scale", "bounds", "unknown"]
    text: str = ""
    """What follows the feature's name in a warning."""


_NEW_RECIPE = _Change("meaning", "is made in another way now.")
_NEW_IDS = _Change("meaning", "was fitted anew, so its ids may mean something else now.")


class _Comparison:
    """Goes through each feature's ops, which include those of the features that it is made from."""

    def __init__(
        self,
        earlier: EarlierFit,
        features: Mapping[str, FeatureSpec],
        made_by_ops: Collection[str],
        rezoned: set[str],
        repicked: set[str],
        assets: Location,
    ) -> None:
        """The `rezoned` columns have another source.timezone now. See `_pickings` too."""
        self._rezoned = rezoned
        self._repicked = repicked
        self._assets = assets
        self._earlier = earlier
        self._features = features
        self._made_by_ops = made_by_ops
        self._last_ops = {spec.ops[-1].key for spec in features.values() if spec.ops}
        self._id_sources = {op.key for s in features.values() if (op := id_source(s)[0])}
        # An op is written in the shortest feature that has it, where all before it lead to it.
        self._homes: dict[str, str] = {}
        self._upstream: dict[str, set[str]] = {}
        for name in sorted(made_by_ops, key=lambda name: len(features[name].ops)):
            keys = [op.key for op in features[name].ops]
            for position, key in enumerate(keys):
                if self._homes.setdefault(key, name) == name:
                    self._upstream[key] = set(keys[:position])

    def changes(self, name: str) -> list[_Change]:
        before, spec = self._earlier.features[name], self._features[name]
        if name not in self._made_by_ops:
            return self._of_function(name)
        if _recipe(before) != _recipe(spec):
            if id_source(spec)[1] != "tokens":
                return [_NEW_RECIPE]
            text = "makes its tokens in another way now, so a raw value may give another id."
            return [_Change("meaning", text)]
        if self._repicked.intersection(spec.columns):
            return [_Change("meaning", "gets its events by another key, time, delay or where now.")]
        if self._rezoned.intersection(spec.columns) and any(restore(o).zone() for o in spec.ops):
            return [_Change("meaning", "reads its times in another zone now.")]
        pairs = zip(_without_pad(before), _without_pad(spec), strict=True)
        return [change for was, now in pairs if (change := self._of_op(was, now, spec))]

    def _of_function(self, name: str) -> list[_Change]:
        """The manifest has nothing of a function's analyzers but the source of an output's ids."""
        before, spec = self._earlier.features.get(name), self._features[name]
        if before is None or (before.columns, before.shape) != (spec.columns, spec.shape):
            return [_NEW_RECIPE]
        if spec.cardinality is not None:
            return (
                [] if _listed_ids(spec) and _listed_ids(spec) == _listed_ids(before) else [_NEW_IDS]
            )
        if spec.dtype == "int64" and name not in self._earlier.labels:
            return [_NEW_IDS]
        return [_Change("unknown")]

    def _of_op(self, was: FittedOp, now: FittedOp, spec: FeatureSpec) -> _Change | None:
        op = restore(now)
        if not op.is_for_chains and now.options.get("output") in self._features:
            return next(iter(self._of_function(now.options["output"])), None)
        if op.makes_ids == "tokens":
            change = self._of_tokens(was, now, spec)
        elif op.missing_becomes == "fill" or op.refit_keeps_meaning:
            return None  # neither changes what a given value means
        elif op.makes_ids == "buckets":  # the boundaries of each key are in a file
            change = _NEW_IDS if "table" in now.fitted or _values(was) != _values(now) else None
        elif moves := _moves(was, now, (self._earlier.assets, self._assets)):
            text = f"has a refitted {now.op}, {moves}."
            change = _Change("bounds" if isinstance(op, DecodedAsIs) else "scale", text)
            if any(map(self._makes_ids, [now, *self._downstream(now, spec)])):
                change = _NEW_IDS
        else:
            return None
        if change and change.kind == "meaning" and self._is_only_a_key(now, spec):
            return None
        return change

    def _of_tokens(self, was: FittedOp, now: FittedOp, spec: FeatureSpec) -> _Change | None:
        old, new = was.fitted, now.fitted
        is_renamed = self._homes[now.key] not in self._earlier.features
        if is_renamed and not restore(now).shared_fit():
            return _NEW_IDS
        firsts = old.get("first_tokens", [])
        if firsts != new.get("first_tokens", [])[: len(firsts)]:
            return _NEW_IDS
        if old.get("first_id", 0) != new.get("first_id", 0):
            return _NEW_IDS
        if (old["size"], old["oov_buckets"]) == (new["size"], new["oov_buckets"]):
            return None
        # An embedding can be carried over to more ids, and a label has no OOV ids to move.
        after = [restore(op) for op in self._downstream(now, spec)]
        others = [op.name for op in after if not op.pads and op.missing_becomes != "fill"]
        if not others or (not old["oov_buckets"] and id_source(spec)[0] == now):
            return None
        return _Change("meaning", f"has a {now.op} behind {others[-1]}, and its OOV ids moved.")

    def _downstream(self, op: FittedOp, spec: FeatureSpec) -> list[FittedOp]:
        return [other for other in spec.ops if op.key in self._upstream[other.key]]

    def _makes_ids(self, op: FittedOp) -> bool:
        """An expr or a plug-in makes ids only in some features."""
        return restore(op).makes_ids in ("tokens", "buckets") or op.key in self._id_sources

    def _is_only_a_key(self, op: FittedOp, spec: FeatureSpec) -> bool:
        """Whether its ids only pick rows of a table that is fitted on them, as in `count`."""
        after = self._downstream(op, spec)
        if not op.is_aside or (op.key in self._last_ops and any(map(_joins, after))):
            return False  # a join may take them as they are, too

        def lies_on_every_way(table: FittedOp) -> bool:
            before = {table.key, *self._upstream[table.key]}
            return all(o.key in before or table.key in self._upstream[o.key] for o in after)

        tables = (o for o in after if "table" in o.fitted and restore(o).summary() is not None)
        return any(map(lies_on_every_way, tables))


def _joins(saved: FittedOp) -> bool:
    op = restore(saved)
    return op.joins_columns or (op.replaces_values and not saved.fitted)


def _without_pad(spec: FeatureSpec) -> Sequence[FittedOp]:
    """A list's length changes none of its ids."""
    return spec.ops[:-1] if spec.padded and restore(spec.ops[-1]).pads else spec.ops


def _recipe(spec: FeatureSpec) -> object:
    """A vocabulary keeps its ids under any options."""
    ops = _without_pad(spec)
    options: list[object] = []
    for op in ops:
        own = restore(op)
        if spec.padded and (window := own.event_window()):  # its `last` may be the length of `pad`
            options.append(window[0])
        else:
            options.append({} if own.makes_ids == "tokens" else op.options)
    return spec.value_columns, spec.padded, [op.op for op in ops], options


def _values(op: FittedOp) -> dict[str, Any]:
    """Those for all keys together. A file is named after its step, whatever it holds."""
    return {key: value for key, value in op.fitted.items() if key not in _NO_PARAMETERS}


def _listed_ids(spec: FeatureSpec) -> object:
    """What each id of a function's output stands for, if the manifest has it all."""
    fitted = spec.ops[0].fitted if spec.ops else {}
    tokens = fitted.get("first_tokens", [])
    meanings = tokens if len(tokens) == fitted.get("size") else fitted.get("boundaries")
    return meanings and (meanings, spec.cardinality)


def _moves(was: FittedOp, now: FittedOp, assets: tuple[Location, Location]) -> str | None:
    """How far a refitted op's results have moved, if they have. `assets` has those of each."""
    old, new = _values(was), _values(now)
    if old == new and not now.fitted.get("keys"):
        return None
    if pairs := _results_then_and_now(was, now, assets):
        distance = max(abs(after - before) for before, after in pairs)
        shown = " and ".join(f"{before:.3g} is now {after:.3g}" for before, after in pairs)
        where = " for one of its keys" * bool(was.fitted.get("keys"))
        return f"which moved by {distance:.3g}{where}: {shown}" if distance > _ROUNDING else None
    changed = (key for key in new if key in old and old[key] != new[key])
    return ", ".join(f"whose {k} moved from {brief(old[k])} to {brief(new[k])}" for k in changed)


def _results_then_and_now(
    was: FittedOp, now: FittedOp, assets: tuple[Location, Location]
) -> list[tuple[float, float]] | None:
    """For a scale: what a raw value gave and what it gives, at a few places in its range."""
    op = restore(now)
    if now.plugin or isinstance(op, DecodedAsIs):
        return None
    if "points" in now.fitted:  # ranks, of which the manifest has the ends and the middle
        ranks = np.linspace(0, 1, 1001)
        raw = op.invert(ranks, Fitted(was.fitted, assets[0]))
        places = {"min": 0.0, "median": 0.5, "max": 1.0}
        return [
            (float(np.interp(now.fitted[key], raw, ranks)), rank)
            for key, rank in places.items()
            if now.fitted[key] != was.fitted[key]
        ]
    ends, fits = np.array([0.0, 1.0]), [_values(was), _values(now)]
    if op.key_column() and was.fitted.get("keys"):
        keys = read_table(Fitted(was.fitted, assets[0]))[KEY].to_numpy()[:, None]
        fits = [own.fitted | {"row_keys": keys, "keys_have_forms": False} for own in (was, now)]
    try:
        old, new = (op.invert(ends, Fitted(*own)) for own in zip(fits, assets, strict=True))
    except JobError:
        return None
    old, new = old.reshape(-1, 2), new.reshape(-1, 2)
    results = (old - new[:, :1]) / np.where(np.diff(new), np.diff(new), np.inf)
    gave = np.column_stack([np.ones(len(old), bool), old[:, 0] != old[:, 1]])  # a constant, only 0
    key = (abs(results - ends) * gave).max(1).argmax()
    return list(zip(ends[gave[key]].tolist(), results[key, gave[key]].tolist(), strict=True))
