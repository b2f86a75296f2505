"""For --extend: what an earlier output fitted, and which of its ids a new fit has moved."""

import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from ..schemas.errors import JobError, argument, quoted
from ..schemas.graph import Fitting, Step
from ..schemas.manifest import ASSETS, FeatureSpec, FittedOp
from ..storage.location import Location
from ..storage.outputs import OutputFiles
from .fitted import Fitted
from .ops.registry import first_id, id_source, restore


@dataclass(frozen=True)
class EarlierFit:
    """The output to extend."""

    features: dict[str, FeatureSpec]
    assets: Location
    fits: dict[str, tuple[str, ...]]
    """Its own fit_id and those that it built on, as in `Manifest.earlier_fits`."""

    @classmethod
    def of(cls, files: OutputFiles) -> Self:
        manifest = files.manifest
        if manifest.applied:
            raise JobError(
                f"{files.folder}: `apply` wrote it, so it may lack the label's vocabulary. "
                "Extend the output that was applied."
            )
        fits = manifest.earlier_fits | {manifest.fit_id: ()}
        return cls(manifest.features, files.root / ASSETS, fits)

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
    earlier: EarlierFit, features: Mapping[str, FeatureSpec], made_by_ops: Collection[str]
) -> MovedIds:
    """The features that are not `made_by_ops` come from the preprocessing_fn."""
    moved = MovedIds()
    not_kept = [
        name
        for name, spec in features.items()
        if name not in earlier.features
        or not _keeps_ids(name, earlier.features[name], spec, name in made_by_ops, moved)
    ]
    for fit_id, before in earlier.fits.items():
        moved.earlier_fits[fit_id] = tuple(sorted({*before, *not_kept}))
    return moved


def _keeps_ids(
    name: str, before: FeatureSpec, spec: FeatureSpec, is_from_ops: bool, moved: MovedIds
) -> bool:
    """Enters its ranges of ids, and any warning, in `moved`."""
    is_same_chain = _chain(before) == _chain(spec)
    if spec.cardinality is None:
        return is_same_chain and (is_from_ops or spec.dtype != "int64")
    now, ids = id_source(spec)
    was = before.last(now.op) if now and ids == "tokens" and is_from_ops else None
    if was is None or now is None:
        is_same_fit = _id_recipe(before, before.ops) == _id_recipe(spec, spec.ops)
        if is_same_fit and is_from_ops:
            return True
        moved.warnings.append(
            f"Feature {quoted(name)} was fitted anew, so its ids may mean something else now."
        )
        return False
    if first_id(spec) != first_id(before):
        raise JobError(
            f"Feature {quoted(name)}: adding or removing pad, here or in a feature that shares "
            "its vocabulary, shifts every id. Keep it as it was, or rename the feature."
        )
    recipes = (
        _id_recipe(feature, feature.ops[: feature.ops.index(vocabulary)])
        for feature, vocabulary in ((before, was), (spec, now))
    )
    if not (has_same_tokens := operator.eq(*recipes)):
        moved.warnings.append(
            f"Feature {quoted(name)} makes its tokens in another way now. They keep their "
            "ids, but a raw value may give another token."
        )
    shift = first_id(spec)
    old_size = was.fitted["size"]
    size = now.fitted["size"]
    moved.ranges[name] = {
        "kept_ids": [0, shift + old_size],
        "new_ids": [shift + old_size, shift + size],
        "old_oov_ids": [shift + old_size, shift + old_size + was.fitted["oov_buckets"]],
        "oov_ids": [shift + size, shift + size + now.fitted["oov_buckets"]],
    }
    return has_same_tokens


def _chain(spec: FeatureSpec) -> object:
    return spec.columns, [(op.op, op.options) for op in spec.ops]


def _id_recipe(spec: FeatureSpec, ops: Sequence[FittedOp]) -> object:
    """What these ops do to a raw value."""
    return spec.columns, [(op.op, op.options, _meaning(op)) for op in ops]


def _meaning(op: FittedOp) -> dict[str, Any]:
    """A fill that is fitted anew changes no given value. A file of tokens has its step's name."""
    if restore(op).missing_becomes == "fill" or restore(op).refit_keeps_meaning:
        return {}
    return {key: value for key, value in op.fitted.items() if key != "file"}
