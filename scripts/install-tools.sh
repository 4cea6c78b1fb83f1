#!/usr/bin/env bash
# Gets programs from conda-forge: install-tools.sh FOLDER PACKAGE=VERSION... They are then in FOLDER/bin.
set -euo pipefail

folder=$1
shift

[[ $(cat "$folder/packages.txt" 2>/dev/null) == "$*" ]] && exit 0
if ! command -v micromamba >/dev/null; then
  echo "There is no micromamba, so these are taken from the PATH, and what needs them is skipped without them: $*"
  exit 0
fi
echo "Installing into $folder: $*"
micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$@"
echo "$*" >"$folder/packages.txt"
