#!/usr/bin/env bash
# The bundle's `run`: tests lorafleet on this machine's GPU, with no network.
set -uo pipefail

usage() {
  cat <<'TEXT'
Usage: run [PART]...        With no PART: kernels parity

  kernels    every kernel against a float64 loop; fails if there is no GPU
  parity     the server against transformers and PEFT; needs them, pytest and httpx in $PYTHON (python3)
  sanitize   the kernel tests under compute-sanitizer's $SANITIZER_TOOLS (memcheck racecheck)
  bench      every benchmark

KERNEL_TESTS is the GoogleTest filter (*Cuda*), and PYTEST_ADDOPTS adds to pytest's options.
TEXT
}

cd "$(dirname "$(readlink -f "$0")")" || exit
export LORAFLEET_BIN_DIR=$PWD/bin HF_HUB_OFFLINE=1 PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
python=${PYTHON:-python3}
log=$(mktemp)
trap 'rm -f "$log"' EXIT

# GoogleTest counts a run in which every test skipped as a success. Arguments are a wrapper to run it under.
kernels() {
  "$@" bin/kernels_tests --gtest_color=no --gtest_filter="${KERNEL_TESTS:-*Cuda*}" | tee "$log" || return
  grep -q '^\[ *OK \] .*Cuda' "$log" && return
  echo "No kernel test ran on a GPU." >&2
  return 1
}

parity() {
  local parallel=()
  # A process takes about a core, and each of its servers a CUDA context.
  "$python" -c 'import xdist' 2>/dev/null && parallel=(--numprocesses auto --maxprocesses 6)
  "$python" -m pytest tests/parity --device cuda -m "not network" -p no:cacheprovider "${parallel[@]}"
}

sanitize() {
  local tool status=0
  for tool in ${SANITIZER_TOOLS:-memcheck racecheck}; do
    PATH=$PATH:/usr/local/cuda/bin kernels compute-sanitizer --tool "$tool" --error-exitcode 1 || status=1
  done
  return $status
}

bench() {
  local program status=0
  for program in bin/bench_*; do
    "$program" --device cuda || status=1
  done
  return $status
}

(($#)) || set -- kernels parity
for part in "$@"; do
  case $part in
    kernels | parity | sanitize | bench) ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && exit 2 ;;
  esac
done

echo "lorafleet $(cat VERSION)"
nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv,noheader 2>/dev/null || echo "nvidia-smi finds no GPU"
failed=()
for part in "$@"; do
  echo "== $part"
  "$part" || failed+=("$part")
done
if ((${#failed[@]})); then
  echo "Failed: ${failed[*]}" >&2
  exit 1
fi
echo "Passed: $*"
