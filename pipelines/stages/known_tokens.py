"""Tokens whose ids are fixed before fitting: by a vocabulary's `file`, or by --extend."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow.compute as pc

from ...columns.arrays import as_text
from ...schemas.errors import JobError, quoted
from ...schemas.job import Job
from ...schemas.manifest import ASSETS, FeatureSpec, FittedOp, Manifest
from ...storage.locate import locate
from ...storage.location import Location
from ...transforms.vocabulary_file import read_tokens, write_tokens
from .merge import vocabulary_steps


def gather_known(
    job: Job, old: tuple[Location, Manifest] | None, folder: Location
) -> dict[str, Location]:
    """Copies them into `folder`, where workers see them. Returns their places by step key."""
    known: dict[str, Location] = {}
    for name, steps in vocabulary_steps(job).items():
        earlier = _earlier_files(name, len(steps), old)
        for step, old_file in zip(steps, earlier, strict=True):
            given = getattr(step.op, "file", None)
            tokens = (
                _read_given(given, name, job)
                if given
                else read_tokens(old_file)
                if old_file
                else None
            )
            if tokens is None:
                continue
            if given and old_file and not tokens[: len(kept := read_tokens(old_file))].equals(kept):
                raise JobError(
                    f"{given}: it doesn't start with the tokens of feature {quoted(name)} in the "
                    "output to extend, so their ids would change. Only add lines at its end."
                )
            known[step.key] = folder / write_tokens(tokens, folder, str(len(known)))
    return known


def _earlier_files(
    name: str, count: int, old: tuple[Location, Manifest] | None
) -> list[Location | None]:
    spec = old[1].features.get(name) if old else None
    ops = [op for op in spec.ops if op.op == "vocabulary"] if spec else []
    files = [old[0] / ASSETS / op.fitted["file"] for op in ops] if old else []
    return [*[None] * count, *files][-count:]


def _read_given(path: str, feature: str, job: Job) -> Any:
    location = locate(job.resolve(path))
    if location.size() is None:
        raise JobError(
            f"{job.places['features']}: feature {quoted(feature)}: there is no vocabulary file "
            f"{quoted(path)}. Give its path from the job file."
        )
    tokens = read_tokens(location)
    counts = pc.value_counts(tokens)
    if len(counts) < len(tokens):
        twice = counts.field(0).filter(pc.greater(counts.field(1), 1))[0].as_py()
        raise JobError(
            f"{location}: the token {quoted(as_text(twice))} is there twice. Remove one."
        )
    return tokens


def moved_ids(
    old: Manifest, features: Mapping[str, FeatureSpec]
) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """For the manifest, each extended feature's half-open ranges of ids; and warnings."""
    moves, warnings = {}, []
    for name, spec in features.items():
        before = old.features.get(name)
        if before is None or spec.cardinality is None:
            continue
        was, now = before.last("vocabulary"), spec.last("vocabulary")
        if (
            was is None
            or now is None
            or spec.ops.index(now)
            < max(
                (i for i, op in enumerate(spec.ops) if op.op in ("hash", "cross", "bucketize")),
                default=0,
            )
        ):
            if [op.fitted for op in before.ops] != [op.fitted for op in spec.ops] or not spec.ops:
                warnings.append(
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
            warnings.append(
                f"Feature {quoted(name)} makes its tokens in another way now. They keep their "
                "ids, but a raw value may give another token."
            )
        shift, old_size, size = int(spec.padded), was.fitted["size"], now.fitted["size"]
        moves[name] = {
            "kept_ids": [0, shift + old_size],
            "new_ids": [shift + old_size, shift + size],
            "old_oov_ids": [shift + old_size, shift + old_size + was.fitted["oov_buckets"]],
            "oov_ids": [shift + size, shift + size + now.fitted["oov_buckets"]],
        }
    return moves, warnings


def _token_recipe(spec: FeatureSpec, vocabulary: FittedOp) -> object:
    """What turns a raw value into a token. A fill that is fitted anew changes no given value."""
    ops = spec.ops[: spec.ops.index(vocabulary)]
    return spec.columns, [(op.op, op.options, op.op != "impute" and op.fitted) for op in ops]
