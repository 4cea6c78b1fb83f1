#!/usr/bin/env bash
# Makes the environment $2 for tests/clients. It sees the packages of the environment $1, so torch is there once.
set -euo pipefail

venv=$1
clients=$2
requirements=$(dirname "$0")/../tests/clients/requirements.txt
packages_of() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

if cmp -s "$requirements" "$clients/requirements.txt" && "$clients/bin/python" -m pip --version >/dev/null 2>&1; then
  exit 0
fi
echo "Installing tests/clients/requirements.txt into $clients (about 700 MB)"
"$venv/bin/python" -m venv --clear --without-pip "$clients"
packages_of "$venv" >"$(packages_of "$clients")/venv.pth"
"$clients/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps --ignore-installed \
  --requirement "$requirements"
cp "$requirements" "$clients/requirements.txt"
