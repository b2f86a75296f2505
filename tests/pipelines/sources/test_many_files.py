"""A source of many small files."""

import json

import skewless
from skewless.cli.printing import print_counts


def test_files_that_were_read_alike_are_listed_once(tmp_path, capsys):
    (data := tmp_path / "data").mkdir()
    for n in range(300):
        (data / f"{n:03}.csv").write_text("x;y\n1;2\n" if n in (7, 9) else "x,y\n1,2\n")
    job = {"source": {"path": str(data)}, "schema": {"x": "int", "y": "int"}}
    output = skewless.run(job | {"features": {"x": []}}, output=tmp_path / "out")
    text = (tmp_path / "out/manifest.json").read_text()
    assert list(json.loads(text)["detected"]) == [f"{data}/000.csv", f"{data}/007.csv"]
    assert "299.csv" not in text
    assert output.manifest.to_json().decode() == text
    for name, delimiter in [("000", ","), ("008", ","), ("009", ";")]:
        assert output.manifest.detected[f"{data}/{name}.csv"]["delimiter"] == delimiter
    print_counts(output.manifest)
    commas, semicolons = capsys.readouterr().out.splitlines()[-2:]
    assert commas.endswith('"," (298 files).') and semicolons.endswith('";" (2 files).')
