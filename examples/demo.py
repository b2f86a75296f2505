"""The whole path on made-up taxi trips: job, training, export, verification, a prediction.

Usage: demo.py [FOLDER]
"""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np

import skewless

JOB = """\
source:
  path: trips.csv
schema:
  city: optional string
  fare: optional float
  miles: float
  tipped: bool
splits:
  fractions: {train: 0.9, eval: 0.1}
features:
  city: [vocabulary: {top_k: 1000}]
  fare: [impute: median, log1p, z_score]
  miles_bucket: {from: miles, ops: [bucketize: 10]}
  tipped: []
label: tipped
output:
  path: trips
"""


def write_trips(path: Path, rows: int = 20_000) -> None:
    rng = np.random.default_rng(0)
    cities = rng.choice(
        ["Seoul", "Busan", "Chicago", "Lagos", ""], rows, p=[0.4, 0.2, 0.2, 0.15, 0.05]
    )
    miles = rng.lognormal(1, 0.7, rows).round(1)
    fares = (3 + 2.2 * miles + rng.random(rows)).round(2)
    tipped = rng.logistic(size=rows) < 3 * (cities == "Chicago") + 0.3 * (fares - 12)
    known_fares = np.where(rng.random(rows) < 0.05, "", fares.astype(str))
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["city", "fare", "miles", "tipped"])
        writer.writerows(zip(cities, known_fares, miles, tipped, strict=True))


def main(folder: str = "out/demo") -> None:
    home = Path(folder)
    home.mkdir(parents=True, exist_ok=True)
    write_trips(home / "trips.csv")
    (home / "job.yaml").write_text(JOB)
    subprocess.run(
        [sys.executable, "-m", "skewless", "run", home / "job.yaml", "--overwrite"], check=True
    )

    import train_table

    train_table.main(str(home / "trips"), epochs="3")
    request = [{"city": "Chicago", "fare": 25.0, "miles": 9.5}, {"city": "Atlantis", "miles": 1.0}]
    answer = skewless.load_export(home / "trips-serving/1").predict(request)
    print("request:", request)
    print("chance of a tip:", answer["predictions"][:, 1].round(3))


if __name__ == "__main__":
    main(*sys.argv[1:])
