"""The whole path on made-up taxi trips: job, training, export, verification, a prediction.

Usage: demo.py [FOLDER]
"""

import subprocess
import sys
from pathlib import Path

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


def main(folder: str = "out/demo") -> None:
    home = Path(folder)
    command = [sys.executable, "-m", "skewless"]
    subprocess.run([*command, "demo-data", home], check=True)
    (home / "job.yaml").write_text(JOB)
    subprocess.run([*command, "run", home / "job.yaml", "--overwrite"], check=True)

    import train_table

    train_table.main(str(home / "trips"), epochs="3")
    request = [{"city": "Chicago", "fare": 25.0, "miles": 9.5}, {"city": "Atlantis", "miles": 1.0}]
    answer = skewless.load_export(home / "trips-serving/1").predict(request)
    print("request:", request)
    print("chance of a tip:", answer["predictions"][:, 1].round(3))


if __name__ == "__main__":
    main(*sys.argv[1:])
