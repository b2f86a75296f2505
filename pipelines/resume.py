"""What a run's tasks are made from, so that a later try reuses them only if nothing changed."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

from ..schemas.errors import JobError, argument
from ..schemas.job import Job
from ..sources.base import SourceFile
from ..storage.location import Location, stamps_of
from ..transforms.extension import EarlierFit
from ..transforms.user_code.function import UserFunction
from ..transforms.user_code.modules import imported
from .stages.stage import Chain


def claim(
    chain: Chain,
    job: Job,
    files: list[SourceFile],
    function: UserFunction | None,
    earlier: EarlierFit | None,
    installed: Mapping[str, str],
) -> bool:
    """Whether the workspace has the work of an earlier try. Any other work there is refused."""
    code = (sorted(function.sources.items()), function.inputs) if function else None
    # An op's own file, such as a vocabulary's, is hashed into the name of what is given.
    shape = (chain.work.root.path, chain.given_names, [stage.name for stage in chain.stages])
    now: dict[str, Any] = {
        # Another try may have another runner.
        "installed": {k: v for k, v in installed.items() if k not in ("dask", "distributed")},
        "job": _digest(job.document, code, _plugin_sources(job), earlier and earlier.fits),
        "data": _stamps(files),
        "stages": _digest(shape),
    }
    if (before := chain.work.claim(now)) and (cause := _difference(before, now)):
        raise JobError(
            f"{chain.work.root}: this unfinished run can't be resumed, as {cause}. "
            f"Run without {argument('--resume', 'resume=True')} to start over."
        )
    return before is not None


def _difference(before: dict[str, Any], now: dict[str, Any]) -> str | None:
    for name, version in now["installed"].items():
        if (was := before.get("installed", {}).get(name)) != version:
            return f"it had another version of {name}: {was!s:.12}, not {version:.12}"
    if before["job"] != now["job"]:
        return "it was of another job: the job file, its code or the output to extend has changed"
    for name in (*now["data"], *before["data"]):
        if (was := before["data"].get(name)) != now["data"].get(name):
            what = "is new" if not was else "has changed" if name in now["data"] else "is gone"
            return f"it read other data: {name} {what}"
    if before["stages"] != now["stages"]:
        return "it was of another job: a file that an op reads has changed, or the output has moved"
    return None


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _plugin_sources(job: Job) -> list[tuple[str, bytes]]:
    sources: dict[str, bytes] = {}
    names = job.document.get("plugins") or []
    paths = [job.resolve(name) for name in ([names] if isinstance(names, str) else names)]
    with imported(paths, sources=sources):
        pass
    return sorted(sources.items())


def _stamps(files: list[SourceFile]) -> dict[str, str]:
    """By path, or by name for data that is no file."""
    members: dict[Location, list[Location]] = {}
    for file in (file for file in files if file.version is None):
        members.setdefault(file.location, []).extend(
            file.location / m for m in file.members or [""]
        )
    found = stamps_of(member for own in members.values() for member in own)
    return {file.name: file.version for file in files if file.version is not None} | {
        location.path: _digest([(member.path, found.get(member.path)) for member in own])
        for location, own in members.items()
    }
