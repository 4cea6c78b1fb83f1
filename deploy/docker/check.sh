#!/usr/bin/env bash
# Builds the CPU image with buildah, on a Debian of its own making, and serves a model from it with no network.
if (($# != 2)) || [[ ! -f $1/config.json ]]; then
  echo "Usage: $0 MODEL_FOLDER ADAPTER_FOLDER" >&2
  exit 2
fi
checkout=$(realpath "$(dirname "$0")/../..")
# shellcheck source=deploy/clean-root.sh
. "$checkout/deploy/clean-root.sh"
readonly buildah=(buildah --root "$work/images" --runroot "$work/run" --storage-driver vfs)

make_root ca-certificates
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/host.crt"
printf '[global]\ncert = /etc/ssl/host.crt\n' >"$root/etc/pip.conf"
base=$("${buildah[@]}" from scratch)
"${buildah[@]}" add --quiet "$base" "$root" /
"${buildah[@]}" commit --quiet --rm "$base" base

build() {
  "${buildah[@]}" bud --isolation chroot --pull-never --build-arg BASE=base --build-arg BUILD_BASE=base \
    --file "$checkout/deploy/docker/$1.Dockerfile" --tag "$1" "$checkout"
}
echo "== The CUDA image must not build where there is no NCCL"
if build cuda >"$work/cuda.log" 2>&1; then exit 1; fi
grep '^This base image has no NCCL' "$work/cuda.log"
echo "== Building the CPU image"
build cpu >"$work/cpu.log" 2>&1 || { tail -40 "$work/cpu.log" && exit 1; }

echo "== Serving $1"
copy_weights "$1" "$2" "$work/srv"
container=$("${buildah[@]}" from --pull-never cpu)
entrypoint=$("${buildah[@]}" inspect --format '{{index .OCIv1.Config.Entrypoint 0}}' "$container")
start_and_ask "${buildah[@]}" run --isolation chroot --volume "$work/srv:/srv:ro" "$container" -- \
  "$entrypoint" serve /srv/model --adapter tuned=/srv/adapter --host 127.0.0.1
own=$(pgrep --oldest --uid 10001 --ns "$server" --nslist net --exact lorafleet)
stop_server "$own"
echo "The image builds, serves as user 10001, and stops with status 0."
