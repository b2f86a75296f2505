"""Measures skewless beside its baselines, and prints the rows of docs/performance.md.

Usage: run.py [--folder DIR] [CASE...]
"""

import argparse
import functools
import json
import shutil
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import data
import overload
import servers
import source_files
from measure import Measured, measure
from rivals import Rivals
from runs import HERE, MILLION, SKEWLESS, Row, medians, megabytes, require, times_as_long

DEFAULT_CASES = (
    *("start", "wide", "polars", "history", "clicks", "text", "images", "tokens", "keys", "files"),
    *("preview", "workspace", "loader", "server", "small_install", "overload"),
)
"""Those whose figures are in docs/performance.md."""


def _import_tensorflow() -> Measured:
    return measure(sys.executable, "-c", "import tensorflow")


class Cases(Rivals):
    def large(self) -> Iterator[Row]:
        function = self._function("large", 10 * MILLION)
        shutil.rmtree(self.folder / "large")
        yield self._beside_million("Clicks, 10M rows, a `preprocessing_fn`", function)

    def workspace(self) -> Iterator[Row]:
        for title, job in [
            ("1M clicks", self._clicks),
            ("200,000 documents", data.documents(self.folder)),
            ("20,000 photos", data.photos(self.folder)),
        ]:
            (path := self.folder / "workspace.yaml").write_text(json.dumps(job))
            found, _ = self._probe("parsed_bytes", path, self.folder / "workspace")
            parsed, source = found["parsed"] / 1e6, megabytes(Path(job["source"]["path"]))
            share = f"{parsed / source:.0%} of its size"
            yield f"Parsed ranges of {title}", f"{parsed:.0f} MB", f"source: {source:.0f} MB", share

    def options(self) -> Iterator[Row]:
        for title, setting in [("gzip", {"compression": "gzip"}), ("shuffle", {"shuffle": True})]:
            ours = self._ours("option", self._clicks, **setting)
            yield self._beside_million(f"Clicks, 1M rows, {title}", ours)

    def report(self) -> Iterator[Row]:
        """Five runs each way, in turns, as the difference is near the noise."""
        self._ours("option", self._clicks)
        seconds: dict[str, list[float]] = {"with": [], "without": []}
        for way in list(seconds) * 5:
            shutil.rmtree(self.folder / "option")
            seconds[way].append(self._probe("run", self.folder / "option.yaml", way)[1].seconds)
        full, bare = map(statistics.median, seconds.values())
        ratio = f"{full / bare:.2f} times as long"
        yield "The report's statistics", f"{full:.1f} s", f"{bare:.1f} s without them", ratio

    def preview(self) -> Iterator[Row]:
        function = {"features": None, "preprocessing_fn": str(HERE / "plain_tft.py")}
        for title, job in [
            ("1M clicks", self._clicks),
            ("800 features", data.wide(self.folder, 800)),
            ("1M clicks, a `preprocessing_fn`", self._clicks | function),
        ]:
            (path := self.folder / "preview.yaml").write_text(json.dumps(job))
            found, _ = self._probe("preview", path, self.folder / "preview")
            ours, run = found["preview"], found["run"]
            baseline = f"a run on its {found['rows']:,} rows: {run:.1f} s"
            yield f"Preview of {title}", f"{ours:.2f} s", baseline, f"{run / ours:.1f} times faster"

    def start(self) -> Iterator[Row]:
        job = data.clicks(self.folder, 1000)
        ours, plain = medians(lambda: self._ours("small", job), _import_tensorflow, runs=5)
        self._check_rows("small/train/*", 1000)
        yield (
            "Clicks, 1,000 rows",
            ours,
            f"`import tensorflow`: {plain}",
            times_as_long(ours, plain),
        )

    def wide(self) -> Iterator[Row]:
        output, export = self.folder / "wide", self.folder / "wide-export"
        for features, runs in [(800, 3), (2000, 1)]:
            job = data.wide(self.folder, features)
            *ours, plain = medians(
                functools.partial(self._ours, "wide", job),
                lambda: measure(*SKEWLESS, "export", output, "--to", export, "--overwrite"),
                _import_tensorflow,
                runs=runs,
            )
            self._check_values("wide", output, job["source"]["path"], export)
            for what, own in zip(("run", "export"), ours, strict=True):
                baseline = f"`import tensorflow`: {plain}"
                yield f"{features:,} features, the {what}", own, baseline, times_as_long(own, plain)

    def tokens(self) -> Iterator[Row]:
        job, expected = data.tokens(self.folder)
        ours = self._ours("tokens", job)
        is_exact = self._vocabulary("tokens", "token").decode().split() == expected
        require(is_exact, "The vocabulary of 20M tokens is not that of their known counts.")
        yield self._beside_million("20M distinct tokens, top 1,000", ours)

    def _keyed(self, rows: int, keys: int, ops: dict[str, Any]) -> Measured:
        measured = self._ours("keys", data.keyed(self.folder, rows, keys, ops))
        manifest = json.loads((self.folder / "keys/manifest.json").read_text())
        fitted = {manifest["features"][name]["ops"][0]["fitted"]["keys"] for name in ops}
        if (manifest["rows"]["written"], fitted) != (rows, {keys}):
            raise SystemExit(f"The run with {keys} keys left rows or keys out.")
        return measured

    def keys(self) -> Iterator[Row]:
        ops = {"rate": ("key", "target_encode")}
        many, few = (self._keyed(2 * MILLION, keys, ops) for keys in (MILLION, 1000))
        yield (
            "`target_encode`, 2M rows, 1M keys",
            many,
            f"1,000 keys: {few}",
            times_as_long(many, few),
        )

    def ops_by_key(self) -> Iterator[Row]:
        ops = {
            "z": ("x", {"z_score": {"per": "key"}}),
            "bucket": ("x", {"bucketize": {"buckets": 10, "per": "key"}}),
            "count": ("key", "count"),
            "rate": ("key", "target_encode"),
        }
        many, few = (self._keyed(MILLION, keys, ops) for keys in (100_000, 1000))
        title = "Four ops by key, 1M rows, 100,000 keys"
        yield title, many, f"1,000 keys: {few}", times_as_long(many, few)

    def long_text(self) -> Iterator[Row]:
        for op in ("tfidf", "multi_hot"):
            jobs = (data.short_texts(self.folder, op, longest) for longest in (50_000, 2))
            long, short = (self._ours("long_text", job) for job in jobs)
            ratio = f"{long.gigabytes / short.gigabytes:.2f} times the memory"
            yield f"`{op}`, one text of 50,000 words", long, f"without it: {short}", ratio

    def rejects(self) -> Iterator[Row]:
        rows, faults = 3 * MILLION, (None, "type", "cell")
        jobs = {f"bad-{fault}": data.with_bad_rows(self.folder, fault, rows) for fault in faults}
        clean, *runs = medians(*(functools.partial(self._ours, *job) for job in jobs.items()))
        self._check_rows("bad-None/train/*", rows)
        for fault, ours in zip(faults[1:], runs, strict=True):
            files = (self.folder / f"bad-{fault}/rejects").iterdir()
            rejected = sum(file.read_bytes().count(b"\n") for file in files)
            self._check_rows(f"bad-{fault}/train/*", rows - rejected)
            ratio = f"{ours.cpu_seconds / clean.cpu_seconds:.1f} times the CPU time"
            yield f"3M rows, {rejected:,} rejected for a {fault}", ours, f"clean: {clean}", ratio

    def _files(self, extension: str) -> Iterator[Row]:
        counts = (20, 2000, 20_000)
        jobs = {f"files-{n}": source_files.trips(self.folder, extension, n) for n in counts}
        few, *runs = (self._ours(*job) for job in jobs.items())
        for count, ours in zip(counts[1:], runs, strict=True):
            outputs = self.folder / "files-20", self.folder / f"files-{count}"
            found, _ = self._probe("differing", *outputs, of="source_files.py")
            if found != {"values": 0, "rows": source_files.TRIPS}:
                raise SystemExit(f"{count:,} files gave other records than 20: {found}.")
            wall, cpu = ours.seconds / few.seconds, ours.cpu_seconds / few.cpu_seconds
            ratio = f"{wall:.1f} times as long, {cpu:.1f} times the CPU time"
            yield f"200,000 rows in {count:,} .{extension} files", ours, f"20 files: {few}", ratio

    def files(self) -> Iterator[Row]:
        return self._files("csv")

    def other_files(self) -> Iterator[Row]:
        yield from self._files("jsonl")
        yield from self._files("parquet")

    def planning(self) -> Iterator[Row]:
        """The longest path is the CPU time that no number of workers would shorten."""
        for title, job in [
            ("1 GB of clicks", data.clicks(self.folder, 4 * MILLION)),
            ("1 GB with quoted line breaks", source_files.notes(self.folder)),
        ]:
            (path := self.folder / "planning.yaml").write_text(json.dumps(job))
            _, ours, one = (  # the first brings the file into the cache
                self._probe("plan", path, way, of="source_files.py")[0]
                for way in ("in-one-pass", "in-parallel", "in-one-pass")
            )
            own, other = (
                f"{r['seconds']:.1f} s, {r['cpu_seconds']:.1f} CPU s" for r in (ours, one)
            )
            require(ours["cuts"] == one["cuts"], f"The two plans of {title} have other cuts.")
            result = (
                f"longest path {ours['longest_path']:.2f} s against {one['longest_path']:.2f} s"
            )
            yield f"Planning {title}", own, f"one pass: {other}", result

    def loader(self) -> Iterator[Row]:
        rates, _ = self._probe("loader", self._million_paths[0])
        ours, plain = rates["ours"], rates["plain"]
        result = f"{ours / plain:.1f} times faster"
        yield "`dataset()`", f"{ours:,.0f} rows/s", f"{plain:,.0f} rows/s", result
        self._ours("parquet", self._clicks, format="parquet")
        rate = self._probe("batches", self.folder / "parquet")[0]["rate"]
        result = f"{rate / ours:.1f} times faster"
        yield "`batches()` on Parquet", f"{rate:,.0f} rows/s", "`dataset()` on TFRecords", result

    def server(self) -> Iterator[Row]:
        folder = self.folder / "exports"
        cases, _ = self._probe(*self._million_paths, folder, of="servers.py")
        return servers.rows(folder, cases)

    def small_install(self) -> Iterator[Row]:
        return servers.small_install(self.folder)

    def overload(self) -> Iterator[Row]:
        measure(sys.executable, HERE / "overload.py", folder := self.folder / "overload")
        failures = 0
        for row in overload.rows(folder):
            failures += "FAILED" in row[-1]
            yield row
        if failures:
            raise SystemExit(f"The server missed a bound under {failures} of these loads.")


def main() -> None:
    names = [name for name in (*vars(Rivals), *vars(Cases)) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    others = ", ".join(name for name in names if name not in DEFAULT_CASES)
    text = f"by default {', '.join(DEFAULT_CASES)}. There are also {others}"
    parser.add_argument("cases", nargs="*", metavar="CASE", help=text)
    parser.add_argument("--folder", type=Path, default=Path("out/bench"), help="needs 25 GB")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(names):
        parser.error(f"unknown case {unknown.pop()}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    cases = Cases(arguments.folder.resolve())
    print("| Work | skewless | Baseline | Result |\n| --- | --- | --- | --- |")
    for name in arguments.cases or DEFAULT_CASES:
        for row in getattr(cases, name)():
            print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
