"""The same jobs by other means: Polars, tf.Transform, tf.data and Keras layers."""

import functools
import json
import sys
from collections.abc import Iterator

import data
from measure import Measured, measure
from runs import HERE, MILLION, Row, Runs, faster, medians, megabytes, require, times_as_long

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
            self._check_values("polars", self.folder / "parquet", table)
            sizes = megabytes(self.folder / "parquet/train"), megabytes(table)
            yield (
                f"Clicks to Parquet, {rows:,} rows",
                f"{ours}; {sizes[0]:.1f} MB",
                f"Polars: {plain}; {sizes[1]:.1f} MB",
                times_as_long(ours, plain),
            )

    def history(self) -> Iterator[Row]:
        rows, table = 10 * MILLION, self.folder / "polars.parquet"
        for title, hot in [("12 windows, 10M rows", 0), ("30% of them on one terminal", 0.3)]:
            job = data.payments(self.folder, rows, hot)
            script = HERE / "plain_polars_history.py"
            ours = self._ours("payments", job, format="parquet", shuffle=False)
            plain = measure(sys.executable, script, job["source"]["path"], table)
            self._check_values("history", self.folder / "payments", table)
            yield title, ours, f"Polars: {plain}", times_as_long(ours, plain)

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
            for column in (f"C{i}" for i in range(1, 27)):
                self._check_vocabulary(name, column + suffix, column)
            self._check_values("tft", self.folder / name, source, self.folder / "plain")
            yield f"Clicks, 1M rows, {title}", ours, f"tf.Transform: {plain}", faster(ours, plain)

    def text(self) -> Iterator[Row]:
        ours = self._ours("text", job := data.documents(self.folder))
        plain = self._plain("plain_tft_text.py", job, 200_000)
        self._check_rows("text/train/*", 200_000)
        self._check_vocabulary("text", "text", "text")
        yield "200,000 documents", ours, f"tf.Transform: {plain}", faster(ours, plain)

    def _check_vocabulary(self, output: str, own: str, other: str) -> None:
        is_same = self._vocabulary(output, own) == self._vocabulary("plain", other)
        require(is_same, f"The vocabulary {own} of {output} differs from tf.Transform's.")

    def images(self) -> Iterator[Row]:
        ours = self._ours("images", job := data.photos(self.folder))
        self._check_rows("images/train/*", 20_000)
        _, plain = self._probe("decode_images", job["source"]["path"], data.PHOTO_SIDE)
        loop = json.loads(plain.printed.splitlines()[-1])["loop_seconds"]
        baseline = f"tf.data: {plain}; {loop:.1f} s without its start"
        yield "20,000 photos", ours, baseline, times_as_long(ours, plain)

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
