#!/usr/bin/env bash
# Packs the programs in $1 (build/bin), their libraries and the GPU tests into $2 (dist). Run by `make bundle`.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")/.."

readonly limit_bytes=$((50 << 20))
readonly programs=${1:-build/bin}
readonly folder=${2:-dist}
readonly archive=$folder/lorafleet-bundle.tar.xz
readonly bundle=$folder/lorafleet-bundle
# The host has these: CUDA's match its driver, and glibc's and the compiler's must match each other.
readonly hosts_own='^(libcu(da|dart|blas|blasLt)|libnv.*|lib(c|m|mvec|dl|rt|pthread|resolv|gcc_s|stdc\+\+))\.so'

rm -rf "$bundle" "$archive"
mkdir -p "$bundle"/{bin,lib}

for program in "$programs"/{lorafleet,kernels_tests} "$programs"/bench_*; do
  strip -o "$bundle/bin/${program##*/}" "$program"
  ldd "$program" | while read -r name arrow path _; do
    if [[ $arrow == "=>" && ! $name =~ $hosts_own ]]; then install -m 644 "$path" "$bundle/lib/$name"; fi
  done
done
# shellcheck disable=SC2016  # The loader expands $ORIGIN.
{
  patchelf --set-rpath '$ORIGIN/../lib:/usr/local/cuda/lib64' "$bundle"/bin/*
  patchelf --set-rpath '$ORIGIN' "$bundle"/lib/*
}

cp --parents LICENSE pyproject.toml bench/*.py bench/peers/{gpu,llama}_*.py bench/shapes/*/* tests/conftest.py tests/{harness,parity}/*.py \
  tests/parity/spread.txt "$bundle"
if [[ ${PEERS:-} == ON ]]; then python3 bench/peers/gpu_wheels.py "$bundle/peers"; fi
cp scripts/check-gpu.sh "$bundle/run"
git describe --always --dirty >"$bundle/VERSION" 2>/dev/null || echo unknown >"$bundle/VERSION"

# Each program holds the same kernels, which a large dictionary stores once.
tar --create --sort name --owner 0 --group 0 --directory "$folder" "${bundle##*/}" |
  xz --threads 2 --block-size 100MiB --lzma2=preset=1,dict=64MiB >"$archive"
rm -r "$bundle"
bytes=$(stat --format %s "$archive")
echo "$archive: $(numfmt --to iec-i --suffix B "$bytes"). On the GPU host, unpack it and run ${bundle##*/}/run."
if ((bytes >= limit_bytes)); then
  echo "The bundle must be under $(numfmt --to iec-i --suffix B $limit_bytes)." >&2
  exit 1
fi
