"""Replays the sample through an output's graph: in batches, and each row alone."""

import numpy as np

from ...runtime.featurizer import Featurizer
from ...schemas.errors import counted, quoted
from .differences import by_row, difference_in_row
from .findings import PREDICTION_TOLERANCE, Findings
from .sample import Sample

_ALONE_PER_BATCH = 8
"""Enough for built-in ops, which never look at another row. Users' code gets every row alone."""


def check_graph(sample: Sample, featurizer: Featurizer, findings: Findings) -> None:
    manifest = sample.manifest
    features, model_inputs = manifest.features, featurizer.graph.model_inputs
    has_code = manifest.job.get("preprocessing_fn") or any(s.has_plugin for s in features.values())
    for batch in sample.batches():
        outputs = featurizer.computed(batch.values, features).outputs
        together = {name: by_row(outputs[name]) for name in features}
        for row in range(len(batch)) if has_code else spread(len(batch), _ALONE_PER_BATCH):
            values = {name: array[row : row + 1] for name, array in batch.values.items()}
            alone = featurizer.computed(values, features).outputs
            for name in together.keys() - findings.unsteady:
                pair = by_row(alone[name])[0], together[name][row]
                # Kernels round a single row in another way than a batch.
                if found := difference_in_row(row, *pair, PREDICTION_TOLERANCE):
                    text = batch.describe(found, "a row alone gives", "in a batch it gives")
                    findings.unsteady.add(name)
                    findings.fail(
                        name,
                        f"Feature {quoted(name)} depends on its batch, or on chance: {text}",
                        "Make the function or the plug-in compute each row by itself. For a "
                        "statistic over the rows, use an analyzer such as tft.mean, or a Summary.",
                    )
        computed, wanted = (model_inputs(x, features) for x in (outputs, batch.served(featurizer)))
        findings.compare_features("the saved graph", computed, wanted, batch)
        if batch.fold_hashes is not None:
            folded = featurizer.computed(batch.values, features, batch.fold_hashes)
            computed = model_inputs(folded.outputs, folded.in_folds)
            stored = model_inputs(batch.stored, folded.in_folds)
            findings.compare_features("the saved graph, out of fold,", computed, stored, batch)
    findings.passed.append(
        f"{counted(len(sample), 'raw row')} through the saved graph: "
        f"{counted(len(features), 'feature')} match the records, in batches and alone"
    )
    if sample.fold_hashes is not None:
        findings.passed.append(
            f"{counted(int((sample.fold_hashes >= 0).sum()), 'row')} of train: the records have "
            "the values from the other folds, and serving gives those from all folds"
        )


def spread(rows: int, count: int) -> list[int]:
    return np.unique(np.linspace(0, rows - 1, count).astype(int)).tolist()
