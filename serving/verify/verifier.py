"""Proves that an output is whole, and that its graph and an export reproduce its records."""

from __future__ import annotations

import io

import pyarrow.parquet as pq
import tensorflow as tf

from ...runtime.description import Description
from ...runtime.featurizer import Featurizer
from ...schemas.errors import VerificationError, counted, warn
from ...schemas.manifest import SAMPLE
from ...storage.disk import Scratch
from ...storage.location import Location
from ...storage.outputs import OutputFiles
from ...transforms.fitted_graph import SavedGraph
from ...transforms.saved import cause_of
from .export_check import check_export
from .findings import Findings
from .graph_check import check_graph
from .integrity import check_files, check_shards
from .sample import Sample, places_in


def verify(files: OutputFiles, export: Location | None) -> list[str]:
    """Returns what was checked. Raises VerificationError if any of it failed."""
    findings, about = Findings(), export and Description.read(export)
    with files.unchanged(), Scratch() as scratch:
        sample = _check_files(files, findings)
        if sample is not None:
            try:
                featurizer = Featurizer(SavedGraph.of(files, {}))
                check_graph(sample, featurizer, findings)
                if export and about:
                    check_export(export.on_disk(scratch), about, sample, featurizer, findings)
            except (tf.errors.OpError, OSError, ValueError, LookupError, RuntimeError) as error:
                findings.fail("replay", f"The replay failed: {cause_of(error)}.")
        elif export and not findings.problems:
            fix = "Run the job with output.sample_rows above 0."
            findings.fail("export", "There is no sample to replay through the export.", fix)
        else:
            findings.passed.append("no rows replayed: the output keeps no sample")
    for text in findings.warnings.values():
        warn(text)
    if findings.problems:
        lines = "".join(f"\n  {problem}" for problem in findings.problems.values())
        raise VerificationError(f"{files.root}: verification failed:{lines}\n{findings.advice}")
    return findings.passed


def _check_files(files: OutputFiles, findings: Findings) -> Sample | None:
    root, manifest = files.root, files.manifest
    changed, table = check_files(root, manifest), None
    if SAMPLE in manifest.files and SAMPLE not in changed:
        table = pq.read_table(io.BytesIO((root / SAMPLE).read()))
    damaged, records = check_shards(root, manifest, [] if table is None else places_in(table))
    for subject, message in (changed | damaged).items():
        findings.fail(subject, message)
    shards = counted(len(manifest.shard_paths), "shard")
    findings.passed += [
        f"{shards}, {counted(manifest.rows.written, 'row')}: checksums and row counts match",
        f"{counted(len(manifest.files), 'other file')}: checksums match",
    ]
    return None if table is None else Sample.of(table, records, manifest)
