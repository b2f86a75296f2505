"""Measures skewless beside its baselines, and prints the rows of docs/performance.md.

Usage: run.py [--folder DIR] [CASE...]
"""

import argparse
import functools
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import data
from measure import Measured, measure

Row = tuple[str, object, object, str]

HERE = Path(__file__).parent
TWO_WORKERS = ("--direct_num_workers=2", "--direct_running_mode=multi_processing")
MILLION = 1_000_000
KERAS_SECONDS = 600


class Cases:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _ours(self, name: str, job: data.Job, **output: Any) -> Measured:
        path = self.folder / f"{name}.yaml"
        path.write_text(json.dumps(job | {"output": {"path": name, **output}}))
        shutil.rmtree(self.folder / name, ignore_errors=True)
        return measure(sys.executable, "-m", "skewless", "run", path)

    def _plain(self, script: str, job: data.Job) -> Measured:
        shutil.rmtree(self.folder / "plain", ignore_errors=True)
        return measure(
            sys.executable,
            HERE / script,
            job["source"]["path"],
            self.folder / "plain",
            *TWO_WORKERS,
        )

    def _probe(self, *arguments: object) -> tuple[dict[str, float], Measured]:
        measured = measure(sys.executable, HERE / "probes.py", *arguments)
        return json.loads(measured.printed.splitlines()[-1]), measured

    def _vocabulary(self, output: str, name: str) -> bytes:
        return (self.folder / output / "transform_fn/assets" / name).read_bytes()

    @functools.cached_property
    def _clicks(self) -> data.Job:
        return data.clicks(self.folder, MILLION)

    @functools.cached_property
    def _million(self) -> Measured:
        """The median of three runs, as the other cases are set against it."""
        return sorted(
            (self._ours("clicks", self._clicks) for _ in range(3)), key=lambda m: m.seconds
        )[1]

    def clicks(self) -> Iterator[Row]:
        ours, plain = self._million, self._plain("plain_tft.py", self._clicks)
        same = sum(
            self._vocabulary("clicks", f"C{i}_id") == self._vocabulary("plain", f"C{i}")
            for i in range(1, 27)
        )
        found, _ = self._probe(
            "agreement",
            self.folder / "clicks",
            self.folder / "plain",
            self._clicks["source"]["path"],
        )
        yield (
            "Clicks, 1M rows",
            ours,
            f"{plain}, {found['baseline_rows']:,} rows written",
            f"{plain.seconds / ours.seconds:.1f} times faster; {same} of 26 vocabularies "
            "identical; "
            f"{found['ids_differing']} ids differ; z-scores within {found['z_gap']:.1e}",
        )

    def small(self) -> Iterator[Row]:
        job = data.clicks(self.folder, 1000)
        ours, plain = self._ours("small", job), self._plain("plain_tft.py", job)
        yield "Clicks, 1,000 rows", ours, plain, f"{plain.seconds / ours.seconds:.1f} times faster"

    def large(self) -> Iterator[Row]:
        one, ten = self._million, self._ours("large", data.clicks(self.folder, 10 * MILLION))
        shutil.rmtree(self.folder / "large")
        yield (
            "Clicks, 10M rows",
            ten,
            "the 1M run",
            f"{ten.seconds / one.seconds:.1f} times as long",
        )
        further, parse = (
            (ten.seconds - one.seconds) / 9,
            self._probe("parse", self._clicks["source"]["path"])[0]["seconds"],
        )
        yield (
            "Each further million",
            f"{further:.1f} s",
            f"pyarrow parses in {parse:.2f} s",
            f"{further / parse:.1f} times as long",
        )

    def options(self) -> Iterator[Row]:
        for title, setting in [("gzip", {"compression": "gzip"}), ("shuffle", {"shuffle": True})]:
            ours = self._ours("option", self._clicks, **setting)
            yield (
                f"Clicks, 1M rows, {title}",
                ours,
                "the 1M run",
                f"{ours.seconds / self._million.seconds:.2f} times as long",
            )

    def wide(self) -> Iterator[Row]:
        ours = self._ours("wide", data.wide(self.folder))
        yield (
            "700 columns, 50,000 rows",
            ours,
            "the 1M run",
            f"{ours.seconds / self._million.seconds:.1f} times as long",
        )

    def tokens(self) -> Iterator[Row]:
        job, expected = data.tokens(self.folder)
        ours = self._ours("tokens", job)
        is_exact = self._vocabulary("tokens", "token").decode().split() == expected
        yield (
            "20M distinct tokens, top 1,000",
            ours,
            "the known counts",
            "exact" if is_exact else "WRONG",
        )

    def text(self) -> Iterator[Row]:
        job = data.documents(self.folder)
        ours, plain = self._ours("text", job), self._plain("plain_tft_text.py", job)
        same = (
            "identical"
            if self._vocabulary("text", "text") == self._vocabulary("plain", "text")
            else "DIFFERENT"
        )
        yield (
            "200,000 documents",
            ours,
            plain,
            f"{plain.seconds / ours.seconds:.1f} times faster; vocabulary {same}",
        )

    def images(self) -> Iterator[Row]:
        job = data.photos(self.folder)
        ours = self._ours("images", job)
        found, plain = self._probe("decode_images", job["source"]["path"], data.PHOTO_SIDE)
        rates = [
            f"{20_000 / seconds:,.0f} images/s"
            for seconds in (ours.seconds, plain.seconds, found["loop_seconds"])
        ]
        yield (
            "20,000 photos",
            f"{ours}, {rates[0]}",
            f"{rates[1]}; {rates[2]} without start-up",
            f"{plain.seconds / ours.seconds:.0%} of its rate; "
            f"{found['loop_seconds'] / ours.seconds:.0%} without its start-up",
        )

    def loader(self) -> Iterator[Row]:
        rates = self._million and self._probe("loader", self.folder / "clicks")[0]
        yield (
            "`dataset()`",
            f"{rates['ours']:,.0f} rows/s",
            f"{rates['plain']:,.0f} rows/s",
            f"{rates['ours'] / rates['plain']:.1f} times faster",
        )

    def latency(self) -> Iterator[Row]:
        ms = (
            self._million
            and self._probe("latency", self.folder / "clicks", self._clicks["source"]["path"])[0]
        )
        for rows in (1, 256):
            export, bare = ms[f"export_{rows}"], ms[f"bare_{rows}"]
            yield (
                f"Serving, batch of {rows}",
                f"{export:.2f} ms",
                f"bare model {bare:.2f} ms",
                f"{export / bare:.1f} times as long",
            )

    def keras(self) -> Iterator[Row]:
        """On 1M rows, or on as many as a short trial says it manages in ten minutes."""

        def timed(rows: int) -> Measured:
            source = data.clicks(self.folder, rows)["source"]["path"]
            return measure(
                sys.executable, HERE / "plain_keras.py", source, self.folder / "keras.tfrecord"
            )

        start, trial = timed(1000).seconds, timed(50_000).seconds
        rows = min(
            MILLION, int(round(49_000 * (KERAS_SECONDS - start) / max(trial - start, 1), -4))
        )
        plain = timed(rows)
        ours = (
            self._million
            if rows == MILLION
            else self._ours("option", data.clicks(self.folder, rows))
        )
        yield (
            f"Clicks, {rows:,} rows, against Keras layers",
            ours,
            plain,
            f"{plain.seconds / ours.seconds:.1f} times faster",
        )


def main() -> None:
    names = [name for name in vars(Cases) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help=f"any of {', '.join(names)}; by default all"
    )
    parser.add_argument("--folder", type=Path, default=Path("out/bench"), help="needs 20 GB")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(names):
        parser.error(f"unknown case {unknown.pop()}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    cases = Cases(arguments.folder.resolve())
    print("| Work | skewless | Baseline | Result |\n| --- | --- | --- | --- |")
    for name in arguments.cases or names:
        for row in getattr(cases, name)():
            print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
