#!/usr/bin/env bash
# Runs the tests on the programs of the preset $1, and fails if any process wrote a report. Other arguments go to
# pytest. Run by `make sanitize`, which builds first and puts the Python tools on the PATH.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
shopt -s nullglob

build=build-$1
shift
rm -f "$build"/reports/*

status=0
ctest --test-dir "$build" --output-on-failure --no-tests=error --parallel "$(nproc)" || status=1
LORAFLEET_BIN_DIR=$PWD/$build/bin python -m pytest -m "not measures and not network" "$@" || status=1

reports=("$build"/reports/*)
if ((${#reports[@]})); then
  grep -hE '^SUMMARY|runtime error' "${reports[@]}" | sort | uniq -c
  echo "${#reports[@]} processes wrote a report to $build/reports." >&2
  status=1
fi
exit $status
