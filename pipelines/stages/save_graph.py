"""Saves the graph: directly if the scans fitted everything, or else through tf.Transform."""

from __future__ import annotations

import os
from typing import Any

from ...schemas.job import Job
from ...schemas.manifest import ASSETS, GRAPH, PIXELS_GRAPH, FeatureSpec
from ...storage.disk import LocalPath
from ...storage.location import Location
from ...storage.workspace import Workspace
from ...transforms.evaluation import Features
from ...transforms.fitted import FittedSteps
from ...transforms.images import save_pixels_graph
from ...transforms.lazy import tf
from ...transforms.metadata import add_vocabulary_names, raw_specs, write_schema
from ...transforms.user_code.function import UserFunction
from ..runners.runner import Runner

TRANSFORMED_METADATA, RAW_METADATA = "transformed_metadata", "metadata"


def save_graph(
    job: Job,
    fitted: dict[str, dict[str, Any]],
    function: UserFunction | None,
    work: Workspace,
    runner: Runner,
    scratch: str,
) -> dict[str, FeatureSpec]:
    """Writes the graphs and their metadata into the output, and describes each feature."""
    built = LocalPath(scratch) / "graph"
    (built / GRAPH).make_parents()
    features = Features(
        job.features, FittedSteps(fitted, LocalPath((work.output / ASSETS).on_disk(scratch)))
    )
    if function is None:
        module = tf.Module()
        module.transform_fn = features.trace(job.schema)
        module.tables = features.fitted.tables()
        tf.saved_model.save(module, (built / GRAPH).path)
        specs = features.specs
        write_schema(specs, built / TRANSFORMED_METADATA)
    else:
        from ..runners.analyze import analyze

        if job.features:
            features.trace(job.schema)
        specs = analyze(job, fitted, features.specs, function, work, runner, built)
    write_schema(raw_specs(job.schema), built / RAW_METADATA)
    add_vocabulary_names(specs, built / TRANSFORMED_METADATA)
    save_pixels_graph(features.images, (built / PIXELS_GRAPH).path)
    _hand_over(built, work.output)
    return specs


def _hand_over(built: LocalPath, output: Location) -> None:
    for name in built.files():
        if os.path.dirname(name) != ASSETS or (output / name).size() is None:
            (built / name).copy_to(output / name)
