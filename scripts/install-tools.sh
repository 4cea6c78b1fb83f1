#!/usr/bin/env bash
# Gets the programs that test deploy/ from conda-forge, into the folder $1. Without micromamba those tests skip.
set -euo pipefail

folder=${1:-${XDG_CACHE_HOME:-$HOME/.cache}/lorafleet/tools}
packages=(docker-compose=5.5.1 etcd=3.4.16 kubernetes-helm=4.2.0 kubernetes-server=1.34.3)

[[ $(cat "$folder/packages.txt" 2>/dev/null) == "${packages[*]}" ]] && exit 0
if ! command -v micromamba >/dev/null; then
  echo "There is no micromamba, so the tests of deploy/ use helm, kube-apiserver, etcd and docker-compose from the"
  echo "PATH, and skip without them."
  exit 0
fi
echo "Installing into $folder (about 700 MB): ${packages[*]}"
micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "${packages[@]}"
echo "${packages[*]}" >"$folder/packages.txt"
