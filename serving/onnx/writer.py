"""Writes an ONNX export to a folder: the features, the model and `decode` as one file."""

import json
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from ...runtime.description import ONNX_DESCRIPTION, ONNX_FILE, VALID, Description
from ...schemas.errors import JobError
from ...schemas.manifest import GRAPH
from ...storage.disk import LocalPath
from ...storage.outputs import OutputFiles
from ..export.decoding import Decoding
from ..export.labels import Labels
from ..export.pruning import ServedFeatures
from ..models import kinds
from ..models.converted import ConvertedModel
from ..verify.onnx.known_values import KnownValues
from ..verify.onnx.proof import prove
from ..verify.onnx.trained_values import check_trained_on_features
from .features import IS_VALID, NO_FEATURES, convert_features
from .joining import Part, joined
from .seams import Seams
from .widths import with_widths

_TAKEN_SUFFIX = "$out"


def write_onnx(
    model: Any, files: OutputFiles, labels: Labels, draft: LocalPath, checks_fit: bool
) -> list[str]:
    """Returns the warnings. It writes only a file that has passed the proof."""
    manifest = files.manifest
    converted = None if model is None else kinds.to_onnx(model, files)
    if converted and checks_fit:
        check_trained_on_features(model, converted, files)
    if not (names := list(converted.features if converted else manifest.inputs)):
        raise JobError("This output has no feature but its label. Add one to the job.")
    seams = Seams(manifest, names, converted is not None, converted.columns if converted else None)
    decoding = Decoding.of_onnx(labels, converted)
    about = decoding.described(Description.of(manifest, names, converted is not None))
    known = KnownValues(files, about)
    known.check_inputs_hold_them()
    served = ServedFeatures(manifest, files.on_disk(GRAPH), about)
    features = convert_features(manifest, served, about, seams.tensors)
    about = replace(
        about, format="onnx", graph_checks=list(features.checks), vocabularies=served.vocabularies
    )
    file, about = _one_file(about, seams, features.model, converted, decoding)
    evidence, warnings = prove(file, about, seams, served, known, converted, decoding)
    about = replace(with_widths(about, converted, files), proof=evidence.to_json())
    (draft / ONNX_FILE).write(file)
    (draft / ONNX_DESCRIPTION).write(about.to_json())
    return warnings


def _one_file(
    about: Description,
    seams: Seams,
    features: Any,
    model: ConvertedModel | None,
    decoding: Decoding,
) -> tuple[bytes, Description]:
    """The description gets the names of the outputs."""
    inputs = {name: name for name in about.inputs.values()}
    (valid,) = _free_names([VALID], inputs).values()
    if model is None:
        keys = [name[1:] for name in _outputs_of(features) if name not in NO_FEATURES]
        outputs = _free_names(keys, [*inputs, valid])
        ends, parts = {f"${key}": name for key, name in outputs.items()}, []
    else:
        outputs = _free_names([*_outputs_of(model.graph), *decoding.outputs], [*inputs, valid])
        ends = {seam: seam for seam in seams.names.values()}
        predictions = {key: outputs[key] for key in _outputs_of(model.graph)}
        parts = [Part(model.graph, seams.names, predictions)]
        if decoder := decoding.to_onnx():
            keys_of = {c.serving_name: c.serving_name for c in decoding.columns.values()}
            labels = {key: outputs[key] for key in decoding.outputs}
            parts.append(Part(decoder, predictions | keys_of, labels))
    metadata = {"fit_id": str(about.fit_id)}
    if about.classes is not None:
        metadata["classes"] = json.dumps(about.classes, ensure_ascii=False)
    ends |= {name: name for name in _outputs_of(features) if name in NO_FEATURES}
    parts.insert(0, Part(features, inputs, ends | {IS_VALID: valid}))
    file = joined(parts, [*outputs.values(), valid], metadata)
    return file, replace(about, outputs=outputs, valid_output=valid)


def _outputs_of(model: Any) -> list[str]:
    return [output.name for output in model.graph.output]


def _free_names(keys: Iterable[str], taken: Collection[str]) -> dict[str, str]:
    """In ONNX, no output can have the name of an input."""
    names, used = dict[str, str](), set(taken)
    for key in keys:
        name = key
        while name in used:
            name += _TAKEN_SUFFIX
        used.add(names.setdefault(key, name))
    return names
