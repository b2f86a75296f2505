"""The proof of an ONNX file, as `export` makes it and as `verify` makes it again."""

import contextlib
import zlib
from collections.abc import Iterator

from google.protobuf.message import DecodeError

from ....runtime.description import ONNX_DESCRIPTION, ONNX_FILE, Description
from ....runtime.featurizer import Featurizer
from ....schemas.errors import VerificationError, counted
from ....schemas.manifest import GRAPH
from ....storage.location import Location
from ....storage.outputs import OutputFiles
from ....transforms.onnx.session import SessionFailure
from ...export.decoding import Decoding
from ...export.pruning import ServedFeatures
from ...models.converted import Arrays, ConvertedModel
from ...onnx.seams import Seams
from ..events import HOW
from ..findings import Findings
from ..sample import Sample
from .evidence import Evidence, sha256_of
from .known_values import KnownValues
from .model_check import ModelCheck
from .row_check import RowCheck
from .rows import Rows
from .runs import Runs

_USUAL_FIX = (
    "Compute that feature in another way or, if an output differs, use another kind of model."
)


def prove(
    file: bytes,
    about: Description,
    seams: Seams,
    served: ServedFeatures,
    known: KnownValues,
    model: ConvertedModel | None,
    decoding: Decoding,
) -> tuple[Evidence, list[str]]:
    """For `export`. Returns what `verify` will need and the warnings, or raises."""
    findings, native = Findings(), model.native if model else None
    predictions = [output.name for output in model.graph.graph.output] if model else []
    inputs: Arrays = {}
    answers: Arrays = {}
    with _failures_noted(findings):
        runs = Runs(file, about, seams, served)
        choice = model.takes_likeliest if model and decoding.outputs else None
        model_check = ModelCheck(runs, predictions, native, findings, choice) if model else None
        if model_check:
            inputs, answers = model_check.try_made_up_inputs()
        rows = RowCheck(runs, model_check, findings, decoding)
        if known.sample:
            rows.try_rows(Rows(known.sample, "sampled"))
        rows.try_made_up_rows(known)
    if findings.problems:
        problem = "Nothing was exported, as the ONNX file would differ from training"
        raise VerificationError(findings.message(problem, _USUAL_FIX))
    evidence = Evidence(sha256_of(file), seams.columns, predictions, inputs, answers)
    return evidence, list(findings.warnings.values())


def check_onnx(
    folder: Location,
    about: Description,
    files: OutputFiles,
    recorded: tuple[Sample, Featurizer] | None,
    findings: Findings,
) -> None:
    """For `verify`."""
    try:
        evidence = Evidence.from_json(about.proof)
    except (LookupError, TypeError, ValueError, DecodeError, zlib.error):
        findings.fail("description", f"The export's {ONNX_DESCRIPTION} is damaged.")
        return
    file = (folder / ONNX_FILE).read_if_there() or b""
    if sha256_of(file) != evidence.sha256:
        findings.fail("checksum", f"The export's {ONNX_FILE} is not the file that `export` wrote.")
    seams = Seams(files.manifest, about.features, about.has_model, evidence.columns)
    with _failures_noted(findings):
        runs = Runs(file, about, seams, ServedFeatures(files.manifest, files.on_disk(GRAPH), about))
        model = ModelCheck(runs, evidence.predictions, None, findings) if about.has_model else None
        rows = RowCheck(runs, model, findings)
        findings.passed.append(f"the export's {ONNX_FILE}: its checksum matches")
        if recorded:
            count = counted(rows.try_records(*recorded), "raw row")
            what = "features and predictions" if about.has_model else "features"
            findings.passed.append(f"{count} through {ONNX_FILE}: {what} match the records")
            findings.passed[-1] += f", with their events {HOW}" * bool(about.events)
        count = counted(rows.try_made_up_rows(KnownValues(files, about)), "made-up row")
        findings.passed.append(
            f"{count} through {ONNX_FILE}: features and `valid` match the saved graph, in batches "
            "and alone"
        )
        if model:
            count = model.replay(evidence.inputs, evidence.answers)
            findings.passed.append(f"{count} to its model: it answers as the native model did")


@contextlib.contextmanager
def _failures_noted(findings: Findings) -> Iterator[None]:
    try:
        yield
    except (SessionFailure, DecodeError) as error:
        findings.fail("load", f"onnxruntime can't run the file: {error}.")
