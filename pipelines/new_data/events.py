"""The stages that give new rows their history, from the tables that the caller names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...runtime.history.named import how_to_read, paths_in, says_no_events
from ...schemas.job import EventTable, RowSettings
from ...schemas.manifest import EventSpec, Manifest
from ...storage.location import Location
from ..launch import Launch, places_of
from ..new_source import NewSource
from ..stages.graphs import Graph
from ..stages.history.deal import Deal
from ..stages.history.handing import History
from ..stages.history.windows import ApplyWindows
from ..stages.plan import Plan
from ..stages.sorting.regroup import Regroup
from ..stages.stage import Artifact, Chain
from ..stages.summaries import Summaries


@dataclass(frozen=True)
class NewEvents:
    manifest: Manifest
    tables: Mapping[str, EventSpec]
    """The manifest's, with the caller's tolerance."""
    given: Mapping[str, Any]
    """For each table: paths, or data from Python."""
    target: Location
    check_places: Callable[[list[Location], Location], None]
    """Refuses those that workers can't see."""

    def add_stages(
        self,
        chain: Chain,
        summaries: Artifact[Summaries],
        rows: RowSettings,
        graph: Artifact[Graph],
    ) -> History | None:
        tables, ranges = {}, {}
        for number, (name, spec) in enumerate(self.tables.items()):
            paths = paths_in(data := self.given[name])
            own = how_to_read(spec, paths, rows.reading.limits)
            if not says_no_events(data):
                self.check_places(places_of(own), self.target)
                launch = Launch(data=None if paths else data)
                found = launch.found(own, self.target)
                source = NewSource(own.reading, spec.columns, (), spec.needed, ())
                own = replace(own, reading=source.reading(launch, found, chain.work))
                files = launch.files(found, own, chain, f"events-{number}")
                ranges[name] = chain.add(Plan(files, own.reading, own.where))
            tables[name] = EventTable(
                spec, replace(own, hashed=spec.hashed_among(self.manifest.hashed))
            )
        if not tables:
            return None
        dealt = chain.add(
            Regroup(chain.add(Deal(summaries, rows, tables, ranges, is_new_data=True)))
        )
        return History(dealt).then(chain.add(Regroup(chain.add(ApplyWindows(dealt, graph)))))
