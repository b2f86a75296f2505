"""Tells from a model's splits that it was trained on other values than this output's features.

A feature often has the name of its raw column, so a model of the raw table fits it by name.
"""

from collections import defaultdict
from typing import Any

from ....reports.statistics import Statistics
from ....schemas.errors import JobError, argument, quoted
from ....storage.outputs import OutputFiles
from ...models.converted import ConvertedModel
from .model_inputs import splits_of

_MARGIN = 0.25
"""As a share of a feature's range."""
_FOR_MISSING = 1e30
"""A split beyond this only sets missing values apart."""
_OF_TREES = (
    "lightgbm",
    "xgboost",
    "sklearn.tree",
    "sklearn.ensemble._forest",
    "sklearn.ensemble._hist",
)


def check_trained_on_features(model: Any, converted: ConvertedModel, files: OutputFiles) -> None:
    """In a Pipeline, trees split other values. After --extend or `apply`, other rows may have."""
    manifest, columns = files.manifest, converted.columns or ()
    library = getattr(model, "kind", type(model).__module__)
    if not (columns and library.startswith(_OF_TREES)) or manifest.earlier_fits or manifest.applied:
        return
    thresholds = defaultdict(list)
    for split in splits_of(converted.graph, len(columns)):
        if not isinstance(split.test, list) and abs(split.test) < _FOR_MISSING:
            thresholds[columns[split.column].feature].append(split.test)
    splits = Statistics.read(files.root).distributions.values()
    for name, own in thresholds.items():
        profiles = [split[name] for split in splits if split.get(name, {}).get("count")]
        if not (manifest.features[name].ops and profiles and all("min" in p for p in profiles)):
            continue
        low, high = min(p["min"] for p in profiles), max(p["max"] for p in profiles)
        margin = _MARGIN * (high - low) or 1
        if 2 * len(far := [x for x in own if not low - margin <= x <= high + margin]) > len(own):
            raise JobError(
                f"The model splits feature {quoted(name)} at {far[0]:g}, but that runs from "
                f"{low:g} to {high:g}, so the model was trained on other values, such as the raw "
                "column. Train it on output.to_matrix(). To export it anyway, pass "
                f"{argument('--allow-other-fit', 'allow_other_fit=True')}."
            )
