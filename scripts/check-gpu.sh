#!/usr/bin/env bash
# The bundle's `run`: tests lorafleet on this machine's GPU, with no network.
set -uo pipefail

usage() {
  cat <<'TEXT'
Usage: run [PART]...        With no PART: kernels parity

  first      spread, kernels, server and nccl, each with a time limit: under 8 minutes in all
  spread     a few of the parity tests, one of each kind
  kernels    every kernel against a float64 loop; fails if there is no GPU
  server     Llama-3.1-8B's shapes with random weights and 16 adapters, through HTTP
  nccl       two NCCL ranks that share one GPU, against PEFT
  parity     the server against transformers and PEFT; needs them, pytest and httpx in $PYTHON (python3)
  sanitize   the kernel tests under compute-sanitizer's $SANITIZER_TOOLS (memcheck racecheck)
  bench      every benchmark
  peers      our adapters' kernels beside vLLM's and SGLang's: under 8 minutes; needs Triton, and a bundle made with PEERS=ON
  tune       tries other tile sizes and thresholds, and prints the best: under 8 minutes

A part that fails does not stop the others. All output also goes to $REPORT (report.txt in the current folder).

KERNEL_TESTS is the GoogleTest filter (*Cuda*). PYTEST_ADDOPTS, SERVER_FLAGS and SANITIZER_FLAGS add to the options of
pytest, bench/server.py and compute-sanitizer. PEERS_FLAGS and TUNE_FLAGS do so for bench/peers/gpu_compare.py and bench/tune.py.
TIME_FACTOR multiplies the time limits.
To find a fault, set LORAFLEET_CUDA_GRAPHS, LORAFLEET_CUDA_EARLY_STARTS or LORAFLEET_CUDA_SIDE_STREAM to off.
TEXT
}

# The most telling part comes first. With the time that each gets to stop, these add up to 478 seconds.
readonly first_parts=(spread kernels server nccl)
declare -rA first_seconds=([spread]=130 [kernels]=110 [server]=110 [nccl]=80)
readonly seconds_to_stop=12 long_seconds=460

python=${PYTHON:-python3}

pytest() {
  "$python" -m pytest --device cuda -m "not network" -p no:cacheprovider --verbose "$@"
}

spread() {
  local tests
  mapfile -t tests < <(grep -v '^#' tests/parity/spread.txt)
  pytest "${tests[@]}"
}

nccl() {
  pytest 'tests/parity/test_ranks.py::test_two_nccl_ranks_that_share_one_gpu_equal_peft[llama3]'
}

parity() {
  local parallel=()
  # A process takes about a core, and each of its servers a CUDA context.
  "$python" -c 'import xdist' 2>/dev/null && parallel=(--numprocesses auto --maxprocesses 6)
  pytest tests/parity "${parallel[@]}"
}

# The float64 loops take most of the time, so several processes share the tests. Arguments are a wrapper for each.
kernels() {
  local shards shard logs status=0 pids=()
  shards=$(($(nproc) < 4 ? $(nproc) : 4))
  logs=$(mktemp -d)
  for ((shard = 0; shard < shards; shard++)); do
    GTEST_TOTAL_SHARDS=$shards GTEST_SHARD_INDEX=$shard \
      "$@" bin/kernels_tests --gtest_color=no --gtest_filter="${KERNEL_TESTS:-*Cuda*}" 2>&1 | tee "$logs/$shard" &
    pids+=($!)
  done
  for shard in "${pids[@]}"; do wait "$shard" || status=1; done
  # GoogleTest counts a run in which every test skipped as a success.
  if ! grep -q '^\[ *OK \] .*Cuda' "$logs"/*; then
    echo "No kernel test passed on a GPU."
    status=1
  fi
  rm -r "$logs"
  return $status
}

server() {
  # shellcheck disable=SC2086  # SERVER_FLAGS holds several words.
  "$python" bench/server.py --device cuda --adapters 0 16 --tokens-out 128 ${SERVER_FLAGS:-}
}

# Only our own kernels are checked: on Hopper, racecheck has failed in the tests that also run cuBLASLt's.
sanitize() {
  local tool status=0
  for tool in ${SANITIZER_TOOLS:-memcheck racecheck}; do
    # shellcheck disable=SC2086  # SANITIZER_FLAGS holds several words.
    PATH=$PATH:/usr/local/cuda/bin kernels compute-sanitizer --tool "$tool" --error-exitcode 1 \
      --kernel-name kns=lorafleet ${SANITIZER_FLAGS:-} || status=1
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

peers() {
  # shellcheck disable=SC2086  # PEERS_FLAGS holds several words.
  "$python" bench/peers/gpu_compare.py peers ${PEERS_FLAGS:-}
}

tune() {
  # shellcheck disable=SC2086  # TUNE_FLAGS holds several words.
  "$python" bench/tune.py ${TUNE_FLAGS:-}
}

# Runs each PART or PART:SECONDS, and ends with a line for each.
run_parts() {
  local entry part started verdict summary=() failed=0
  echo "lorafleet $(cat VERSION)"
  nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv,noheader 2>/dev/null ||
    echo "nvidia-smi finds no GPU"
  for entry in "$@"; do
    part=${entry%:*}
    echo "== $part"
    started=$SECONDS
    if [[ $entry == *:* ]]; then
      # On SIGINT, pytest and the benchmark stop their servers, which would otherwise keep the GPU's memory.
      timeout --signal INT --kill-after $seconds_to_stop "${entry#*:}" "$self" --only "$part" </dev/null
    else
      "$part"
    fi
    case $? in
      0) verdict=passed ;;
      124 | 137) verdict="ran out of time" failed=1 ;;
      *) verdict=FAILED failed=1 ;;
    esac
    summary+=("$(printf '%-9s %4d s  %s' "$part" $((SECONDS - started)) "$verdict")")
  done
  printf '%s\n' "== summary" "${summary[@]}"
  return $failed
}

self=$(readlink -f "$0")
report=$(readlink -f "${REPORT:-report.txt}")
cd "${self%/*}" || exit
export LORAFLEET_BIN_DIR=$PWD/bin HF_HUB_OFFLINE=1 PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1

if [[ ${1:-} == --only ]]; then
  "$2"
  exit
fi

(($#)) || set -- kernels parity
parts=()
for part in "$@"; do
  case $part in
    first) for one in "${first_parts[@]}"; do parts+=("$one:$((${first_seconds[$one]} * ${TIME_FACTOR:-1}))"); done ;;
    spread | kernels | server | nccl | parity | sanitize | bench) parts+=("$part") ;;
    peers | tune) parts+=("$part:$((long_seconds * ${TIME_FACTOR:-1}))") ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && exit 2 ;;
  esac
done
run_parts "${parts[@]}" 2>&1 | tee "$report"
