"""Beam's flags: the defaults for a local run, and the checks before a remote one."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.runner import create_runner

from ...schemas.errors import JobError, UnknownFlag, quoted, suggestion
from ...storage.disk import LocalPath
from ...storage.location import Location
from ...storage.object_store import use_beam_flags
from . import dask_cluster, job_server
from .installation import build_wheel
from .threads import usable_cores

_LOCAL_RUNNERS = ("", "direct", "fnapi", "switchingdirect")
_RUNNER_NAMES = [
    f"{name}Runner"
    for name in ("Direct", "Dask", "Dataflow", "Flink", "Portable", "Prism", "Spark")
]


class _LocalOptions(PipelineOptions):
    """It keeps its views. Beam asks for hundreds, and would parse the flags for each."""

    def view_as(self, cls: type[PipelineOptions]) -> Any:
        views = self.__dict__.setdefault("views", {})
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]


class RunnerOptions:
    def __init__(self, flags: Sequence[str], scratch: str) -> None:
        self._flags = list(flags)
        self.scratch = scratch
        self._given = _parsed(self._flags)
        runner = (self._given["runner"] or "").rpartition(".")[2].lower().removesuffix("runner")
        self.is_local = runner in _LOCAL_RUNNERS
        self.dask: dask_cluster.DaskCluster | None = None
        self._is_dataflow = "dataflow" in runner
        self._runner = runner
        self._job_name = self._given["job_name"] or f"skewless-{uuid.uuid4().hex[:8]}"
        self._pipelines = 0
        self.temp_location: str | None = self._given["temp_location"]
        self._is_prepared = False
        if runner == "dask":
            dask_cluster.import_dask()
            self._given = _parsed(self._flags)
            self._refuse_unknown_flags()
            self.dask = dask_cluster.DaskCluster(self._given)
        elif for_dask := [flag for flag in self._flags if flag.startswith("--dask_")]:
            raise JobError(f"{for_dask[0].partition('=')[0]} needs --runner=DaskRunner. Add it.")
        elif self.is_local:
            self._refuse_unknown_flags()
            # DirectRunner would download Prism; FnApiRunner is the engine that it falls back on.
            cores = usable_cores()
            self._flags = [f"--direct_num_workers={cores}", *self._flags, "--runner=FnApiRunner"]
        else:
            try:
                create_runner(self._given["runner"])
            except (ValueError, ImportError, AttributeError):
                raise JobError(
                    f"unknown runner {quoted(self._given['runner'])}. "
                    f"{suggestion(self._given['runner'], _RUNNER_NAMES)}"
                ) from None
        self.store_flags = use_beam_flags(self._given, shares_account=self.is_local)

    def _refuse_unknown_flags(self) -> None:
        """Only a job server has flags that Beam's Python side doesn't know."""
        names = self._given.keys() - dask_cluster.FLAGS.values()
        unknown = (
            sorted(_parsed(self._flags, keep_unknown=True).keys() - self._given.keys())
            if self._flags
            else []
        )
        if unknown:
            raise UnknownFlag(f"--{unknown[0]}", [f"--{n}" for n in (*names, *dask_cluster.FLAGS)])

    def check(self, places: Iterable[Location], output: Location) -> None:
        """Refuses, before anything is submitted, what the workers could not do."""
        if self.is_local:
            return
        if self.dask:
            self.dask.check_sees(places)
        else:
            if self._is_dataflow:
                self._check_dataflow()
            self._check_not_local([*places, output])
        if not self._is_prepared:
            self._prepare()
            self._is_prepared = True

    def _check_not_local(self, places: Iterable[Location]) -> None:
        environment = (self._given["environment_type"] or "").upper()
        in_process = self._runner == "prism" or (
            self._runner == "flink" and self._given["flink_master"] in ("[auto]", "[local]")
        )
        is_isolated = (
            self._is_dataflow or environment == "DOCKER" or not (environment or in_process)
        )
        for place in places:
            if is_isolated and isinstance(place, LocalPath):
                volume = ", or use --environment_type=EXTERNAL with a shared volume"
                raise JobError(
                    f"{place}: a local path, which the workers of {self._given['runner']} can't "
                    f"see. Put it on gs:// or s3://{'' if self._is_dataflow else volume}."
                )

    def _prepare(self) -> None:
        if self.dask:
            self.dask.check_installations()
            return
        if not self._is_dataflow:
            job_server.check(self._given)
            self._flags.append(job_server.NO_DEADLINE)
        if not self._given["sdk_container_image"] or self._given["setup_file"]:
            self._flags.append(f"--extra_package={build_wheel(self.scratch)}")

    def check_shared_temp(self, output: Location) -> None:
        """For tf.Transform's own pipeline."""
        if self.dask:
            raise JobError(
                "preprocessing_fn: its analyzers need tf.Transform's own pipeline, which Beam's "
                "DaskRunner gets wrong. That is so with `analyzers: beam`, a vocabulary with "
                "labels or key_fn, an approximate vocabulary and a ptransform_analyzer. Do without "
                "these, or use another runner."
            )
        places = (output.path, self.temp_location or "s3:")
        if not self.is_local and all(place.startswith("s3:") for place in places):
            raise JobError(
                "tf.Transform can't keep its temporary files on S3. Give --temp_location: "
                "a gs:// URL, or a folder that every worker sees."
            )

    def _check_dataflow(self) -> None:
        for flag, example in [
            ("project", "my-project"),
            ("region", "us-central1"),
            ("temp_location", "gs://BUCKET/temp"),
        ]:
            if not self._given[flag]:
                raise JobError(f"Dataflow needs --{flag}. Add it, as in --{flag}={example}.")
        for flag in ("temp_location", "staging_location"):
            if not (self._given[flag] or "gs://").startswith("gs://"):
                raise JobError(
                    f"--{flag}={self._given[flag]}: Dataflow's workers can't reach it. "
                    "Give a gs:// URL."
                )
        if self._given["setup_file"] and not os.path.isfile(self._given["setup_file"]):
            raise JobError(
                f"--setup_file={self._given['setup_file']}: there is no such file. Check the path."
            )
        if self._given["sdk_container_image"] and self._given["sdk_location"] == "default":
            self._flags.append("--sdk_location=container")

    @contextlib.contextmanager
    def engine(self) -> Iterator[Any]:
        """Around one pipeline. Gives its runner, or None for the one that the flags name."""
        if self.dask:
            with self.dask.runner() as runner:
                yield runner
        elif self.is_local or self._is_dataflow:
            yield None
        else:
            with job_server.in_use():
                yield None

    def for_next_pipeline(self) -> PipelineOptions:
        self._pipelines += 1
        name = self._job_name + (f"-{self._pipelines}" if self._pipelines > 1 else "")
        flags = [*self._flags, f"--job_name={name}"]
        # Workers need nothing of the caller's __main__: a function from there travels by value.
        return (
            _LocalOptions(flags)
            if self.is_local
            else PipelineOptions(flags, save_main_session=False)
        )

    def console_link(self, result: Any) -> str | None:
        if not self._is_dataflow or not getattr(result, "has_job", False):
            return None
        job, given = result.job_id(), self._given
        return f"Dataflow job {job}: https://console.cloud.google.com/dataflow/jobs/{given['region']}/{job}?project={given['project']}"


def _parsed(flags: list[str], keep_unknown: bool = False) -> dict[str, Any]:
    def refuse(message: str) -> NoReturn:
        raise JobError(f"Beam's flags: {message}.")

    return PipelineOptions(flags).get_all_options(
        add_extra_args_fn=lambda parser: setattr(parser, "error", refuse),  # or it would exit
        retain_unknown_options=keep_unknown,
    )
