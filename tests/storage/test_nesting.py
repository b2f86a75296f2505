"""What skewless wrote is never broken by a write inside it."""

import shutil

import keras
import pytest

import skewless
from skewless.storage.disk import LocalPath
from skewless.storage.nesting import check_outside
from skewless.storage.publishing import publishing
from support import ROOT, numbers_job, snapshot, trips

EXPORT = ROOT / "tests/release/format1/keyed/export"


@pytest.fixture
def folders(copy, tmp_path):
    (tmp_path / "predictions").mkdir()
    (tmp_path / "predictions/_skewless.json").write_text('{"libraries": {"skewless": "1"}}')
    export = shutil.copytree(EXPORT, tmp_path / "export")
    return {"output": copy, "export": export, "folder of predictions": tmp_path / "predictions"}


def test_no_output_goes_into_another_folder_of_ours(folders, trips_output, tmp_path):
    job, export = numbers_job(tmp_path, 5), skewless.load_export(EXPORT)
    before = snapshot(tmp_path)
    for noun, folder in folders.items():
        (link := tmp_path / f"link to {noun}").symlink_to(folder)
        for target in (folder / "a/b", link / "a"):
            refusal = f"inside the skewless {noun} {folder}\\."
            with pytest.raises(skewless.OutputError, match=refusal):
                skewless.run(job, output=target)
            with pytest.raises(skewless.OutputError, match=refusal):
                trips_output.apply(trips(5), target)
            with pytest.raises(skewless.OutputError, match=refusal):
                export.predict_files(job["source"]["path"], target)
        link.unlink()
    assert snapshot(tmp_path) == before


def test_an_export_a_model_or_a_report_stays_out_of_their_parts(folders, trips_output, tmp_path):
    (tmp_path / "copy/eval").rename(tmp_path / "elsewhere")
    (tmp_path / "copy/eval").symlink_to(tmp_path / "elsewhere")
    before = snapshot(tmp_path)
    for path in ("copy/transform_fn", "copy/eval/1", "export/assets/1", "predictions/1"):
        with pytest.raises(skewless.OutputError, match="inside the skewless"):
            trips_output.export(None, tmp_path / path, overwrite=True)
    with pytest.raises(skewless.OutputError, match="inside the skewless"):
        trips_output.drift(trips(5), report=tmp_path / "copy/report.html")
    with pytest.raises(skewless.OutputError, match="inside the skewless"):
        trips_output.save_model(keras.Sequential(), tmp_path / "copy/train/model.keras")
    assert snapshot(tmp_path) == before
    for path in ("copy/serving/1", "copy/drift.html", "export/2"):
        check_outside(LocalPath(str(tmp_path / path)), may_adjoin=True)


@pytest.mark.parametrize("manifest", ["unreadable", "a copy", "[1]", '{"libraries": []}'])
def test_a_manifest_above_that_is_no_output_is_passed_over(copy, monkeypatch, manifest):
    def refuse(*_):
        raise PermissionError

    if manifest == "unreadable":
        monkeypatch.setattr(LocalPath, "read", refuse)
    elif manifest == "a copy":
        shutil.rmtree(copy / "transform_fn")
    else:
        (copy / "manifest.json").write_text(manifest)
    with publishing(LocalPath(str(copy / "inner")), overwrite=False):
        pass
