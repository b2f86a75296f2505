#!/usr/bin/env bash
# Installs onnxruntime for Node and for browsers into .tools/javascript, unless it is there.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=.tools/javascript
pins=scripts/javascript.txt

if ! cmp -s "$pins" "$folder/pins.txt"; then
  rm -rf "$folder"
  mkdir -p "$folder"
  # onnxruntime-node's own script would fetch CUDA libraries, and its CPU build needs none.
  xargs npm install --silent --ignore-scripts --no-audit --no-fund --no-package-lock \
    --prefix "$folder" < "$pins"
  cp "$pins" "$folder/pins.txt"
fi
