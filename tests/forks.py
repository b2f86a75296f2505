"""The real command, forked from a process that has its imports, which take longer than a job."""

import atexit
import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from skewless.cli.main import console


@contextlib.contextmanager
def forked(*arguments, cwd, before=""):
    """Gives the process, and kills it at the end. It runs the code `before` first.

    `process.printed()` gives its standard output and error so far.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["warm"])
    paths = filter(None, [os.path.dirname(__file__), os.environ.get("PYTHONPATH")])
    with (
        tempfile.NamedTemporaryFile() as stdout,
        tempfile.NamedTemporaryFile() as stderr,
    ):
        files = [Path(stdout.name), Path(stderr.name)]
        process = context.Process(target=_command, args=(arguments, cwd, before, files))
        with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(paths)):
            process.start()
        process.printed = lambda: [file.read_text() for file in files]
        try:
            yield process
        finally:
            process.kill()
            process.join()


@contextlib.contextmanager
def served(folder, *flags, before=""):
    """`skewless serve` once it is ready, with its URL for predictions in `url`."""
    with forked("serve", folder, *flags, "--port=0", cwd=folder, before=before) as process:
        eventually(lambda: process.printed()[0].endswith("\n") or not process.is_alive())
        assert process.is_alive(), process.printed()
        process.url = process.printed()[0].split()[-1]
        yield process


def eventually(condition):
    """Its first true value. A fault fails the test, and does not hang it."""
    for _ in range(6000):
        if value := condition():
            return value
        time.sleep(0.02)
    raise AssertionError("It never happened.")


def forked_command(*arguments, cwd, before=""):
    with forked(*arguments, cwd=cwd, before=before) as process:
        process.join()
        return subprocess.CompletedProcess(arguments, process.exitcode, *process.printed())


def forked_script(code, cwd, forget=()):
    """In place of `python -c`. TensorFlow and Beam are imported, and Keras is not.

    The packages in `forget` leave `sys.modules` first.
    """
    forgetting = f"""
import sys
for name in [name for name in sys.modules if name.partition(".")[0] in {forget!r}]:
    del sys.modules[name]
"""
    return forked_command("--version", cwd=cwd, before=forgetting + code)


def _command(arguments, cwd, before, files):
    assert "warm" in sys.modules  # the fork server says nothing of an import that fails
    os.chdir(cwd)
    for descriptor, file in enumerate(files, 1):
        os.dup2(os.open(file, os.O_WRONLY), descriptor)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv[1:] = map(str, arguments)
    exec(before, {})
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", 1)  # the old one takes a terminal for a file
    try:
        console()
    finally:
        atexit._run_exitfuncs()  # which multiprocessing would skip
