"""The same jobs by other means: Polars, the first release, tf.Transform and Keras layers."""

import functools
import hashlib
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path

import data
from measure import Measured, measure
from runs import HERE, MILLION, Row, Runs, faster, medians, megabytes

RELEASE = "e7ca093"
KERAS_SECONDS = 600


class Rivals(Runs):
    def polars(self) -> Iterator[Row]:
        table = self.folder / "polars.parquet"
        for rows in (1000, MILLION, 10 * MILLION):
            job = data.clicks(self.folder, rows)
            script = (sys.executable, HERE / "plain_polars.py", job["source"]["path"], table)
            ours, plain = medians(
                functools.partial(self._ours, "parquet", job, format="parquet"),
                functools.partial(measure, *script),
            )
            found, _ = self._probe("agreement_with_polars", self.folder / "parquet", table)
            if found["rows"] != [rows, rows]:
                raise SystemExit(f"Of {rows:,} rows, the two sides wrote {found['rows']}.")
            sizes = megabytes(self.folder / "parquet/train"), megabytes(table)
            yield (
                f"Clicks to Parquet, {rows:,} rows",
                f"{ours}; {sizes[0]:.1f} MB",
                f"Polars: {plain}; {sizes[1]:.1f} MB",
                f"{ours.seconds / plain.seconds:.2f} times as long; {found['ids_differing']} "
                f"known ids differ; z-scores within {found['z_gap']:.1e}",
            )

    def history(self) -> Iterator[Row]:
        """Polars runs once on the hot terminal, only to check the values."""
        rows, table = 10 * MILLION, self.folder / "polars.parquet"
        even, hot = (data.payments(self.folder, rows, share) for share in (0, 0.3))

        def ours(name: str, job: data.Job) -> Measured:
            return self._ours(name, job, format="parquet", shuffle=False)

        def polars(job: data.Job) -> Measured:
            script = HERE / "plain_polars_history.py"
            return measure(sys.executable, script, job["source"]["path"], table)

        def agreement(name: str) -> str:
            found, _ = self._probe("history_agreement", self.folder / name, table)
            if found["rows"] != [rows, rows] or found["gap"] > 2e-7:  # one step of float32
                raise SystemExit(f"The windows differ from Polars's: {found}.")
            return f"{found['differing']:,} values differ from Polars's, within {found['gap']:.1e}"

        usual, plain, skewed = medians(
            lambda: ours("payments", even), lambda: polars(even), lambda: ours("hot", hot)
        )
        ratio = f"{usual.seconds / plain.seconds:.2f} times as long"
        yield "12 windows, 10M rows", usual, f"Polars: {plain}", f"{ratio}; {agreement('payments')}"
        polars(hot)
        ratio = f"{skewed.seconds / usual.seconds:.2f} times as long"
        yield "30% on one terminal", skewed, f"without: {usual}", f"{ratio}; {agreement('hot')}"

    @functools.cached_property
    def _release(self) -> Path:
        """It runs on today's libraries."""
        source, installed = self.folder / "release-source", self.folder / "release-package"
        if not installed.exists():
            archive = source.with_suffix(".tar")
            subprocess.run(["git", "archive", "-o", archive, RELEASE], cwd=HERE.parent, check=True)
            with tarfile.open(archive) as files:
                files.extractall(source, filter="data")
            install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
            subprocess.run([*install, installed, source], check=True)
        return installed

    def _beside_release(self, title: str, job: data.Job, runs: int) -> Row:
        digests = {}

        def run(name: str, *environment: str) -> Measured:
            measured = self._ours(name, job, environment)
            digest = hashlib.sha256()
            for shard in sorted((self.folder / name / "train").iterdir()):
                digest.update(shard.read_bytes())
            digests[name] = digest.digest()
            shutil.rmtree(self.folder / name)
            return measured

        variable = f"PYTHONPATH={self._release}"
        ours, released = medians(lambda: run("today"), lambda: run("released", variable), runs=runs)
        first, second = digests.values()
        result = (
            f"{faster(ours, released)}; records {'identical' if first == second else 'DIFFERENT'}"
        )
        return title, ours, f"{RELEASE}: {released}", result

    def release(self) -> Iterator[Row]:
        yield self._beside_release("Clicks, 1M rows", self._clicks, 3)
        yield self._beside_release("Clicks, 10M rows", data.clicks(self.folder, 10 * MILLION), 1)

    def clicks(self) -> Iterator[Row]:
        built_in = self._million
        self._check_rows("clicks/train/*", MILLION)
        function = medians(lambda: self._function("function", MILLION))[0]
        plain = self._plain("plain_tft.py", self._clicks, MILLION)
        source = self._clicks["source"]["path"]
        for title, name, ours, suffix in [
            ("built-in ops", "clicks", built_in, "_id"),
            ("a `preprocessing_fn`", "function", function, ""),
        ]:
            same = sum(
                self._vocabulary(name, f"C{i}{suffix}") == self._vocabulary("plain", f"C{i}")
                for i in range(1, 27)
            )
            found, _ = self._probe("agreement", self.folder / name, source, self.folder / "plain")
            yield (
                f"Clicks, 1M rows, {title}",
                ours,
                plain,
                f"{faster(ours, plain)}; {same} of 26 vocabularies identical; "
                f"{found['ids_differing']} ids differ; z-scores within {found['z_gap']:.1e}",
            )
        yield self._beside_million("The same function", function)

    def small(self) -> Iterator[Row]:
        job = data.clicks(self.folder, 1000)
        ours, plain = self._ours("small", job), self._plain("plain_tft.py", job, 1000)
        yield "Clicks, 1,000 rows", ours, plain, faster(ours, plain)

    def text(self) -> Iterator[Row]:
        job = data.documents(self.folder)
        ours, plain = medians(
            lambda: self._ours("text", job), lambda: self._plain("plain_tft_text.py", job, 200_000)
        )
        is_same = self._vocabulary("text", "text") == self._vocabulary("plain", "text")
        result = f"{faster(ours, plain)}; vocabulary {'identical' if is_same else 'DIFFERENT'}"
        yield "200,000 documents", ours, plain, result

    def keras(self) -> Iterator[Row]:
        """On 1M rows, or on as many as a short trial says it manages in ten minutes."""

        def timed(rows: int) -> Measured:
            paths = data.clicks(self.folder, rows)["source"]["path"], self.folder / "keras.tfrecord"
            return measure(sys.executable, HERE / "plain_keras.py", *paths)

        start, trial = timed(1000).seconds, timed(50_000).seconds
        manages = 49_000 * (KERAS_SECONDS - start) / max(trial - start, 1)
        rows = min(MILLION, int(round(manages, -4)))
        plain = timed(rows)
        job = data.clicks(self.folder, rows)
        ours = self._million if rows == MILLION else self._ours("option", job)
        yield f"Clicks, {rows:,} rows, against Keras layers", ours, plain, faster(ours, plain)
