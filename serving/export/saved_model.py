"""Traces the signatures through the graph and the model, and writes the SavedModel to a folder."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import keras
import tensorflow as tf

from ...runtime.description import DESCRIPTION, EXAMPLES, PARTS, TALLIED, TEXT, TYPED, Description
from ...runtime.requests import Request, as_request, as_tensors, made_up_row, spelled
from ...schemas.errors import JobError
from ...schemas.manifest import Manifest
from ...schemas.private_apis import ARCHIVE_ATTRIBUTE, attach_to_archive
from ...storage.disk import LocalPath
from ...storage.nesting import SAVED_MODEL
from ...transforms.saved import TracedTransform
from .decoding import Decoding, Prediction
from .event_inputs import from_request
from .inputs import input_specs
from .labels import Labels
from .model_call import (
    ModelCall,
    check_ids_fit,
    signature_outputs,
    spec_of,
    traced,
    without_unread_features,
)
from .pruning import ServedFeatures
from .tf_serving import adapt_to_tf_serving, write_warmup


@dataclass(frozen=True)
class Blueprint:
    """All that the export is made from, but for the model. Another process can take it over."""

    manifest: Manifest
    graph_folder: str
    pixels_folder: str | None
    draft: LocalPath
    labels: Labels

    def write(self, model: keras.Model | None) -> None:
        manifest = self.manifest
        call = None if model is None else ModelCall(model, manifest)
        taken = call.specs if call else {n: spec_of(spec) for n, spec in manifest.inputs.items()}
        if not taken:
            raise JobError("This output has no feature but its label. Add one to the job.")
        whole = TracedTransform(traced(call or signature_outputs, taken).get_concrete_function())
        names, outputs_of = without_unread_features(whole, list(taken))
        predictions = {
            name: Prediction.of_tensor(whole.output_tensors([name])[0], call.gives_logits)
            for name in whole.output_specs()
            if call
        }
        decoding = Decoding(self.labels, predictions)
        description = decoding.described(Description.of(manifest, names, bool(call), taken))
        served = ServedFeatures(manifest, self.graph_folder, description, self.pixels_folder)
        description = replace(description, vocabularies=served.vocabularies)
        parts, specs, fronts = _features(served, description, decoding)
        parts.model_variables = list(whole.function.variables)

        def predict(values: list[Any]) -> dict[str, tf.Tensor]:
            outputs = outputs_of(dict(zip(names, values, strict=False)))
            return {**outputs, **decoding.labels(outputs, values[len(names) :])}

        keys = [tf.TensorSpec([None], tf.int64)] * decoding.key_count
        parts.predict = traced(predict, [*(taken[name] for name in names), *keys])
        tallied = {name: _tallied(parts, front, specs[name]) for name, front in fronts.items()}
        setattr(parts, TALLIED, tallied)
        archive = keras.export.ExportArchive()
        if model is not None:
            features = {name: manifest.features[name] for name in names}
            unknown_keys = [tf.zeros([1], tf.int64)] * len(keys)
            check_ids_fit(lambda row: parts.predict([*row, *unknown_keys]), features)
            archive.track(model)
        endpoints = {name: _endpoint(parts, name, spec) for name, spec in specs.items()}
        for name, spec in specs.items():
            archive.add_endpoint(name, endpoints[name], [spec])
        attach_to_archive(archive, {ARCHIVE_ATTRIBUTE: parts, **endpoints})
        with ThreadPoolExecutor(1) as thread:  # a first call is slow, but holds up no Python
            answered = thread.submit(_answered_requests, endpoints, description)
            archive.write_out(self.draft.path, verbose=False)
        requests = answered.result()
        adapt_to_tf_serving(self.draft, requests)
        write_warmup(self.draft, requests)
        files = [SAVED_MODEL, *self.draft.files_in(["assets", "variables"])]
        proof = {"crc32c": {name: (self.draft / name).checksum() for name in files}}
        (self.draft / DESCRIPTION).write(replace(description, proof=proof).to_json())


def _features(
    served: ServedFeatures, description: Description, decoding: Decoding
) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """A module with each signature's function to the features, what each takes, and the
    functions that the server calls, with the tallies, if there are any.

    After the features come the keys that `decode` needs, if a label is scaled per key.
    """

    def front(signature: str, request: Any) -> tuple[list[tf.Tensor], dict[str, tf.Tensor]]:
        features, tallies = served.tallied(raw := from_request(signature, request, description))
        return [*served.checked(features).values(), *decoding.key_rows(raw)], tallies

    specs: dict[str, Any] = {
        TYPED: input_specs(description.input_columns),
        TEXT: input_specs(description.input_columns, "string"),
        EXAMPLES: tf.TensorSpec([None], tf.string, "examples"),
    }
    parts, fronts = tf.Module(), {}
    for name, spec in specs.items():
        own = functools.partial(front, name)
        if served.vocabularies and name != TEXT:
            own = fronts[name] = _concrete(own, spec)
        setattr(parts, PARTS[name], _concrete(lambda x: own(x)[0], spec))  # noqa: B023 - traced now
    parts.resources = [*served.resources(), *decoding.resources]
    return parts, specs, fronts


def _tallied(parts: Any, front: Any, spec: Any) -> dict[str, Any]:
    def outputs(request: Any) -> dict[str, tf.Tensor]:
        features, tallies = front(request)
        return parts.predict(features) | tallies

    return {"features": front, "outputs": _concrete(outputs, spec)}


def _concrete(function: Callable[[Any], Any], spec: Any) -> Any:
    """Saving would trace a tf.function again."""
    return traced(function, spec).get_concrete_function()


def _endpoint(parts: Any, signature: str, spec: Any) -> Any:
    return _concrete(lambda request: parts.predict(getattr(parts, PARTS[signature])(request)), spec)


def _answered_requests(
    endpoints: Mapping[str, Callable[[Any], Any]], description: Description
) -> dict[str, Request]:
    """A made-up row for each signature that doesn't fail on it."""
    columns, requests = description.input_columns, {}
    values = made_up_row(description)
    cells = {name: spelled(values[name], c.kind, c.spelling) for name, c in columns.items()}
    for signature, endpoint in endpoints.items():
        request = as_request(signature, cells if signature == TEXT else values, columns)
        tensors = as_tensors(request)
        with contextlib.suppress(tf.errors.OpError):
            endpoint(tensors["examples"] if signature == EXAMPLES else tensors)
            requests[signature] = request
    return requests
