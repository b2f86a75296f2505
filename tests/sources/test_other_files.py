"""The files of a folder that aren't named as its data: no row is lost, and none is read twice."""

import gzip
import io
import json
import pickle
import tarfile
import zipfile

import pandas as pd
import pytest
from PIL import Image

from skewless import DataError
from skewless.cli.main import main
from support import Read

SCHEMA = {"x": "int", "y": "int"}
JAN, FEB = b"x,y\n1,0\n2,0\n", b"x,y\n3,0\n4,0\n"
FRAME = pd.read_csv(io.BytesIO(FEB))
PACKED = gzip.compress(JAN)
WORKBOOK = {"xl/workbook.xml": b""}


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for name, data in members.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def picture(shade=0):
    Image.new("L", (2, 2), shade).save(file := io.BytesIO(), "png")
    return file.getvalue()


def filled(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def cases(*folders):
    return pytest.mark.parametrize("files", folders, ids=" ".join)


@cases(
    {"feb.csv.zip": zipped({"feb.csv": FEB})},
    {"FEB.ZIP": zipped({"d/FEB.CSV": FEB, "__MACOSX/d/._FEB.CSV": b"?"})},
    {"feb.tgz": tarred({"feb.csv": FEB})},
    {"feb.csv.tar.gz": tarred({"feb.csv": FEB})},
    {"FEB.TSV.GZ": gzip.compress(FEB)},
    {"later/jan.csv.zip": zipped({"jan.csv": FEB})},
    {"later/jan.csv.gz": gzip.compress(FEB)},
    {"feb.zip": zipped({"feb.csv": FEB}), "feb.csv.gz": gzip.compress(FEB)},
)
def test_a_packed_part_among_plain_ones_is_read(tmp_path, files):
    result = Read(filled(tmp_path, {"jan.csv": JAN} | files), SCHEMA)
    assert sorted(result.columns["x"]) == [1, 2, 3, 4]
    assert len(result.warnings) == len(files) - 1


@pytest.mark.parametrize("pattern", ["", "**"])
@cases(
    {"jan.zip": zipped({"jan.csv": JAN})},
    {"jan.zip": zipped({"export.csv": JAN})},
    {"archive.zip": zipped({"export.csv": JAN})},
    {"jan.csv.gz": gzip.compress(JAN)},
    {"raw/jan.csv.gz": gzip.compress(JAN)},
    {"raw/all.zip": zipped({"d/jan.csv": JAN, "d/feb.csv": FEB, "README.md": b"Hello"})},
    {"all.tar.gz": tarred({"jan.csv": JAN, "feb.csv": FEB})},
)
def test_what_a_file_was_unpacked_from_is_not_read_again(tmp_path, files, pattern):
    result = Read(filled(tmp_path, {"jan.csv": JAN, "feb.csv": FEB} | files) / pattern, SCHEMA)
    assert sorted(result.columns["x"]) == [1, 2, 3, 4]


def test_equal_files_in_two_partitions_are_no_copies(tmp_path):
    filled(tmp_path, {"k=1/a.csv": JAN, "k=2/a.csv.zip": zipped({"a.csv": JAN})})
    assert Read(tmp_path, {"x": "int", "k": "int"}).columns["k"] == [1, 1, 2, 2]


@cases(
    {"jan.csv.gz": PACKED, "all.tar.gz": tarred({"jan.csv.gz": PACKED})},
    {"jan.csv.zip": zipped({"jan.csv": JAN}), "docs.zip": zipped({"a.pdf": b"", "b.pdf": b""})},
    {"jan.csv.zip": zipped({"jan.csv": JAN}), "jan.csv.gz": gzip.compress(JAN)},
)
def test_a_folder_with_no_plain_file(tmp_path, files):
    assert Read(filled(tmp_path, files), SCHEMA).columns["x"] == [1, 2]


def test_a_note_does_not_stand_in_for_zipped_data(tmp_path):
    filled(tmp_path, {"README.txt": b"Hello", "jan.zip": zipped({"jan.csv": JAN})})
    assert Read(tmp_path, SCHEMA).columns["x"] == [1, 2]


@cases(
    {"feb.parquet": FRAME.to_parquet()},
    {"feb.parquet": FRAME.to_parquet()[:-9]},
    {"feb.jsonl": FRAME.to_json(orient="records", lines=True).encode()},
    {"feb.json": FRAME.rename(columns=str.upper).to_json(orient="records").encode()},
    {"feb.zip": zipped({"feb.parquet": FRAME.to_parquet()})},
    {"feb.txt": FEB},
    {"feb.dat": FEB},
    {"feb.text": FRAME.to_json(orient="records", lines=True).encode()},
    {"feb.pkl": pickle.dumps(FRAME)},
    {"part-00001": FEB},
    {"feb.gz": gzip.compress(FEB)},
    {"jan.csv.1": b"3,0\n"},
    {"feb.csv.br": b"\1\2"},
    {"feb.7z": b"7z\xbc\xaf\0"},
    {"feb.xlsx": zipped(WORKBOOK)},
    {"all.zip": zipped({"jan.csv": JAN, "feb.csv": FEB})},
    {"feb.zip": zipped({"feb.csv": FEB})[:-30]},
    {"jan.csv.zip": zipped({"jan.csv": FEB})},
    {"jan.zip": zipped({"jan.csv": FEB})},
    {"archive.zip": zipped({"export.csv": JAN.replace(b"\n", b"\r\n")})},
    {"jan.csv.gz": gzip.compress(JAN + b"3,0\n")},
)
def test_a_file_that_may_hold_more_rows_stops_the_run(tmp_path, files):
    rows = JAN + b"\n" * 9000  # so that most of the bytes are CSV
    is_other_version = next(iter(files)) in ("jan.csv.gz", "all.zip")
    filled(tmp_path, {"jan.csv": JAN if is_other_version else rows} | files)
    with pytest.raises(DataError, match=rf"{next(iter(files))}: .*source\.path"):
        Read(tmp_path, SCHEMA)
    assert Read(tmp_path / "*.csv", SCHEMA).columns["x"] == [1, 2]


def test_a_tar_archive_of_several_new_files_stops_the_run(tmp_path):
    filled(tmp_path, {"jan.csv": JAN, "feb.tgz": tarred({"feb.csv": FEB, "mar.csv": FEB})})
    with pytest.raises(DataError, match=r"feb\.tgz: this is a tar archive of .*Unpack it"):
        Read(tmp_path, SCHEMA)


def test_files_that_hold_no_rows_of_the_source_pass(tmp_path):
    others = {
        **dict.fromkeys(["README", "LICENSE.txt", "notes.md", "load.py"], b"x and y\nare ints\n"),
        **dict.fromkeys(["jan.csv.md5", "SHA256SUMS"], b"0f3a  jan.csv\n"),
        **dict.fromkeys(["_SUCCESS", "empty.parquet"], b""),
        **dict.fromkeys([".jan.csv.crc", "_temporary/a.csv", "jan.csv.bak", "jan.csv~"], JAN),
        **dict.fromkeys(["data_dictionary.xlsx", "jan.xlsx"], zipped(WORKBOOK)),
        "guide.pdf": b"%PDF-1.4",
        "scaler.pkl": pickle.dumps({"x": 1.5, "y": 0}),
        "Thumbs.db": b"\xd0\xcf\x11\xe0\0",
        "plot.png": picture(),
        "pictures.zip": zipped({"a.png": picture(), "b.png": picture()}),
        "types.json": json.dumps(SCHEMA).encode(),
        "about.json": b'{"rows": 2, "tags": ["a"]}',
        "stores.parquet": FRAME.rename(columns={"y": "town"}).to_parquet(),
        "old/sample.parquet": FRAME.to_parquet(),
        "old/transform_fn/saved_model.pb": b"\1",
    }
    result = Read(filled(tmp_path, {"jan.csv": JAN + b"\n" * 9000} | others), SCHEMA)
    assert (result.columns["x"], len(result.warnings)) == ([1, 2], 1)


def test_a_part_with_no_header_stops_the_run(tmp_path):
    filled(tmp_path, {"a.csv": b"x,y,z\n1,0,a\n", "b.txt": b"2,0,b\n3,0,c\n4,0,d\n"})
    with pytest.raises(DataError, match=r"b\.txt: .* a part with no header"):
        Read(tmp_path, SCHEMA)


def test_a_datasets_description_is_no_data(tmp_path):
    about = b'{"x": 7, "y": 7}'
    filled(tmp_path / "a", {"a.jsonl": b'{"x": 1, "y": 0}', "dataset-metadata.json": about})
    filled(tmp_path / "b", {"a.csv": JAN, "dataset_info.json": b'{"a": 1}'})
    assert [Read(tmp_path / name, SCHEMA).columns["x"] for name in "ab"] == [[1], [1, 2]]


def test_source_format_chooses_between_two_formats(tmp_path):
    filled(tmp_path, {"jan.csv": JAN, "feb.parquet": FRAME.to_parquet()})
    assert Read(tmp_path, SCHEMA, format="csv").columns["x"] == [1, 2]
    assert Read(tmp_path, SCHEMA, format="parquet").columns["x"] == [3, 4]
    with pytest.raises(DataError, match=r"feb\.txt: "):
        Read(filled(tmp_path, {"feb.txt": FEB}), SCHEMA, format="csv")


def test_files_without_a_header_and_lines_of_text(tmp_path):
    settings = {"header": False, "column_names": ["x", "y"]}
    filled(tmp_path / "table", {"a.csv": b"1,0\n", "run.sh": b"cd data\nls\n"})
    assert Read(tmp_path / "table", SCHEMA, **settings).columns["x"] == [1]
    with pytest.raises(DataError, match=r"b\.dat: "):
        Read(filled(tmp_path / "table", {"b.dat": b"2,0\n"}), SCHEMA, **settings)
    filled(tmp_path / "text", {"a.txt": b"one\n", "run.sh": b"ls\n"})
    assert Read(tmp_path / "text", {"line": "string"}).columns["line"] == ["one"]
    with pytest.raises(DataError, match="part-1: "):
        Read(filled(tmp_path / "text", {"part-1": b"two\n"}), {"line": "string"})


@cases({"more.zip": zipped({"cat/2.png": picture(9)})}, {"cat/2": picture(9)})
def test_images_that_would_be_left_out_stop_the_run(tmp_path, files):
    images = {"cat/1.png": picture(), "dog/1.png": picture(1)}
    filled(tmp_path, images | {"all.zip": zipped(images), "labels.csv": b"a\n", "cat/a.db": b"\1"})
    assert len(Read(tmp_path, {"path": "string"}).columns["path"]) == 2
    with pytest.raises(DataError, match=f"{next(iter(files))}: "):
        Read(filled(tmp_path, files), {"path": "string"})


def test_init_compares_with_the_columns_of_the_data(tmp_path, capsys):
    data = filled(tmp_path / "data", {"jan.csv": JAN, "other.jsonl": b'{"z": 1}\n'})
    assert not main(["init", str(data), "-o", str(tmp_path / "a.yaml")])
    filled(data, {"feb.txt": FEB})
    assert main(["init", str(data), "-o", str(tmp_path / "b.yaml")])
    assert "feb.txt: " in capsys.readouterr().err
