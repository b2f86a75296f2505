"""What the command imports for a run. Only the fork server of forks.py imports this."""

import gc
import importlib

from skewless.cli.process import tune_imports, tune_memory
from skewless.schemas.lazy import tf

tune_memory()
tune_imports()
tf.Tensor  # noqa: B018 - the first use imports it
for name in (
    "apache_beam.runners.portability.fn_api_runner",
    "skewless.cli.commands",
    "skewless.pipelines.run",
):
    importlib.import_module(name)
gc.freeze()
