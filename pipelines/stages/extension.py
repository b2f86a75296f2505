"""What is settled before fitting, by an op's own file or by --extend; and which ids then moved."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...schemas.errors import JobError, quoted
from ...schemas.graph import Step, walk
from ...schemas.job import Job
from ...schemas.manifest import ASSETS, FeatureSpec, FittedOp
from ...storage.locate import locate
from ...storage.location import Location
from ...storage.outputs import read_manifest
from ...transforms.fitted import Fitted
from ...transforms.ops.registry import id_source, restore
from .save_graph import Graph
from .stage import Artifact, Chain, Stage, pickled


@dataclass(frozen=True)
class EarlierFit:
    """The output to extend."""

    features: dict[str, FeatureSpec]
    assets: Location

    @classmethod
    def read(cls, folder: Location) -> EarlierFit:
        manifest = read_manifest(folder)
        if manifest.applied:
            raise JobError(
                f"{folder}: `apply` wrote it, so it may lack the label's vocabulary. "
                "Extend the output that was applied."
            )
        return cls(manifest.features, folder / manifest.root / ASSETS)

    def fits_of(self, feature: str, steps: list[Step]) -> dict[str, Fitted]:
        """By step key. The uses of each op are paired off from the last."""
        unpaired = list(self.features[feature].ops) if feature in self.features else []
        fits = {}
        for step in reversed(steps):
            if same := [op for op in unpaired if step.op and op.op == step.op.name]:
                unpaired.remove(same[-1])
                fits[step.key] = Fitted(same[-1].fitted, self.assets)
        return fits


def with_known_values(
    job: Job, earlier: EarlierFit | None, chain: Chain
) -> tuple[dict[str, Step], dict[str, Artifact[Any]]]:
    """The features, and each step's known values by its key.

    Steps that are written alike get other keys if they start from other values.
    """
    features, artifacts = {}, {}
    for name, last in job.features.items():
        steps = walk([last])
        fits, rebuilt = earlier.fits_of(name, steps) if earlier else {}, {s.key: s for s in steps}
        for step in steps:
            if step.op is None:
                continue
            known = _known_values(step.op.known_values, fits.get(step.key), name, job)
            inputs = [rebuilt[given.key] for given in step.inputs]
            salt = "" if known is None else hashlib.sha256(pickled(known)).hexdigest()
            rebuilt[step.key] = new = Step.of_op(step.op, inputs, step.type, salt)
            if salt and new.key not in artifacts:
                artifacts[new.key] = chain.given(new.key, known)
        features[name] = rebuilt[last.key]
    return features, artifacts


def _known_values(ask: Callable[..., Any], earlier: Fitted | None, name: str, job: Job) -> Any:
    try:
        return ask(earlier, lambda path: locate(job.resolve(path)))
    except JobError as error:
        raise JobError(f"{job.places['features']}: feature {quoted(name)}: {error}") from None


@dataclass
class MovedIds:
    ranges: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For the manifest, each extended feature's half-open ranges of ids."""
    warnings: list[str] = field(default_factory=list)


@dataclass
class CompareIds(Stage[MovedIds]):
    graph: Artifact[Graph]
    earlier: Artifact[EarlierFit]

    def make(self, scratch: str) -> MovedIds:
        return _moved_ids(self.earlier.load().features, self.graph.load().features)


def _moved_ids(earlier: Mapping[str, FeatureSpec], features: Mapping[str, FeatureSpec]) -> MovedIds:
    moved = MovedIds()
    for name, spec in features.items():
        before = earlier.get(name)
        if before is None or spec.cardinality is None:
            continue
        now, ids = id_source(spec)
        was = before.last(now.op) if now and ids == "tokens" else None
        if was is None or now is None:
            if [op.fitted for op in before.ops] != [op.fitted for op in spec.ops] or not spec.ops:
                moved.warnings.append(
                    f"Feature {quoted(name)} was fitted anew, so its ids may mean something else "
                    "now."
                )
            continue
        if spec.padded != before.padded:
            raise JobError(
                f"Feature {quoted(name)}: adding or removing pad shifts every id. "
                "Keep it as it was, or rename the feature."
            )
        if _token_recipe(before, was) != _token_recipe(spec, now):
            moved.warnings.append(
                f"Feature {quoted(name)} makes its tokens in another way now. They keep their "
                "ids, but a raw value may give another token."
            )
        shift, old_size, size = int(spec.padded), was.fitted["size"], now.fitted["size"]
        moved.ranges[name] = {
            "kept_ids": [0, shift + old_size],
            "new_ids": [shift + old_size, shift + size],
            "old_oov_ids": [shift + old_size, shift + old_size + was.fitted["oov_buckets"]],
            "oov_ids": [shift + size, shift + size + now.fitted["oov_buckets"]],
        }
    return moved


def _token_recipe(spec: FeatureSpec, vocabulary: FittedOp) -> object:
    """What turns a raw value into a token. A fill that is fitted anew changes no given value."""
    return spec.columns, [
        (op.op, op.options, restore(op).missing_becomes != "fill" and _without_names(op))
        for op in spec.ops[: spec.ops.index(vocabulary)]
    ]


def _without_names(op: FittedOp) -> dict[str, Any]:
    """A vocabulary's file is named after its step, whose key changes with its known values."""
    return {key: value for key, value in op.fitted.items() if key != "file"}
