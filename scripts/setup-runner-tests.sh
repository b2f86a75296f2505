#!/usr/bin/env bash
# Fetches what tests/runners needs into .tools/, so that the tests can run with no network.
# Needs Debian or Ubuntu, root, and micromamba. Steps that are done already are passed over.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/.tools
mkdir -p "$tools"

missing=()
for pair in buildah:buildah debootstrap:debootstrap ip:iproute2 java:default-jre-headless mvn:maven; do
  command -v "${pair%:*}" > /dev/null || missing+=("${pair#*:}")
done
if ((${#missing[@]})); then
  apt-get update -qq
  apt-get install -y -qq "${missing[@]}"
fi

if [ ! -x "$tools/conda/bin/weed" ]; then
  micromamba create -y -q -p "$tools/conda" -c conda-forge seaweedfs docker-compose
fi

python scripts/flink.py fetch || echo "Without Beam's job server, the test of a job on Flink is skipped."

# What the image is built from, in place of a registry and a package index.
if [ ! -d "$tools/base" ]; then
  rm -rf "$tools/base.draft"
  debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm "$tools/base.draft" > /dev/null
  mv "$tools/base.draft" "$tools/base"
fi
if ! cmp -s constraints.txt "$tools/wheels/constraints.txt"; then
  rm -rf "$tools/wheels"
  pip wheel --quiet -c constraints.txt -w "$tools/wheels" setuptools ".[s3]"
  rm "$tools"/wheels/skewless-*.whl
  cp constraints.txt "$tools/wheels/"
fi
