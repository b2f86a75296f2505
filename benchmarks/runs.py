"""What the cases share: running skewless, its baselines and the probes."""

import functools
import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import data
from measure import Measured, measure

Row = tuple[str, object, object, str]

HERE = Path(__file__).parent
ONE_WORKER = ("--direct_num_workers=1", "--direct_running_mode=in_memory")
"""With more, as threads or as processes, Beam's local runner loses some of tf.Transform's rows."""
SKEWLESS = (sys.executable, "-P", "-m", "skewless")
MILLION = 1_000_000


class Runs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _ours(self, name: str, job: data.Job, **output: Any) -> Measured:
        path = self.folder / f"{name}.yaml"
        path.write_text(json.dumps(job | {"output": {"path": name, **output}}))
        shutil.rmtree(self.folder / name, ignore_errors=True)
        return measure(*SKEWLESS, "run", path)

    def _plain(self, script: str, job: data.Job, rows: int) -> Measured:
        source, output = job["source"]["path"], self.folder / "plain"
        shutil.rmtree(output, ignore_errors=True)
        measured = measure(sys.executable, HERE / script, source, output, *ONE_WORKER)
        self._check_rows("plain/train*", rows)
        return measured

    def _check_rows(self, shards: str, rows: int) -> None:
        if (found := self._probe("count", self.folder / shards)[0]["records"]) != rows:
            raise SystemExit(f"{shards} has {found:,} records, and not {rows:,}.")

    def _function(self, name: str, rows: int) -> Measured:
        """The baseline's own module, as it is."""
        own = {"features": None, "preprocessing_fn": str(HERE / "plain_tft.py")}
        measured = self._ours(name, data.clicks(self.folder, rows) | own)
        self._check_rows(f"{name}/train/*", rows)
        return measured

    def _probe(self, *arguments: object, of: str = "probes.py") -> tuple[dict[str, Any], Measured]:
        measured = measure(sys.executable, HERE / of, *arguments)
        return json.loads(measured.printed.splitlines()[-1]), measured

    def _check_values(self, *arguments: object) -> None:
        measure(sys.executable, HERE / "agreement.py", *arguments)

    def _vocabulary(self, output: str, name: str) -> bytes:
        return (self.folder / output / "transform_fn/assets" / name).read_bytes()

    @functools.cached_property
    def _clicks(self) -> data.Job:
        return data.clicks(self.folder, MILLION)

    @functools.cached_property
    def _million(self) -> Measured:
        """The median of three runs, as the other cases are set against it."""
        return medians(lambda: self._ours("clicks", self._clicks))[0]

    @property
    def _million_paths(self) -> tuple[Path, str]:
        """That run's output and its source."""
        assert self._million
        return self.folder / "clicks", self._clicks["source"]["path"]

    def _beside_million(self, title: str, ours: Measured) -> Row:
        return title, ours, "the 1M run", times_as_long(ours, self._million)


def medians(*cases: Callable[[], Measured], runs: int = 3) -> list[Measured]:
    """The cases take turns."""
    rounds = [[case() for case in cases] for _ in range(runs)]
    by_case = zip(*rounds, strict=True)
    return [sorted(own, key=lambda run: run.seconds)[runs // 2] for own in by_case]


def require(holds: object, problem: str) -> None:
    if not holds:
        raise SystemExit(problem)


def times_as_long(ours: Measured, baseline: Measured) -> str:
    return f"{ours.seconds / baseline.seconds:.2f} times as long"


def faster(ours: Measured, baseline: Measured) -> str:
    wall, cpu = baseline.seconds / ours.seconds, baseline.cpu_seconds / ours.cpu_seconds
    return f"{wall:.1f} times faster, {cpu:.1f} times less CPU"


def megabytes(path: Path) -> float:
    """Of a file, or of all files in a folder."""
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()) / 1e6
