"""Runs the stages of a run one after another, in the test's own thread.

Building and starting a Beam pipeline takes two thirds of a tiny run. The stages, their pickling,
the workspace and the output are the same without it.
"""

import contextlib

import pytest

from skewless.pipelines.runners.chain import RunStages, arrived_error
from skewless.pipelines.runners.runner import Runner


@contextlib.contextmanager
def stages_in_this_thread():
    """A run that gives Beam a flag still goes through it, as does tf.Transform's own pipeline."""
    through_beam = Runner.run_pipeline

    def run_pipeline(runner, transform, *engine):
        has_flags = runner.options._flags[1:] != ["--runner=FnApiRunner"]
        if has_flags or not isinstance(transform, RunStages):
            return through_beam(runner, transform, *engine)
        try:
            for stage in transform._stages:
                _run(stage)
        except Exception as error:
            if ours := arrived_error(str(error)):
                raise ours from error
            through_beam(runner, transform)  # fails at the same task, in the words that a user gets
            raise

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Runner, "run_pipeline", run_pipeline)
        yield


def _run(stage):
    """As in a pipeline, other workers list the tasks, run them, and gather their results."""
    results = None
    if stage.is_parallel:
        worker, tasks = stage.worker(), stage.worker().list_tasks()
        results = {index: worker.run_task(index, task) for index, task in enumerate(tasks)}
    stage.worker().finish(results)
