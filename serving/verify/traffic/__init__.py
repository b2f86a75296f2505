"""`verify --log`: whether callers sent the values that the output's source holds.

Logged requests and records go through the same graph, so a feature that differs between a request
and the record with its key has had another raw value.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from ....runtime.featurizer import Featurizer
from ....runtime.ledger import Ledger
from ....schemas.errors import JobError, argument, counted, listed
from ....schemas.manifest import Manifest
from ....sources.base import SourceFile
from ....storage.outputs import OutputFiles
from ....transforms.tables import table_schema, to_batch
from ...log_reader import LoggedRows, LogReader, graph_columns
from ..findings import Findings
from .differences import Comparison
from .join import AMBIGUOUS, NO_KEY, NO_RECORD, Pairs, matched, record_numbers

_MOST_AMBIGUOUS = 0.1
"""Beyond it, the keys name something like a customer, and a request's one record is another row."""
_ROWS_AT_ONCE = 8192
_FIX = (
    "Have callers send what the source holds or, if they are right, mend the source. If the job "
    "has changed since the export, first verify an output of the export's job."
)
_FIX_FOR_NAMED_EVENTS = (
    "If the server takes events from a table, a wrong key or time in a request picks other events. "
    "Check those, and that table."
)


@dataclass(frozen=True)
class _Counts:
    """What became of the logged requests."""

    logged: int
    compared: int
    no_record: int
    no_key: int
    ambiguous: int
    refused: int

    def __str__(self) -> str:
        parts = {
            "compared with their records": self.compared,
            "found no record": self.no_record,
            "had no key": self.no_key or None,
            "found several records": self.ambiguous or None,
            "refused by this output": self.refused or None,
        }
        parts["not compared"] = self.logged - sum(n or 0 for n in parts.values()) or None
        listing = ", ".join(f"{n:,} {what}" for what, n in parts.items() if n is not None)
        return f"{counted(self.logged, 'logged request')}: {listing}"


def require_keys(manifest: Manifest) -> None:
    if not manifest.keys:
        raise JobError(
            f"{argument('--log', '`log`')} finds a request's record by the job's keys, and this "
            "job has none. Add a column that identifies a row, as in `keys: [trip_id]`, run and "
            "export again, and have callers send it."
        )


def check_log(
    log: Sequence[SourceFile], files: OutputFiles, featurizer: Featurizer, findings: Findings
) -> None:
    manifest, ledger = files.manifest, Ledger()
    groups, refused = LogReader(log, manifest).read(ledger)
    numbers = record_numbers([*groups, *refused], files)
    numbers, of_refused = numbers[: len(groups)], numbers[len(groups) :]
    every = np.concatenate([np.zeros(0, np.int64), *numbers])
    found, ambiguous = int((every >= 0).sum()), int((every == AMBIGUOUS).sum())
    comparison, compared = Comparison(files), 0
    if ambiguous <= _MOST_AMBIGUOUS * (found + ambiguous):
        for pairs in matched(groups, numbers, files):
            compared += sum(_compare(pairs, manifest, featurizer, comparison, ledger))
    counts = _Counts(
        logged=ledger.read,
        compared=compared,
        no_record=int((every == NO_RECORD).sum()),
        no_key=int((every == NO_KEY).sum()),
        ambiguous=ambiguous,
        refused=ledger.rejected.total(),
    )
    features, events = comparison.differing_features(), comparison.differing_events()
    findings.details["log"] = {
        "requests": asdict(counts),
        "features": {own.name: asdict(own) for own in features},
        "events": {own.name: asdict(own) for own in events},
    }
    for own in (*features, *events):
        findings.fail(str(own), str(own), _FIX_FOR_NAMED_EVENTS if own in events else _FIX)
    with_record = counts.refused - sum(int((own < 0).sum()) for own in of_refused)
    if ledger.rejects:
        _tell_of_refusals(ledger, with_record, findings)
    if not compared:
        findings.fail("log", f"{counts}.", _why_none(counts, groups, manifest))
        return
    _warn_of_gaps(counts, comparison.compared, groups, manifest, findings)
    if features or with_record:
        findings.fail("log", f"{counts}.")
    else:
        same = counted(len(comparison.compared), "feature")
        findings.passed.append(f"{counts}; no difference in {same}")


def _compare(
    pairs: Pairs, manifest: Manifest, featurizer: Featurizer, comparison: Comparison, ledger: Ledger
) -> Iterator[int]:
    """It tells how many requests it has compared."""
    names = pairs.features
    if manifest.is_training(pairs.split):
        names = [name for name in names if not manifest.features[name].last("target_encode")]
    specs, needed = {n: manifest.features[n] for n in names}, graph_columns(manifest, names)
    requests, schema = pairs.requests, table_schema(specs)
    inputs = replace(
        requests,
        columns={name: requests.columns[name] for name in needed},
        rows=np.arange(len(requests)),
        origin=lambda row: requests.origin(requests.rows.item(row)),
    )
    for some in inputs.slices(_ROWS_AT_ONCE) if names else ():
        for good, computed in featurizer.featurized(some, names, ledger):
            fields = {name: computed.fields(name, 0, len(good)) for name in names}
            served = to_batch(fields, specs, schema, len(good))
            comparison.add(requests[good.rows], served, pairs.records.take(good.rows))
            yield len(good)


def _tell_of_refusals(ledger: Ledger, with_record: int, findings: Findings) -> None:
    refused = f"This output refuses {counted(ledger.rejected.total(), 'logged request')}"
    first = f"The first: {ledger.first_rejects()[0]}"
    if with_record:  # so the source has other values than were sent
        findings.fail("refused", f"{refused}, but has a record for {with_record:,}. {first}", _FIX)
    else:
        findings.warnings["refused"] = f"{refused}. {first}"


def _why_none(counts: _Counts, groups: Sequence[LoggedRows], manifest: Manifest) -> str:
    """Nothing was compared, so nothing is proved."""
    keys = listed(list(manifest.keys))
    if counts.ambiguous:
        return f"Many records share their keys, {keys}. Add a column that identifies a row to them."
    if not any(group.features for group in groups):
        return "No line has what this output's features need. Name the log of this job's server."
    if counts.no_key > counts.no_record:
        return f"Have callers send the keys, {keys}, to an export of a job that has them."
    if counts.no_record + counts.no_key + counts.refused < counts.logged:
        return f"{_OUT_OF_FOLD} Verify an output that `apply` wrote from the log's days."
    return (
        f"Verify an output that has the rows of the log's days, from `run` or `apply`, and check "
        f"that callers send {keys} as the source has it."
    )


_OUT_OF_FOLD = "Train's records hold out-of-fold values of target_encode, which no request gets."


def _warn_of_gaps(
    counts: _Counts,
    compared: Sequence[str],
    groups: Sequence[LoggedRows],
    manifest: Manifest,
    findings: Findings,
) -> None:
    logged = {name for group in groups for name in group.features}
    if absent := [name for name in manifest.inputs if name not in logged]:
        findings.warnings["unlogged"] = (
            f"The log lacks columns that {listed(absent)} need, so they were not compared."
        )
    if left := [name for name in manifest.inputs if name in logged and name not in compared]:
        cause = f" {_OUT_OF_FOLD}" * any(manifest.features[n].last("target_encode") for n in left)
        findings.warnings["uncompared"] = f"No record was found to compare {listed(left)}.{cause}"
    if 2 * counts.compared < counts.logged:
        findings.warnings["few"] = (
            f"Only {counts.compared:,} of {counts.logged:,} logged requests were compared."
        )
