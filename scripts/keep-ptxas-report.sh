#!/usr/bin/env bash
# Runs the nvcc command in its arguments. What ptxas reports of each kernel goes to a file beside the object, for
# tests/emulator/test_budgets.py, and all other messages are shown.
set -uo pipefail

readonly of_report='^ptxas info|bytes stack frame'
for argument in "$@"; do
  [[ ${previous:-} == -o ]] && report=$argument.ptxas
  previous=$argument
done

{ messages=$("$@" 2>&1 >&3); } 3>&1
status=$?
grep -E "$of_report" <<<"$messages" >"${report:-/dev/null}"
grep -Ev "$of_report|^$" <<<"$messages" >&2
exit $status
