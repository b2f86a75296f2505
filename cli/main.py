"""The command line. Only the command that runs is imported, so --help answers at once."""

import argparse
import contextlib
import difflib
import importlib
import itertools
import re
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn, TextIO

from ..schemas.errors import (
    Crash,
    JobError,
    SkewlessError,
    UnknownFlag,
    flag_suggestion,
    naming_flags,
    printable,
)
from ..schemas.lazy import missing_libraries_explained
from ..schemas.version import VERSION
from . import serve
from .events import add_event_flags
from .flag_types import count
from .process import command_logs
from .results import Result, as_json, failure, success, wants_json

_BEAM = "Any other flag goes to Beam, such as --runner=DataflowRunner."
_FLAG = re.compile(r"--?[A-Za-z]")
_ONLY_FOR_DATAFLOW = ("--label", "--dry_run", "--dry-run")
_PRINT_NO_RESULT = ("serve", "schema")


class _Interrupted(SkewlessError):
    kind = "interrupted"
    exit_status = 130


class _Parser(argparse.ArgumentParser):
    """It remembers its flags, to say what is wrong with an unknown one."""

    def __init__(self, **settings: Any) -> None:
        self.flags: list[str] = []
        self.commands: dict[str, _Parser] = {}
        super().__init__(**settings)

    def add_argument(self, *names: Any, **settings: Any) -> argparse.Action:
        self.flags += [name for name in names if name.startswith("-")]
        return super().add_argument(*names, **settings)

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        raise JobError(f"{self.prog}: {message}")

    def may_be_beams(self, flag: str, command: str, words: Sequence[str]) -> bool:
        """Beam takes seconds to load, and passes over some flags that it has no use for."""
        if flag in _ONLY_FOR_DATAFLOW:
            return any("dataflow" in word.lower() for word in words)
        is_ours = any(flag in own.flags for own in self.commands.values())
        is_slip = difflib.get_close_matches(flag, self.commands[command].flags, cutoff=0.85)
        return flag.startswith("--") and not (is_ours or is_slip)

    def about_unknown(self, flag: str, command: str, of_beam: Sequence[str] = ()) -> str:
        fix = flag_suggestion(flag, [*self.commands[command].flags, *of_beam])
        if flag in self.commands[command].flags:
            return f"Put {flag} after the command: skewless {command} {flag}"
        if others := [name for name, own in self.commands.items() if flag in own.flags]:
            fix = f"It is a flag of {', '.join(others)}."
        return f"{command} has no flag {flag}. {fix or f'See skewless {command} --help.'}"


def build_parser() -> _Parser:
    parser = _Parser(
        prog="skewless",
        description="From raw data to TFRecords or Parquet, and a serving model that agrees.",
        epilog="Exit status: 0 for success, 1 for bad data or a failed check, "
        "2 for a bad command line or job file, 70 for a crash of skewless or its runner.",
    )
    parser.add_argument("--version", action="version", version=f"skewless {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, text: str, *, opens_output: bool = True, beam: bool = False
    ) -> argparse.ArgumentParser:
        sub = parser.commands[name] = commands.add_parser(
            name, help=text, description=text, epilog=_BEAM if beam else None, allow_abbrev=False
        )
        sub.set_defaults(takes_beam_flags=beam)
        sub.add_argument(
            "-v", "--verbose", action="store_true", help="show TensorFlow's and Beam's logs"
        )
        if name not in _PRINT_NO_RESULT:
            flag(sub, "--json", "print the result or the error as JSON, and all else to stderr")
        if opens_output:
            sub.add_argument("folder", metavar="OUTPUT", help="the output of a run")
        return sub

    def flag(sub: argparse.ArgumentParser, name: str, text: str) -> None:
        sub.add_argument(name, action="store_true", help=text)

    def source_settings(sub: argparse.ArgumentParser) -> None:
        text = "a `source` setting, such as encoding=gbk or 'missing_values=[-1, n/a]'"
        sub.add_argument("--source", action="append", default=[], metavar="KEY=VALUE", help=text)

    def job_values(sub: argparse.ArgumentParser, example: str) -> None:
        text = f"replace a value of the job file, as in {example}; null removes it"
        sub.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=text)

    def reads_new_data(sub: argparse.ArgumentParser) -> None:
        sub.add_argument(
            "data", metavar="DATA", nargs="+", help="raw files, globs, folders or bq://TABLE"
        )
        source_settings(sub)
        add_event_flags(sub)

    sub = command("demo-data", "write made-up taxi trips to try skewless on", opens_output=False)
    sub.add_argument("to", metavar="DIR", nargs="?", default=".", help="where to write them (.)")

    sub = command("init", "write a job file for some data", opens_output=False)
    sub.add_argument("data", metavar="DATA", help="a file, glob or folder, or bq://TABLE")
    sub.add_argument("--label", metavar="COLUMN", help="the column to predict")
    sub.add_argument(
        "-o",
        dest="job",
        default="job.yaml",
        metavar="JOB",
        help="where to write it (job.yaml), or - to print it",
    )
    source_settings(sub)
    flag(sub, "--overwrite", "replace the job file if it exists")

    sub = command("run", "fit a job and write its records", opens_output=False, beam=True)
    sub.add_argument("job", metavar="JOB", help="a job file")
    job_values(sub, "source.path=today.csv")
    sub.add_argument("--output", metavar="DIR", help="in place of the job's output.path")
    flag(sub, "--overwrite", "replace an earlier output")
    sub.add_argument(
        "--extend", metavar="OLD_OUTPUT", help="keep that output's token ids, and append new tokens"
    )
    flag(sub, "--resume", "keep finished tasks if it fails, and reuse those of an earlier try")

    sub = command("inspect", "show an output's splits, features, fitted values and first rows")
    sub.add_argument("--rows", type=count, default=3, metavar="N", help="how many rows to show (3)")
    sub.add_argument("--split", default="train", help="the split to take them from (train)")

    sub = command("export", "put the transform graph in front of a model, for serving")
    sub.add_argument(
        "--model",
        metavar="FILE",
        help="a file of Keras, LightGBM, XGBoost or ONNX; without it, features are served",
    )
    sub.add_argument("--to", required=True, metavar="DIR", help="such as serving/1")
    sub.add_argument(
        "--format",
        choices=["savedmodel", "onnx"],
        help="savedmodel for a Keras model or none, and otherwise onnx",
    )
    flag(sub, "--decode", "add the output label: the class's name, or the label's own units")
    flag(sub, "--overwrite", "replace an earlier export")
    flag(sub, "--allow-other-fit", "export a model that seems to be of another fit")

    sub = command("verify", "check that an output is whole, and that serving matches its records")
    sub.add_argument("--export", metavar="DIR", help="also replay rows through this export")
    text = "also compare the requests in this log of serve with the records that have their keys"
    sub.add_argument("--log", metavar="DIR", help=text)

    serve.add_arguments(
        command("serve", "answer TF Serving's REST API with an export", opens_output=False)
    )

    text = "write an export's predictions for raw files, as Parquet"
    sub = command("predict", text, opens_output=False, beam=True)
    sub.add_argument("export", metavar="EXPORT", help="an export, such as serving/1")
    reads_new_data(sub)
    sub.add_argument("--output", required=True, metavar="DIR", help="where to write")
    sub.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="COLUMN",
        help="copy it, beside the job's keys",
    )
    flag(sub, "--overwrite", "replace earlier predictions")

    sub = command("apply", "write new data through an output's graph, with no refit", beam=True)
    reads_new_data(sub)
    sub.add_argument("--output", required=True, metavar="DIR", help="where to write")
    flag(sub, "--overwrite", "replace an earlier output")

    sub = command("drift", "compare new data, or a log of serve, with train", beam=True)
    reads_new_data(sub)
    sub.add_argument("--report", metavar="FILE", help="also write an HTML report")
    sub.add_argument("--job", metavar="JOB", help="take the thresholds and checks from this file")
    job_values(sub, "drift.oov=0.1")

    sub = command("schema", "print the job file's JSON Schema, for editors", opens_output=False)
    sub.add_argument(
        "--plugin", action="append", default=[], metavar="FILE", help="also describe its ops"
    )
    return parser


def main(argv: Sequence[str] | None = None, stdout: TextIO | None = None) -> int:
    """`stdout` is where --json prints."""
    words = sys.argv[1:] if argv is None else argv
    parser, arguments = build_parser(), argparse.Namespace(verbose=False)
    try:
        _parse(parser, words, arguments)
        result = _result_of(parser, arguments)
        document = as_json(result)
    except BrokenPipeError:  # the reader has left, as `head` does
        raise
    except (Exception, KeyboardInterrupt) as raised:
        result = failure(_reported(raised, arguments.verbose))
        document = as_json(result)
    if wants_json(words):
        print(document, file=stdout, flush=True)
    return 0 if result["ok"] else result["error"]["exit_status"]


def _parse(parser: _Parser, words: Sequence[str], arguments: argparse.Namespace) -> None:
    _, for_beam = parser.parse_known_args(words, arguments)
    for flag in (word.partition("=")[0] for word in for_beam if _FLAG.match(word)):
        if not (
            arguments.takes_beam_flags and parser.may_be_beams(flag, arguments.command, for_beam)
        ):
            raise JobError(parser.about_unknown(flag, arguments.command))
    if for_beam and not arguments.takes_beam_flags:
        parser.error(f"unrecognized arguments: {' '.join(for_beam)}")
    for before, word in itertools.pairwise(["=", *for_beam]):
        if not word.startswith("-") and ("=" in before or not before.startswith("-")):
            parser.error(f"unrecognized argument: {word}. A flag takes one value; repeat the flag")
    arguments.beam_args = for_beam
    arguments.words = words


def _result_of(parser: _Parser, arguments: argparse.Namespace) -> Result:
    commands = importlib.import_module(".commands", __package__)
    is_server = arguments.command == "serve"
    run = getattr(serve if is_server else commands, arguments.command.replace("-", "_"))
    try:
        with (
            command_logs(arguments.verbose) as warnings,
            contextlib.redirect_stdout(sys.stderr if vars(arguments).get("json") else sys.stdout),
            naming_flags(),
            missing_libraries_explained(),
        ):
            return success(run(arguments) or {}, warnings)
    except UnknownFlag as error:
        raise JobError(parser.about_unknown(error.flag, arguments.command, error.known)) from None
    except SystemExit as request:  # its status may even be 0, with nothing written
        if is_server:
            raise
        raise JobError(
            f"The job's own code called sys.exit({request.code!r}). Raise an error there instead."
        ) from request


def _reported(raised: BaseException, verbose: bool) -> SkewlessError:
    """Prints it on standard error, and gives it as an error of ours."""
    if isinstance(raised, KeyboardInterrupt):
        raised = _Interrupted("Interrupted.")
    error = raised if isinstance(raised, SkewlessError) else Crash.of(raised)
    if verbose and (cause := raised.__cause__ if error is raised else raised):
        sys.excepthook(type(cause), cause, cause.__traceback__)
    print(printable(f"{error.details.get('traceback', '')}{error}"), file=sys.stderr)
    return error


def console() -> None:
    """The installed command. It has the process to itself."""
    from .process import reserve_stdout, run_and_leave, tune_imports, tune_memory

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    tune_memory()
    tune_imports()
    stdout = reserve_stdout() if wants_json(sys.argv[1:]) else None
    run_and_leave(lambda: main(stdout=stdout))
