"""Proves that an output is whole, and that its graph and an export reproduce its records."""

import functools
import json

import tensorflow as tf

from ...runtime.description import CHECKSUM, DESCRIPTION, ONNX_DESCRIPTION, Description, checksum_of
from ...runtime.featurizer import Featurizer
from ...schemas.errors import VerificationError, counted, listed, quoted, warn
from ...schemas.manifest import SAMPLE, SAMPLE_EVENTS, Manifest
from ...storage.disk import LocalPath, Scratch
from ...storage.location import Location
from ...storage.outputs import OutputFiles
from ...transforms.fitted_graph import SavedGraph
from ...transforms.saved import cause_of
from ..log_reader import log_files
from .export_check import check_saved_model
from .findings import PREDICTION_TOLERANCE, Findings, by_row, difference_in_row
from .integrity import check_files, check_shards
from .sample import Sample, places_in, read_sample
from .traffic import check_log, require_keys

_ALONE_PER_BATCH = 8
"""Enough for built-in ops, which never look at another row. Users' code gets every row alone."""
_FEW_ROWS = 50
_FEWER_EVENTS = (
    f"A sample keeps a row with up to {SAMPLE_EVENTS:,} events of a table. Shorten the longest "
    "window, or use a key that fewer events share."
)


def verify(files: OutputFiles, export: Location | None, log: Location | None) -> Findings:
    """Returns what was checked. Raises VerificationError if any of it failed."""
    findings, about = Findings(), export and Description.read(export)
    if log:
        require_keys(files.manifest)
    logged = log_files(log.path) if log else None
    featurizer = functools.cache(lambda: Featurizer(SavedGraph.of(files, {})))
    with files.unchanged(), Scratch() as scratch:
        sample = _check_files(files, findings)
        is_whole = not findings.problems
        try:
            recorded = None if sample is None else (sample, featurizer())
            if recorded:
                _check_graph(*recorded, findings)
            else:
                findings.passed.append("no rows replayed: the output keeps no sample")
            _note_unsampled(files.manifest, len(sample or ()), findings)
            if export and about and (recorded or not findings.problems):
                _check_export(LocalPath(export.on_disk(scratch)), about, files, recorded, findings)
        except (tf.errors.OpError, OSError, ValueError, LookupError, RuntimeError) as error:
            findings.fail("replay", f"The replay failed: {cause_of(error)}.")
        if logged and is_whole and "replay" not in findings.problems:
            check_log(logged, files, featurizer(), findings)
    for text in findings.warnings.values():
        warn(text)
    if findings.problems:
        fix = "Run the job, or the export, again."
        message = findings.message(f"{files.root}: verification failed", fix)
        raise VerificationError(message, **findings.details)
    return findings


def _check_files(files: OutputFiles, findings: Findings) -> Sample | None:
    root, manifest = files.root, files.manifest
    changed = check_files(root, manifest)
    table = None if SAMPLE in changed else read_sample(files)
    damaged, records = check_shards(root, manifest, [] if table is None else places_in(table))
    for subject, message in (changed | damaged).items():
        findings.fail(subject, message)
    shards = counted(len(manifest.shard_paths), "shard")
    findings.passed += [
        f"{shards}, {counted(manifest.rows.written, 'row')}: checksums and row counts match",
        f"{counted(len(manifest.files), 'other file')}: checksums match",
    ]
    return None if table is None else Sample.of(table, records, manifest)


def _note_unsampled(manifest: Manifest, kept: int, findings: Findings) -> None:
    if not manifest.unsampled:
        return
    left_out = f"{counted(manifest.unsampled, 'row')} whose windows hold too many events"
    findings.passed.append(f"the sample leaves out {left_out}")
    if kept < min(manifest.unsampled, _FEW_ROWS):
        findings.warnings["unsampled"] = (
            f"verify replayed {f'only {kept}' if kept else 'none'} of the sampled rows, as the "
            f"sample leaves out {left_out}. {_FEWER_EVENTS}"
        )


def _check_export(
    folder: LocalPath,
    about: Description,
    files: OutputFiles,
    recorded: tuple[Sample, Featurizer] | None,
    findings: Findings,
) -> None:
    manifest = files.manifest
    foreign = [name for name in about.features if name not in manifest.features]
    foreign += [n for n, kind in about.types.items() if str(manifest.schema.get(n)) != kind]
    if foreign or about.fit_id not in (None, manifest.fit_id):
        cause = (
            f"this one has no {quoted(foreign[0])} of the same type"
            if foreign
            else f"its fit is {about.fit_id}, and this one's is {manifest.fit_id}"
        )
        findings.fail(
            "export",
            f"The export was made from another output: {cause}.",
            "Verify it with its own output, or train on this one and export again.",
        )
    if _is_edited(folder, about, manifest):
        text = f"The export's {ONNX_DESCRIPTION} is not the file that `export` wrote."
        findings.fail("description", text)
    elif about.format == "onnx" and "export" not in findings.problems:
        from .onnx.proof import check_onnx

        check_onnx(folder, about, files, recorded, findings)
    elif not recorded:
        fix = (
            _FEWER_EVENTS if manifest.unsampled else "Run the job with output.sample_rows above 0."
        )
        findings.fail("export", "There is no sample to replay through the export.", fix)
    elif about.format == "savedmodel" and not foreign:
        check_saved_model(folder.path, about, *recorded, findings)


def _is_edited(folder: LocalPath, about: Description, manifest: Manifest) -> bool:
    """Before format 3 there was no checksum, so only the output's own columns can tell."""
    if CHECKSUM in about.proof or about.format_version >= 3:
        file = folder / (ONNX_DESCRIPTION if about.format == "onnx" else DESCRIPTION)
        return about.proof.get(CHECKSUM) != checksum_of(json.loads(file.read()))
    is_own = about.fit_id and about.fit_id == manifest.fit_id and not manifest.applied
    columns = about.input_columns.items() if is_own else ()
    return any(column.spelling != manifest.columns[name].spelling for name, column in columns)


def _check_graph(sample: Sample, featurizer: Featurizer, findings: Findings) -> None:
    """Replays the sample in batches, and each row alone."""
    manifest = sample.manifest
    features, model_inputs = manifest.features, featurizer.graph.model_inputs
    has_code = manifest.has_function or any(s.has_plugin for s in features.values())
    for batch in sample.batches():
        outputs = featurizer.computed(batch.values, features).outputs
        together = {name: by_row(outputs[name]) for name in features}
        for row in range(len(batch)) if has_code else batch.spread(_ALONE_PER_BATCH):
            values = {name: array[row : row + 1] for name, array in batch.values.items()}
            alone = featurizer.computed(values, features).outputs
            for name in together.keys() - findings.unsteady:
                pair = by_row(alone[name])[0], together[name][row]
                # Kernels round a single row in another way than a batch.
                if found := difference_in_row(row, *pair, PREDICTION_TOLERANCE):
                    text = found.described(batch, "a row alone gives", "in a batch it gives")
                    findings.unsteady.add(name)
                    findings.fail(
                        name,
                        f"Feature {quoted(name)} depends on its batch, or on chance: {text}",
                        "Make the function or the plug-in compute each row by itself. For a "
                        "statistic over the rows, use an analyzer such as tft.mean, or a Summary.",
                    )
        computed, wanted = (model_inputs(x, features) for x in (outputs, batch.served(featurizer)))
        findings.compare_features("the saved graph", computed, wanted, batch)
        for how, other in batch.variants(manifest.events):
            computed = model_inputs(featurizer.computed(other.values, features).outputs, features)
            findings.compare_features("the saved graph", computed, wanted, batch, how)
        if batch.fold_hashes is not None:
            folded = featurizer.computed(batch.values, features, batch.fold_hashes)
            computed = model_inputs(folded.outputs, folded.in_folds)
            stored = model_inputs(batch.stored, folded.in_folds)
            findings.compare_features("the saved graph, out of fold,", computed, stored, batch)
    findings.passed.append(
        f"{counted(len(sample), 'raw row')} through the saved graph: "
        f"{counted(len(features), 'feature')} match the records, in batches and alone"
        f"{sample.events_note(manifest.events)}"
    )
    if sample.made_up is not None:
        findings.passed[-1] += f" (with made-up values in the hashed {listed(manifest.hashed)})"
    if sample.fold_hashes is not None and any(s.last("target_encode") for s in features.values()):
        findings.passed.append(
            f"{counted(int((sample.fold_hashes >= 0).sum()), 'row')} of train: the records have "
            "the values from the other folds, and serving gives those from all folds"
        )
