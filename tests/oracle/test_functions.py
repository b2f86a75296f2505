"""Every public analyzer and mapper gives in skewless what it gives in tf.Transform's pipeline."""

import gzip
import inspect
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import tensorflow_transform as tft
from plain_tft import plain_tft
from tft_cases import (
    CITIES,
    ONE_PASS,
    SCHEMA,
    SEVERAL_PASSES,
    SPECS,
    THROUGH_BEAM,
    as_instance,
    function_of,
    listed,
    rows,
)

import skewless
from skewless.columns.arrays import arrow_type
from skewless.runtime.description import Description
from skewless.runtime.export.onnx_engine import run_on_columns
from skewless.serving.export.pruning import ServedFeatures
from skewless.serving.onnx.features import IS_VALID, convert_features
from skewless.transforms.onnx.session import open_session
from skewless.transforms.raw import flat_values
from support import stored

TRAIN, NEW = rows(400, seed=1), rows(40, seed=2, cities=["Accra", *CITIES])
GROUPS = {"one pass": ONE_PASS, "several passes": SEVERAL_PASSES, "beam": THROUGH_BEAM}
NOT_IN_A_FUNCTION = {"get_analyze_input_columns", "get_transform_input_columns"}
BY_L_MOMENTS = {"tukey_location", "tukey_scale", "tukey_h_params", "scale_to_gaussian"}
"""tf.Transform estimates these from each batch's own moments, so they vary with the batches."""


def test_every_public_function_has_a_case():
    public = {
        name
        for module in (tft, tft.experimental)
        for name, _ in inspect.getmembers(module, inspect.isfunction)
        if not name.startswith("_")
    }
    assert public == NOT_IN_A_FUNCTION.union(*GROUPS.values())


class Both:
    def __init__(self, cases, folder):
        parts = [*(row | {"part": "train"} for row in TRAIN), *(r | {"part": "new"} for r in NEW)]
        (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in parts))
        job = {
            "source": {"path": str(folder / "rows.jsonl"), "range_bytes": 20_000},
            "schema": SCHEMA,
            "splits": {"column": "part"},
            "preprocessing_fn": function_of(cases),
            "input_tensors": {name: "flat" for name in SCHEMA if " " not in SCHEMA[name]},
            "output": {"path": str(folder / "ours"), "shards": 1},
        }
        self.cases = cases
        self.output, self.plain_folder = skewless.run(job), folder / "plain"
        train, new = stored(self.output), stored(self.output, "new")
        self.ours = {name: train[name] + new[name] for name in train}
        train, new = ([as_instance(row) for row in part] for part in (TRAIN, NEW))
        self.plain = plain_tft(
            function_of(cases), SPECS, train, self.plain_folder, new, cases is THROUGH_BEAM
        )

    def assert_same(self, name, form):
        keys = {key for key in self.plain if key.startswith(f"{name} {form} 0")}
        assert keys
        for key in (key for key in self.plain if key.rsplit(" ", 1)[0] == f"{name} {form}"):
            ours, plain = self.ours[key], self.plain[key]
            assert list(map(len, ours)) == list(map(len, plain))
            ours, plain = ([value for row in side for value in row] for side in (ours, plain))
            if isinstance(plain[0], float):
                gap = 0.01 if name in BY_L_MOMENTS else 2e-5
                np.testing.assert_allclose(ours, plain, rtol=gap, atol=gap, err_msg=key)
            else:
                assert ours == plain, key


@pytest.fixture(scope="module")
def both(request, tmp_path_factory):
    """A group's cases are one function, which each side runs once."""
    return Both(GROUPS[request.param], tmp_path_factory.mktemp("both"))


@pytest.mark.parametrize("both", GROUPS, indirect=True)
def test_the_values_are_the_same(both, subtests):
    for name, form, _ in listed(both.cases):
        with subtests.test(f"{name} {form}"):
            both.assert_same(name, form)


@pytest.mark.parametrize("both", GROUPS, indirect=True)
def test_the_values_are_the_same_in_onnx(both):
    manifest = both.output.manifest
    names = [name for name in manifest.inputs if not name.startswith("apply_pyfunc")]
    about, folder = Description.of(manifest, names, False), f"{both.output.path}/transform_fn"
    served = ServedFeatures(manifest, folder, about)
    flat = convert_features(
        manifest, served, about, lambda x: {n: flat_values(x[n]) for n in names}
    )
    table = pa.Table.from_pylist([*TRAIN, *NEW])
    columns = {
        n: table[n].combine_chunks().cast(arrow_type(c.kind))
        for n, c in about.input_columns.items()
    }
    results = run_on_columns(open_session(flat.model.SerializeToString()), columns, about)
    assert results[IS_VALID].all()
    for name in names:
        [key] = both.plain.keys() & {name, f"{name}$ragged_values", f"{name}$sparse_values"}
        ours, plain = results[name].ravel(), [value for row in both.plain[key] for value in row]
        if ours.dtype.kind == "f":
            gap = 0.01 if name.split()[0] in BY_L_MOMENTS else 2e-5
            np.testing.assert_allclose(ours, plain, rtol=gap, atol=gap, err_msg=name)
        else:
            assert ours.tolist() == plain, name


def files_in(folder):
    return {
        file.name: gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        for file in Path(folder, "transform_fn/assets").iterdir()
    }


def statistics_by_key(text):
    pairs = (line.split(" ", 1) for line in text.decode().splitlines())
    return {(key, i): float(n) for cells, key in pairs for i, n in enumerate(cells.split(","))}


@pytest.mark.parametrize("both", GROUPS, indirect=True)
def test_the_files_and_the_schema_are_the_same(both):
    ours, plain = files_in(both.output.path), files_in(both.plain_folder)
    assert ours.keys() == plain.keys()
    for name in ours:
        if name.endswith("per_key"):  # sums of floats, which depend on the batches
            assert statistics_by_key(ours[name]) == pytest.approx(
                statistics_by_key(plain[name]), 1e-5
            )
        else:
            assert ours[name] == plain[name], name
    ours, plain = (tft.TFTransformOutput(str(p)) for p in (both.output.path, both.plain_folder))
    assert ours.transformed_feature_spec() == plain.transformed_feature_spec()
    assert ours.transformed_domains() == plain.transformed_domains()


@pytest.mark.parametrize("both", GROUPS, indirect=True)
def test_only_what_needs_beam_gets_it_and_is_named(both):
    notes = "".join(text for text in both.output.manifest.warnings if "AnalyzeDataset" in text)
    causes = ["mutual information", "key_fn", *list(THROUGH_BEAM)[1:]]
    assert [cause in notes for cause in causes] == [both.cases is THROUGH_BEAM] * len(causes)
    assert bool(notes) == (both.cases is THROUGH_BEAM)


def test_dependent_analyzers_that_stall_the_local_runner_still_run_through_beam(run):
    forms, data = {"fare": "flat", "miles": "flat"}, pa.Table.from_pylist(TRAIN)
    job = {"preprocessing_fn": function_of(SEVERAL_PASSES), "input_tensors": forms}
    through_beam = stored(run(data, SCHEMA, None, analyzers="beam", **job))
    for name, values in stored(run(data, SCHEMA, None, name="scanned", **job)).items():
        np.testing.assert_allclose(
            np.concatenate(through_beam[name]), np.concatenate(values), atol=1e-4
        )
