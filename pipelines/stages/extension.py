"""What is settled before fitting, by an op's own file or by --extend; and which ids then moved."""

from __future__ import annotations

import hashlib
import pickle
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
    job: Job, earlier: EarlierFit | None, folder: Location
) -> tuple[dict[str, Step], dict[str, Location]]:
    """The features, and by step key a file in `folder` with each step's known values.

    Steps that are written alike get other keys if they start from other values.
    """
    features, files = {}, {}
    for name, last in job.features.items():
        steps = walk([last])
        fits, rebuilt = earlier.fits_of(name, steps) if earlier else {}, {s.key: s for s in steps}
        for step in steps:
            if step.op is None:
                continue
            known = _known_values(step.op.known_values, fits.get(step.key), name, job)
            inputs = [rebuilt[given.key] for given in step.inputs]
            salt = hashlib.sha256(known).hexdigest() if known else ""
            rebuilt[step.key] = new = Step.of_op(step.op, inputs, step.type, salt)
            if known and new.key not in files:
                files[new.key] = folder / new.key
                files[new.key].write(known)
        features[name] = rebuilt[last.key]
    return features, files


def _known_values(ask: Callable[..., Any], earlier: Fitted | None, name: str, job: Job) -> bytes:
    try:
        known = ask(earlier, lambda path: locate(job.resolve(path)))
    except JobError as error:
        raise JobError(f"{job.places['features']}: feature {quoted(name)}: {error}") from None
    return b"" if known is None else pickle.dumps(known, pickle.HIGHEST_PROTOCOL)


@dataclass
class MovedIds:
    ranges: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For the manifest, each extended feature's half-open ranges of ids."""
    warnings: list[str] = field(default_factory=list)


def moved_ids(earlier: Mapping[str, FeatureSpec], features: Mapping[str, FeatureSpec]) -> MovedIds:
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
