"""`apply`: writes new raw data through a fitted output's graph."""

from dataclasses import replace

from ..schemas.errors import JobError, argument
from ..storage.location import Location
from ..storage.publishing import publishing
from .launch import Launch
from .new_data import NewData
from .stages.describe import Describe
from .stages.merge import Merge, add_merge
from .stages.plan import add_plan
from .stages.publish import add_publishing
from .stages.scan import CheckRows, Scan
from .stages.shards import add_shards
from .stages.stage import Chain
from .stages.write import Write


def apply_output(data: NewData, target: Location, launch: Launch) -> None:
    if target.resolved().holds(data.root.resolved()):
        raise JobError(
            f"{target}: that is the fitted output itself. "
            f"Give {argument('--output', '`output`')} another path."
        )
    job, output = data.job, replace(data.job.output, shuffle=False)
    with (
        launch.started(job.rows, target) as (runner, found),
        publishing(target, launch.overwrite) as publisher,
    ):
        chain, rows = Chain(publisher.work), data.rows(launch, found, publisher.work)
        graph = data.graph(rows, chain)

        ranges = add_plan(chain, launch.files(found, rows, chain), rows.reading, rows.where)
        scan = Scan(ranges, rows, profiles=data.profiles(rows), sample_rows=output.sample_rows)
        summaries = chain.add(scan)
        chain.add(CheckRows(ranges, summaries, rows, True, data.manifest.label_columns))
        fit = add_merge(chain, Merge(summaries))
        pieces = chain.add(Write(ranges, summaries, graph, rows, output))
        describe = Describe(
            ranges=ranges,
            fit=fit,
            graph=graph,
            pieces=pieces,
            shards=add_shards(chain, pieces, output, rows.splits.seed),
            document=data.manifest.job,
            settings=output,
            thresholds=job.drift,
            fitted=chain.given("fitted", (data.manifest, data.reference)),
        )
        add_publishing(chain, chain.add(describe), publisher)
        runner.run(chain)
