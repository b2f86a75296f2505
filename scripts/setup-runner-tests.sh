#!/usr/bin/env bash
# Fetches what tests/runners needs into .tools/, so that the tests can run with no network.
# Needs Debian or Ubuntu, root, Go and micromamba. Steps that are done already are passed over.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/.tools
mkdir -p "$tools"

# The tools, and a base for the image in place of a registry.
from_debian() {
  local missing=() pair
  for pair in buildah:buildah debootstrap:debootstrap ip:iproute2; do
    command -v "${pair%:*}" > /dev/null || missing+=("${pair#*:}")
  done
  if ((${#missing[@]})); then
    apt-get update -qq
    apt-get install -y -qq "${missing[@]}" > /dev/null
  fi
  [ ! -d "$tools/base" ] || return 0
  rm -rf "$tools/base.draft"
  debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm "$tools/base.draft" > /dev/null
  mv "$tools/base.draft" "$tools/base"
}

from_conda() {
  [ -x "$tools/conda/bin/weed" ] ||
    micromamba create -y -q -p "$tools/conda" -c conda-forge seaweedfs docker-compose
}

# Prism, and the boot program of Beam's Python image, in the version of Beam's Python package.
from_go() {
  local version module=github.com/apache/beam/sdks/v2
  version=$(sed -n 's/^apache-beam==//p' constraints.txt)
  [ "$(cat "$tools/beam/version" 2> /dev/null)" != "$version" ] || return 0
  GOBIN=$tools/beam go install "$module/go/cmd/prism@v$version" "$module/python/container@v$version"
  echo "$version" > "$tools/beam/version"
}

# For the images, in place of a package index.
wheels() {
  ! cat constraints.txt serve-requirements.txt | cmp -s - "$tools/wheels/pins.txt" || return 0
  rm -rf "$tools/wheels" "$tools/source"
  # pip builds in the folder that it is given, and other tests may be building in this one.
  mkdir "$tools/source"
  cp -r setup.py pyproject.toml README.md schemas skewless "$tools/source"
  pip wheel --quiet -c constraints.txt -w "$tools/wheels" -r serve-requirements.txt setuptools "$tools/source[dask,s3]"
  rm -r "$tools"/wheels/skewless-*.whl "$tools/source"
  cat constraints.txt serve-requirements.txt > "$tools/wheels/pins.txt"
}

declare -A steps
for step in from_debian from_conda from_go wheels scripts/setup-bigquery-emulator.sh; do
  "$step" &
  steps[$step]=$!
done
status=0
for step in "${!steps[@]}"; do
  wait "${steps[$step]}" || { echo "$0: the step $step failed." >&2 && status=1; }
done
exit "$status"
