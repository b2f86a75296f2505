"""Loads and runs a model in onnxruntime. It needs neither TensorFlow nor the onnx package."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...columns.arrays import as_text

_BEFORE_THE_CAUSE = re.compile(r"(?s).*(?:Status Message: |\[ONNXRuntimeError\] : \d+ : \w+ : )")
_decoded = np.frompyfunc(lambda cell: cell.decode() if isinstance(cell, bytes) else cell, 1, 1)
_encoded = np.frompyfunc(str.encode, 1, 1)


class SessionFailure(Exception):
    """With the cause alone. onnxruntime's own errors have no common class."""


def open_session(model: str | bytes, profile_in: str | None = None) -> Any:
    """`model` is a file's path, or its bytes. A profile, in that folder, has each of its nodes."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for a program that loaded it before skewless
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # a failure is raised, and need not be printed too
    # Requests and tasks run side by side, so a pool would only compete with them. Nor can one be
    # lost in a fork.
    options.intra_op_num_threads = 1
    # An arena would keep the memory of the largest call, and a pattern is kept for each new shape.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    if profile_in:
        options.enable_profiling, options.profile_file_prefix = True, f"{profile_in}/profile"
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return onnxruntime.InferenceSession(
            model, options, ["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:
        raise SessionFailure(_cause_of(error)) from error


def run_session(session: Any, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Every output, by name. Strings may go in as bytes, and they come out as bytes."""
    # onnxruntime would take b"a" for the text "b'a'".
    feeds = {name: _decoded(x) if x.dtype == object else x for name, x in inputs.items()}
    try:
        arrays = session.run(None, feeds)
    except UnicodeDecodeError as error:
        raise SessionFailure(f"a string is not UTF-8: {as_text(error.object[:200])}") from error
    except Exception as error:
        raise SessionFailure(_cause_of(error)) from error
    return {
        output.name: _encoded(x) if x.dtype == object else x
        for output, x in zip(session.get_outputs(), arrays, strict=True)
    }


def _cause_of(error: Exception) -> str:
    return " ".join(_BEFORE_THE_CAUSE.sub("", str(error), 1).split()).rstrip(".")
