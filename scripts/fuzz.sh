#!/usr/bin/env bash
# fuzz.sh SECONDS TARGET... runs each target of build-fuzz/ in turn, and stops at the first finding.
# Run by `make fuzz`, which builds first and puts the Python tools on the PATH.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=$1
shift
mkdir -p build-fuzz/findings
for target in "$@"; do
  corpus=build-fuzz/corpus/$target
  python -m tests.fuzz.seeds "$target" "$corpus"
  "build-fuzz/bin/fuzz_$target" "$corpus" -artifact_prefix="build-fuzz/findings/$target-" \
    -max_len=16384 -timeout=120 -print_final_stats=1 &
  fuzzer=$!
  # Seconds of CPU, so that a busy machine takes longer and tries no less.
  while used=$(ps -o times= -p "$fuzzer") && ((used < seconds)); do sleep 1; done
  [[ -z $used ]] || kill -USR1 "$fuzzer"
  wait "$fuzzer"
  echo "fuzz_$target: no finding in ${used// /} s of CPU"
done
