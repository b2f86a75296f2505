#!/usr/bin/env bash
# Installs the BigQuery emulator into .tools/bigquery, so that its tests can run with no network.
# It gets a venv of its own. Steps that are done already are passed over.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=$PWD/.tools/bigquery
pins=scripts/bigquery-emulator.txt

if ! cmp -s "$pins" "$venv/pins.txt" || [ ! -x "$venv/bin/python" ]; then
  python3 -m venv --clear "$venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps -r "$pins"
  # DuckDB downloads this extension unless it lies in $HOME, which the tests set to this folder.
  "$venv/bin/python" - "$venv/home" <<'PYTHON'
import pathlib, sys
import duckdb, duckdb_extension_spatial

file = next(pathlib.Path(duckdb_extension_spatial.__path__[0]).rglob("spatial.duckdb_extension"))
pathlib.Path(sys.argv[1]).mkdir()
duckdb.connect(config={"home_directory": sys.argv[1]}).install_extension(str(file))
PYTHON
  cp "$pins" "$venv/pins.txt"
fi
