#!/usr/bin/env bash
# Installs PyTorch into .tools/torch, unless it is there. With its CUDA libraries it takes over 5 GB,
# so it stays out of .venv, and only the tests that need it put that folder on their path.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=.tools/torch
pins=scripts/torch.txt

if ! cmp -s "$pins" "$folder/pins.txt"; then
  rm -rf "$folder"
  python3 -m pip install --quiet --disable-pip-version-check --no-cache-dir --no-deps \
    --target "$folder" -r "$pins"
  cp "$pins" "$folder/pins.txt"
fi
