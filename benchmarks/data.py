"""Synthetic data and jobs for the benchmarks. Each function writes once, and returns a job."""

import io
from pathlib import Path
from typing import Any

import make_clicks
import make_payments
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from PIL import Image
from ruamel.yaml import YAML

Job = dict[str, Any]

PHOTO_SIDE = 128


def draft_of(path: Path) -> Path:
    return path.with_name(f"draft-{path.name}")


def _write_csv(path: Path, blocks: Any) -> None:
    with draft_of(path).open("wb") as file:
        for index, table in enumerate(blocks):
            pyarrow.csv.write_csv(
                table,
                file,
                pyarrow.csv.WriteOptions(include_header=not index, quoting_style="none"),
            )
    draft_of(path).rename(path)


def clicks(folder: Path, rows: int) -> Job:
    path = folder / f"clicks-{rows}.csv"
    if not path.exists():
        make_clicks.write(rows, draft_of(path))
        draft_of(path).rename(path)
    job = YAML(typ="safe").load(Path(__file__).with_name("clicks.yaml"))
    return job | {"source": {"path": str(path)}}


def payments(folder: Path, rows: int, hot: float) -> Job:
    path = folder / f"payments-{rows}-{hot}.parquet"
    if not path.exists():
        make_payments.write(rows, draft_of(path), hot)
        draft_of(path).rename(path)
    job = YAML(typ="safe").load(Path(__file__).with_name("payments.yaml"))
    return job | {"source": {"path": str(path)}}


def wide(folder: Path, features: int) -> Job:
    """2,000 rows. Half of the columns are numbers, and half are tokens."""
    path, rng = folder / f"wide-{features}.csv", np.random.default_rng(0)
    numbers, words = ([f"{kind}{i}" for i in range(features // 2)] for kind in "nw")
    if not path.exists():
        columns = {name: rng.normal(size=2000).round(3) for name in numbers}
        columns |= {w: make_clicks.categories(rng, 2000, 1 + i % 26) for i, w in enumerate(words)}
        _write_csv(path, [pa.table(columns)])
    return {
        "source": {"path": str(path)},
        "schema": dict.fromkeys(numbers, "float") | dict.fromkeys(words, "optional string"),
        "features": {
            "{}_z": {"each": numbers, "ops": ["z_score"]},
            "{}_id": {"each": words, "ops": ["vocabulary"]},
        },
    }


def keyed(folder: Path, rows: int, keys: int, ops: dict[str, Any]) -> Job:
    """Every key is as frequent as any other. `ops` has each feature's column and op."""
    path, rng = folder / f"keys-{rows}-{keys}.csv", np.random.default_rng(0)
    if not path.exists():
        numbers = pa.array(rng.permutation(rows) % keys).cast(pa.string())
        columns = {"key": pc.binary_join_element_wise("user-", numbers, "")}
        columns |= {"x": rng.lognormal(2, 1, rows).round(3), "y": rng.integers(0, 2, rows)}
        _write_csv(path, [pa.table(columns)])
    features = {name: {"from": column, "ops": [op]} for name, (column, op) in ops.items()}
    return {
        "source": {"path": str(path)},
        "schema": {"key": "string", "x": "float", "y": "bool"},
        "features": features | {"y": []},
        "label": "y",
    }


def tokens(folder: Path) -> tuple[Job, list[str]]:
    """20M distinct tokens, of which 1,000 recur a known number of times. Also their true order."""
    path, frequent = folder / "tokens.csv", np.arange(1000) * 19_997
    counts = np.arange(1000) + 2

    def named(numbers: np.ndarray) -> pa.Array:
        return pc.binary_join_element_wise("token-", pa.array(numbers).cast(pa.string()), "")

    if not path.exists():
        numbers = np.concatenate([np.arange(20_000_000), np.repeat(frequent, counts - 1)])
        np.random.default_rng(0).shuffle(numbers)
        _write_csv(
            path, (pa.table({"token": named(block)}) for block in np.array_split(numbers, 20))
        )
    job = {
        "source": {"path": str(path)},
        "schema": {"token": "string"},
        "features": {"token": [{"vocabulary": {"top_k": 1000}}]},
    }
    return job, named(frequent[::-1]).tolist()


def documents(folder: Path) -> Job:
    """200,000 documents of 20 to 180 words, drawn by Zipf's law from 100,000."""
    path, rng = folder / "documents.csv", np.random.default_rng(0)
    if not path.exists():
        letters = np.array(list("etaoinshrdlucmfwyp"))
        words = ["".join(rng.choice(letters, rng.integers(2, 9))) for _ in range(100_000)]
        words = [word.title() + "." if i % 9 == 4 else word for i, word in enumerate(words)]
        offsets = np.append(0, np.cumsum(rng.integers(20, 181, 200_000)))
        ranks = (100_000 ** rng.random(offsets[-1])).astype(np.int64) - 1
        lists = pa.ListArray.from_arrays(offsets.astype(np.int32), pa.array(words).take(ranks))
        _write_csv(path, [pa.table({"text": pc.binary_join(lists, " ")})])
    ops = ["lower", "tokenize", {"vocabulary": {"top_k": 20_000}}, {"pad": 128}]
    return {"source": {"path": str(path)}, "schema": {"text": "string"}, "features": {"text": ops}}


def short_texts(folder: Path, op: str, longest: int) -> Job:
    """30,000 texts of 2 words, and amid them one of `longest`. There are 1,000 distinct words."""
    path, rng = folder / f"short-texts-{longest}.csv", np.random.default_rng(0)
    if not path.exists():
        lengths = [2] * 15_000 + [longest] + [2] * 15_000
        texts = [" ".join(f"w{n}" for n in rng.integers(0, 1000, length)) for length in lengths]
        _write_csv(path, [pa.table({"text": texts})])
    ops = ["tokenize", "vocabulary", op]
    return {"source": {"path": str(path)}, "schema": {"text": "string"}, "features": {"text": ops}}


def with_bad_rows(folder: Path, fault: str | None, rows: int) -> Job:
    """With a fault, 30% of the rows have a `type` that is wrong, or a `cell` more."""
    path, rng = folder / f"bad-{fault}.csv", np.random.default_rng(0)
    if not path.exists():
        numbers = rng.integers(0, [10**6, 6, 1000], (rows, 3)).tolist()
        marks = np.where(rng.random(rows) < 0.3, {"type": " km", "cell": ",1"}.get(fault, ""), "")
        lines = (f"{x / 100}{m},c{c},{n}\n" for (x, c, n), m in zip(numbers, marks, strict=True))
        path.write_text("x,c,n\n" + "".join(lines))
    return {
        "source": {"path": str(path), "max_rejects": 0.5},
        "schema": {"x": "float", "c": "string", "n": "int"},
        "features": {"x": ["z_score"], "c": ["vocabulary"], "n": []},
    }


def photos(folder: Path) -> Job:
    """20,000 JPEGs of 200 to 640 pixels a side, in 10 classes: 500 pictures, 40 copies of each."""
    path, rng = folder / "photos", np.random.default_rng(0)
    if not path.exists():
        for number in range(500):
            width, height = rng.integers(200, 641, 2).tolist()
            coarse = Image.fromarray(rng.integers(0, 256, (12, 12, 3), np.uint8))
            smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
            grainy = (smooth + rng.normal(0, 12, (height, width, 1))).clip(0, 255).astype(np.uint8)
            Image.fromarray(grainy).save(encoded := io.BytesIO(), "JPEG", quality=90)
            (home := draft_of(path) / f"class{number % 10}").mkdir(parents=True, exist_ok=True)
            for copy in range(40):
                (home / f"{number}-{copy}.jpg").write_bytes(encoded.getvalue())
        draft_of(path).rename(path)
    return {
        "source": {"path": str(path), "format": "images"},
        "features": {
            "image": [{"resize": [PHOTO_SIDE, PHOTO_SIDE]}, "normalize"],
            "label": ["vocabulary"],
        },
        "label": "label",
    }
