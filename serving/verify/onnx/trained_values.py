"""Tells from a model's splits that it was trained on other values than this output's features.

A feature often has the name of its raw column, so a model of the raw table fits it by name.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ....reports.statistics import Statistics
from ....schemas.errors import JobError, quoted
from ....storage.outputs import OutputFiles
from ...models.converted import ConvertedModel
from ...models.provenance import export_anyway
from .model_inputs import Split, splits_of

_MARGIN = 0.25
"""As a share of a feature's range."""
_FOR_MISSING = 1e30
"""A split beyond this only sets missing values apart."""
_WITH_MISSING = (
    "XGBoost doesn't record a sparse matrix or a DMatrix's `missing`, nor save its own `missing`. "
    "Train an XGBClassifier or XGBRegressor with `missing`, which is 0 for a sparse matrix, and "
    "export that, or its file from output.save_model."
)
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
    by_feature: dict[str, list[Any]] = defaultdict(list)
    for split in splits_of(converted.graph, len(columns)):
        if not isinstance(split.test, list):
            by_feature[columns[split.column].feature].append(split)
    splits = Statistics.read(files.root).distributions.values()
    for name, own in by_feature.items():
        if library.startswith("xgboost") and not converted.marks_missing and _met_gaps(own):
            raise JobError(
                f"The model has learned where missing values of feature {quoted(name)} go, but "
                f"that has none. {_WITH_MISSING} {export_anyway()}"
            )
        profiles = [split[name] for split in splits if split.get(name, {}).get("count")]
        if not (manifest.features[name].ops and profiles and all("min" in p for p in profiles)):
            continue
        low, high = min(p["min"] for p in profiles), max(p["max"] for p in profiles)
        margin = _MARGIN * (high - low) or 1
        thresholds = [x.test for x in own if abs(x.test) < _FOR_MISSING]
        far = [x for x in thresholds if not low - margin <= x <= high + margin]
        # XGBoost sets missing values apart by a threshold beyond either end.
        if 2 * len(far) > len(thresholds) and len(set(far)) > 2 * converted.marks_missing:
            raise JobError(
                f"The model splits feature {quoted(name)} at {far[0]:g}, but that runs from "
                f"{low:g} to {high:g}, so the model was trained on other values, such as the raw "
                "column. Train it on output.to_matrix(). "
                + f"{_WITH_MISSING} " * library.startswith("xgboost")
                + export_anyway()
            )


def _met_gaps(splits: Sequence[Split]) -> bool:
    """Without any, XGBoost sends them all one way, but for a rare split that rounding turns."""
    passing = sum(split.missing_passes for split in splits)
    return min(passing, len(splits) - passing) >= max(3, len(splits) / 30)
