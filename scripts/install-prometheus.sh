#!/usr/bin/env bash
# Puts the system's builds of prometheus and promtool in the folder $1, for the tests. Their packages are unpacked and
# not installed, because installing one starts a service.
set -euo pipefail

folder=$1
[[ -x $folder/prometheus && -x $folder/promtool ]] && exit 0
if ! command -v apt-get >/dev/null; then
  echo "The tests of monitoring/ need prometheus and promtool on the PATH."
  exit 0
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
mkdir -p "$folder" "$scratch/lists/partial"

unpack() {
  echo "Unpacking the package $1 into $folder"
  local options=(-qq -o "APT::Sandbox::User=$(id -un)")
  # The system's lists may be missing or stale, and only root can renew those.
  if ! (cd "$scratch" && apt-get "${options[@]}" download "$1"); then
    options+=(-o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch")
    apt-get "${options[@]}" update || true
    (cd "$scratch" && apt-get "${options[@]}" download "$1")
  fi
  dpkg-deb --extract "$scratch/$1"_*.deb "$scratch/root"
}

unpack prometheus
# Later releases have it in a package of its own.
[[ -x $scratch/root/usr/bin/promtool ]] || unpack promtool
mv "$scratch"/root/usr/bin/{prometheus,promtool} "$folder"
