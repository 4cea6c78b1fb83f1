#!/usr/bin/env bash
# Runs the C++ and the Python tests, the second even if the first fail, and names those that were skipped.
# Arguments go to pytest. Run by `make test`, which builds first and puts the Python tools on the PATH.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

status=0
ctest --test-dir build --output-on-failure --no-tests=error --parallel "$(nproc)" || status=1
# A file's tests share servers, so they stay in one process. In the folders' order the emulator's few long
# tests start early; by default they would run last, beside an idle core.
python -m pytest --numprocesses "$(nproc)" --maxprocesses 8 --dist loadfile --no-loadscope-reorder "$@" || status=1

# ctest sees one test a program, so GoogleTest's own skips are only in its log.
skipped=$(sed -nE 's|^\[  SKIPPED \] ([^ ]+\.[^ ]+) \([0-9]+ ms\)$|\1|p' build/Testing/Temporary/LastTest.log)
if [[ -n $skipped ]]; then
  echo "C++ tests that this machine cannot run, with the number of cases:"
  sed -E 's|(\.[^/]+)/.*|\1|' <<<"$skipped" | sort | uniq -c
fi
grep -q '^LORAFLEET_CUDA:BOOL=ON' build/CMakeCache.txt || echo "The CUDA back end was not compiled or tested."
((status == 0)) || echo "Some tests failed; see above." >&2
exit $status
