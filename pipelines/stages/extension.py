"""What is settled before fitting, by an op's own file or by --extend; and which ids then moved."""

from __future__ import annotations

import functools
import hashlib
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...schemas.errors import JobError, argument, quoted
from ...schemas.graph import Fitting, Step, fittings, salted, walk
from ...schemas.job import Job
from ...schemas.manifest import ASSETS, FeatureSpec, FittedOp
from ...storage.locate import locate
from ...storage.location import Location
from ...storage.outputs import OutputFiles
from ...transforms.fitted import Fitted
from ...transforms.ops.registry import first_id, id_source, restore
from .graphs import Graph
from .stage import Artifact, Chain, Stage, pickled


@dataclass(frozen=True)
class EarlierFit:
    """The output to extend."""

    features: dict[str, FeatureSpec]
    assets: Location
    fits: dict[str, tuple[str, ...]]
    """Its own fit_id and those that it built on, as in `Manifest.earlier_fits`."""

    @classmethod
    def of(cls, files: OutputFiles) -> EarlierFit:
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


def with_known_values(
    job: Job, earlier: EarlierFit | None, chain: Chain
) -> tuple[Job, dict[str, Artifact[Any]]]:
    """The job with new steps, and their known values by fit_key.

    Steps that are written alike get other keys if they start from other values.
    """
    plan, known = fittings(job.features.values()), dict[Step, Any]()

    @functools.cache
    def fits_of(feature: str) -> dict[str, Fitted]:
        return (
            earlier.fits_of(feature, walk([job.features[feature]])) if earlier and feature else {}
        )

    def salt_of(step: Step) -> str:
        fitting, fitted = plan[step.fit_key], fits_of(step.feature).get(step.key)
        try:
            if earlier and fitting.op.shared_fit() is not None and step.is_fitted:
                own = [fits_of(sharer.feature).get(sharer.key) for sharer in fitting.steps]
                fitted = earlier.shared_fit_of(fitting, own)
            known[step] = fitting.op.known_values(fitted, lambda path: locate(job.resolve(path)))
        except JobError as error:
            place = f"{job.places['features']}: feature {quoted(step.feature)}"
            raise JobError(f"{place}: {error}") from None
        return "" if known[step] is None else hashlib.sha256(pickled(known[step])).hexdigest()

    features, new = salted(job.features, salt_of)
    by_key = {new[step].fit_key: values for step, values in known.items() if values is not None}
    lookups = {name: replace(table, step=new[table.step]) for name, table in job.lookups.items()}
    artifacts = {key: chain.given(key, values) for key, values in by_key.items()}
    return replace(job, features=features, lookups=lookups), artifacts


@dataclass
class MovedIds:
    ranges: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For the manifest, each extended feature's half-open ranges of ids."""
    warnings: list[str] = field(default_factory=list)
    earlier_fits: dict[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass
class CompareIds(Stage[MovedIds]):
    graph: Artifact[Graph]
    earlier: Artifact[EarlierFit]
    made_by_ops: list[str]
    """The other features come from the preprocessing_fn."""

    def make(self, scratch: str) -> MovedIds:
        earlier, features = self.earlier.load(), self.graph.load().features
        moved = MovedIds()
        not_kept = [
            name
            for name, spec in features.items()
            if name not in earlier.features
            or not self._keeps_ids(name, earlier.features[name], spec, moved)
        ]
        for fit_id, before in earlier.fits.items():
            moved.earlier_fits[fit_id] = tuple(sorted({*before, *not_kept}))
        return moved

    def _keeps_ids(
        self, name: str, before: FeatureSpec, spec: FeatureSpec, moved: MovedIds
    ) -> bool:
        """Enters its ranges of ids, and any warning, in `moved`."""
        is_same_chain = _chain(before) == _chain(spec)
        if spec.cardinality is None:
            return is_same_chain and (name in self.made_by_ops or spec.dtype != "int64")
        now, ids = id_source(spec)
        was = before.last(now.op) if now and ids == "tokens" and name in self.made_by_ops else None
        if was is None or now is None:
            is_same_fit = _id_recipe(before, before.ops) == _id_recipe(spec, spec.ops)
            if is_same_fit and name in self.made_by_ops:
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
        shift, old_size, size = first_id(spec), was.fitted["size"], now.fitted["size"]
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
