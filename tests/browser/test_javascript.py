"""One ONNX export in Node and in Chromium, by the manual's own files. See `make test-browser`."""

import functools
import json
import shutil
import subprocess
from http.server import SimpleHTTPRequestHandler

import lightgbm
import numpy as np
import pytest
from playwright.sync_api import expect
from ruamel.yaml import YAML

import skewless
from made_up_adult import write_adult
from support import ROOT, serving

pytestmark = pytest.mark.without_beam


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the examples' files, and for each export what its records stand for."""
    folder = tmp_path_factory.mktemp("site")
    rows = write_adult(folder / "data/adult")
    job = YAML(typ="safe").load(ROOT / "examples/adult.yaml")
    job["splits"]["files"] = {key: str(folder / x) for key, x in job["splits"]["files"].items()}
    job["features"] |= {
        name: {"from": "native_country", "ops": ops}
        for name, ops in {
            "country": [{"vocabulary": {"top_k": 2, "oov_buckets": 50}}],
            "words": ["lower", "tokenize", {"vocabulary": {"oov_buckets": 50}}, {"pad": 3}],
        }.items()
    }
    output = skewless.run(job, output=folder / "out")
    model = lightgbm.LGBMClassifier(verbose=-1).fit(*output.to_matrix("train"))
    output.export(model, folder / "trees", decode=True)
    output.export(None, folder / "features", format="onnx")

    for row in rows[::2]:
        row["native_country"] = f"  {row['native_country']} "
        row["workclass"] = None if row["workclass"] == "?" else row["workclass"]
    records = output.to_pandas("eval", output.features)
    assert len(records) == len(rows) and records["country"].nunique() > 8
    chances = model.predict_proba(output.to_matrix("eval")[0])
    names = np.array(output.vocabulary("income"))
    expected = {
        "trees": {"predictions": chances, "label": names[chances.argmax(1)]},
        "features": {n + "$out" * (n in rows[0]): np.stack(x) for n, x in records.items()},
    }
    for name in expected:
        (folder / name / "request.json").write_text(json.dumps({"instances": rows}))
        (folder / name / "node_modules").symlink_to(ROOT / ".tools/javascript/node_modules")
        for file in ("predict_in_node.mjs", "predict_in_browser.html"):
            shutil.copy(ROOT / "examples" / file, folder / name)
    return folder, expected


def assert_printed(text, expected):
    printed = dict(line.split(": ") for line in text.splitlines())
    assert set(printed.pop("valid").split()) == {"1"}
    assert printed.keys() == expected.keys()
    for name, values in expected.items():
        found = np.array(printed[name].split()).astype(values.dtype).reshape(values.shape)
        if values.dtype.kind == "f":
            np.testing.assert_allclose(found, values, 1e-6, 1e-6, err_msg=name)
        else:
            np.testing.assert_array_equal(found, values, name)


@pytest.mark.parametrize("export", ["trees", "features"])
def test_node_gives_what_the_records_hold(site, export, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    folder, expected = site
    command = ["node", "predict_in_node.mjs", "model.onnx", "request.json"]
    printed = subprocess.check_output(command, cwd=folder / export, text=True, timeout=120)
    assert_printed(printed, expected[export])


@pytest.mark.parametrize("export", ["trees", "features"])
def test_chromium_gives_what_the_records_hold(site, export, browser):
    folder, expected = site
    page, errors, elsewhere = browser.new_page(), [], []
    with serving(functools.partial(SimpleHTTPRequestHandler, directory=folder / export)) as server:
        page.route(
            lambda url: not url.startswith(server.url),
            lambda route: (elsewhere.append(route.request.url), route.abort()),
        )
        page.on("pageerror", errors.append)
        page.goto(f"{server.url}/predict_in_browser.html")
        try:
            expect(page.locator("#answer")).to_contain_text("valid", timeout=60_000)
        finally:
            assert (errors, elsewhere) == ([], [])
        assert_printed(page.inner_text("#answer"), expected[export])
