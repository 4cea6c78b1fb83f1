#!/usr/bin/env bash
# Brings the virtual environment in $1 up to the requirements in $2. Only tests and lint use it.
set -euo pipefail

venv=$1
requirements=$2

if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
  python3 -m venv --clear "$venv"
fi
cmp -s "$requirements" "$venv/requirements.txt" && exit 0

echo "Installing $requirements into $venv (several GB the first time)"
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$requirements"
cp "$requirements" "$venv/requirements.txt"
