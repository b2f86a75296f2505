"""The first stages: they check each file, detect how it is written, and cut it into ranges."""

from ....schemas.conditions import Condition
from ....schemas.job import ReadSettings
from ....sources.file_search import SourceFiles
from ..stage import Artifact, Chain
from .each_file import Plan, StartPlan
from .large_files import CutFiles, FinishPlan
from .ranges import Ranges

__all__ = ["Plan", "Ranges", "add_plan"]


def add_plan(
    chain: Chain,
    files: Artifact[SourceFiles],
    settings: ReadSettings,
    where: tuple[Condition, ...] = (),
) -> Artifact[Ranges]:
    if not chain.is_large:
        return chain.add(Plan(files, settings, where))
    started = chain.add(StartPlan(files, settings, where))
    return chain.add(FinishPlan(files, chain.add(CutFiles(started, settings)), settings))
