"""Mutates small inputs of our own, and expects a result or a SkewlessError from every parser.

Usage: fuzz.py SECONDS [FIRST_SEED] [expr]. A failure prints its seed. With `expr`, it tries only
expressions.
"""

import faulthandler
import gzip
import random
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa

from skewless import SkewlessError
from skewless.columns.arrays import arrow_type
from skewless.inference.job_writer import draft_job
from skewless.pipelines.jobs import load_job
from skewless.transforms.evaluation import Evaluation
from skewless.transforms.fitted import FittedSteps
from skewless.transforms.raw import raw_tensors
from support import ROOT, Read

SCALARS = {
    "n": "int",
    "s": "optional string",
    "x": "optional float",
    "t": "optional timestamp",
    "b": "optional bool",
}
SOURCES = [
    (
        "a.csv",
        SCALARS,
        'n,s,x,t,b\n1,"a,""b\n",2.5,2025-03-14,yes\n2, é ,"1,234",14/03/2025 2:30 PM,0\n3,,NA,5 '
        "Mar 25,\n",
    ),
    (
        "a.csv",
        SCALARS,
        "Title\r\n\r\nN;S;X;T;B\r\n1.200;서울;1.234,5;14.03.2025;true\r\n;;;;\r\n-4;x;1e3;1741910400;n\r\n",
    ),
    ("a.csv", {"n": "optional int"}, 'n\n1\n\n"2"\n'),
    (
        "a.jsonl",
        SCALARS | {"u.v": "list of list of int"},
        '{"n":1,"s":"a","x":0.5,"u":{"v":[[1],[]]}}\n{"n":2,"t":"2025-01-01","b":true,"u":null}\n',
    ),
    ("a.json", SCALARS, '[\n{"n":1,"s":"a\\"]"},\n{"n":"2","x":0.5,"b":true}\n]'),
    ("a.json", {"n": "int", "s": "string"}, '{"n":{"0":1,"1":2},"s":{"0":"a","1":"b"}}'),
    ("a.json", {"n": "int"}, '{"columns":["n"],"data":[[1],[2]]}'),
    (
        "a.csv",
        {"v": "list of string", "m": "list of list of int"},
        "v,m\n\"['a', 'b\\n']\",\"[array([1, 2]) array([])]\"\n[],[[3]]\n",
    ),
    ("escaped.csv", SCALARS, 'n,s,x,t,b\n1,"a\\"\\\\",\\N,,\n2,b\\,\\\nc,,,\n'),
    ("a.txt", {"line": "string"}, "one\r\ntwo\n"),
]
WHERE = b"not (n > 1 or s in [a, 'b']) and n is not missing"
JOBS = [path.read_bytes() for path in sorted(ROOT.glob("examples/*.yaml")) if path.stem != "criteo"]
PIECES = [
    *(bytes([c]) for c in b"\"',;\t|\n\r \0\xff[]{}:-.e9&*!#\\("),
    *(
        b"9" * 25,
        b"1e999",
        b"null",
        b"\xef\xbb\xbf",
        b"\\ud800",
        b"0000",
        b"99/99",
        b"\n  ",
        b"[[",
        b"NaN",
        b"\xd9\xa3",
        b"-1",
        b"true",
    ),
]


EXPRESSIONS = [
    "round(x / (n % 7 - 3), 2) if not is_missing(x) and x > -1e3 else min(n, 2, b) ** 2",
    "s + 'é' in ['a', \"b\"] or 0 < length(s) <= length(u.v) // 2",
    "haversine_km(x, col('x'),\n feature('f'), coalesce(x, 0.5)) * (t - '2025-01-01')",
]
EXPRESSION_PIECES = [
    *PIECES,
    *(
        word.encode()
        for word in [
            "(",
            ")",
            "()",
            "**",
            "//",
            "%",
            "==",
            "<",
            "in",
            "is",
            "if",
            "else",
            "and",
            "or",
            "not",
            "None",
            "+",
            "-",
            "~",
            "@",
        ]
    ),
    *(
        word.encode()
        for word in [
            "x",
            "n",
            "s",
            "t",
            "u.v",
            "f",
            "g",
            "col(",
            "abs(",
            "lambda:",
            "1j",
            "b''",
            "f'{x}'",
            ":=",
            "\\",
            "...",
        ]
    ),
    b"(" * 300,
    b"-" * 3000,
    b"+x" * 200,
]


def mutated(rng, data, pieces=PIECES):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4, 8])):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 0, 1, 1, 3, 12])] = rng.choice(
            [b"", rng.choice(pieces), rng.choice(pieces), data[other : other + 9]]
        )
    return bytes(data)


def try_expression(rng):
    """What is accepted must also run, which one in ten tries."""
    text = mutated(rng, rng.choice(EXPRESSIONS).encode(), EXPRESSION_PIECES)
    features = {"f": {"from": "n"}, "g": {"expr": text.decode(errors="surrogateescape")}}
    features["g"]["ops"] = [{"fill_missing": 0}]
    job = load_job({"schema": SCALARS | {"u.v": "list of int"}, "features": features})
    if rng.random() < 0.1:
        rows = {"n": [0, -7], "s": ["a", None], "x": [None, 2.5], "t": [1, None], "b": [1, 0]}
        rows["u.v"] = [[], [1]]
        arrays = {name: pa.array(rows[name], arrow_type(job.schema[name])) for name in rows}
        evaluation = Evaluation(raw_tensors(arrays, job.schema), FittedSteps.empty())
        assert evaluation.values(job.features["g"]).finished().shape[0] == 2
    return True


def try_seed(seed, folder, only=None):
    rng = random.Random(seed)
    try:
        if only == "expr" or seed % 8 == 3:
            return try_expression(rng)
        if seed % 4 == 0:
            (folder / "job.yaml").write_bytes(mutated(rng, rng.choice(JOBS)))
            load_job(load_job(folder / "job.yaml").document)
            return True
        name, schema, text = rng.choice(SOURCES)
        data = mutated(rng, text.encode(rng.choice(["utf-8"] * 6 + ["utf-16", "cp949"]), "replace"))
        (folder / name).write_bytes(
            mutated(rng, gzip.compress(data, mtime=0)) if seed % 50 == 1 else data
        )
        if seed % 16 == 2:
            draft = draft_job(str(folder / name), None, {}, str(folder))[0]
        else:
            source = {"escape": "\\"} if name == "escaped.csv" else {}
            if seed % 8 == 5:
                source["where"] = mutated(rng, WHERE).decode(errors="replace")
            read = Read(folder / name, schema, range_bytes=rng.choice([1, 17, 1000]), **source)
            left_out = len(read.rejects) + read.ledger.filtered.total()
            assert read.ledger.read == len(read.splits) + left_out
            assert all(reject.json_line() for reject in read.rejects)
            return True
    except SkewlessError as error:
        assert str(error)
        return False
    (folder / "job.yaml").write_text(draft)
    return bool(load_job(folder / "job.yaml"))  # what init writes must load


def main(seconds, first_seed="0", only=None):
    seed, results, end = int(first_seed), [], time.monotonic() + float(seconds)
    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < end:
            faulthandler.dump_traceback_later(30, exit=True)
            try:
                results.append(try_seed(seed, Path(folder), only))
            except BaseException:
                print(f"seed {seed} failed")
                raise
            seed += 1
    print(f"{len(results):,} inputs: {sum(results):,} results, and our own error for the rest")


if __name__ == "__main__":
    main(*sys.argv[1:])
