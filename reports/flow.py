"""What feeds what: from raw columns, through tables and the preprocessing_fn, to features.

A node is `KIND:NAME`. A `field` is a column of a lookup or of a table of events.
"""

from collections.abc import Iterator, Mapping, Sequence

from ..schemas.graph import FOLDS, OUTPUT, Step
from ..schemas.manifest import Manifest
from ..transforms.ops.keyed.lookup import Lookup
from ..transforms.ops.registry import is_made_by_ops

Flow = dict[str, tuple[str, ...]]
"""For each node but a raw column, those that feed it directly."""


def flow_of(features: Mapping[str, Step]) -> Flow:
    """With the features that only others use, but not what feeds a function's outputs."""
    flow: dict[str, dict[str, None]] = {}
    pending = [(f"feature:{name}", step) for name, step in features.items()][::-1]
    seen = set()
    while pending:
        if (item := pending.pop()) in seen:
            continue
        seen.add(item)
        user, step = item
        links: list[tuple[str, str]] = []
        owner = step.unstored or step.feature
        feeds = f"feature:{owner}" if owner else user
        if feeds != user:
            links = [(user, feeds)]
        elif isinstance(step.op, Lookup):
            field, feeds = f"field:{step.op.table}.{step.op.column}", f"lookup:{step.op.table}"
            links = [(user, field), (field, feeds)]
        elif not step.op:
            links = list(_links_of_source(user, step))
        for node, given in links:
            flow.setdefault(node, {})[given] = None
        pending += [(feeds, given) for given in reversed(step.fit_inputs)]
    return {node: tuple(given) for node, given in flow.items()}


def _links_of_source(user: str, step: Step) -> Iterator[tuple[str, str]]:
    source = step.sources[0]
    if table := step.events:
        field, events = f"field:{source}", f"events:{table.name}"
        yield from [(user, field), (field, events)]
        yield from ((events, f"column:{name}") for name in (*table.row_key, table.row_time))
    elif source.startswith(OUTPUT):
        yield user, f"feature:{source.removeprefix(OUTPUT)}"
    elif source != FOLDS:
        yield user, f"column:{source}"


def whole_flow(manifest: Manifest) -> Flow:
    """With the function's outputs. Where an earlier release saved no flow, columns feed features.

    The function has a node for each set of columns that some outputs are made from, so that every
    path through it is a real one.
    """
    flow = dict(manifest.flow)
    calls: dict[Sequence[str], str] = {}
    for name, spec in manifest.features.items():
        if (node := f"feature:{name}") in flow:
            continue
        flow[node] = columns = tuple(f"column:{column}" for column in spec.value_columns)
        is_listed = name in (manifest.job.get("features") or ())
        if manifest.has_function and not (is_listed or is_made_by_ops(spec)):
            call = calls.setdefault(columns, f"function:{len(calls)}")
            flow |= {node: (call,), call: columns}
    return flow
