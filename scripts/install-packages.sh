#!/usr/bin/env bash
# Installs the system packages that are missing: those for the binary, and with `develop` those for tests and lint,
# or with `fuzz` or `deb` those for that target of make. With `pip`, it does not use sudo.
set -euo pipefail

# shellcheck source=/dev/null
system=$(. "${OS_RELEASE_FILE:-/etc/os-release}" 2>/dev/null && echo "${ID:-} ${VERSION_ID:-}") || system=unknown
case $system in
  "debian 12") boost=libboost1.81-dev ;;
  "ubuntu 24.04") boost=libboost1.83-dev ;;
  *) boost= ;;
esac

packages=(
  ca-certificates g++ cmake ninja-build ccache mold pkg-config python3-pip
  "${boost:-libboost-dev}" capnproto cppzmq-dev libarchive-dev libcaf-dev libcapnp-dev libcli11-dev libcurl4-openssl-dev libfmt-dev
  libgloo-dev libhwy-dev libpcre2-dev libprotozero-dev libspdlog-dev libsqlite3-dev libsqlitecpp-dev libssl-dev libtomlplusplus-dev
  libutf8proc-dev libyaml-cpp-dev libzmq3-dev nlohmann-json3-dev prometheus-cpp-dev zlib1g-dev
  libexif-dev libspng-dev libturbojpeg0-dev libwebp-dev
)
if [[ ${1:-} == develop ]]; then
  packages+=(bubblewrap curl dpkg-dev file git iproute2 libgmock-dev libgtest-dev openssl patchelf python3-venv shellcheck xz-utils)
  # Ubuntu has Chromium only as a snap. There, `playwright install chromium` gets one for the console's tests.
  [[ $system == "debian 12" ]] && packages+=(chromium-headless-shell)
elif [[ ${1:-} == deb ]]; then
  packages+=(dpkg-dev file make)
elif [[ ${1:-} == fuzz ]]; then
  packages+=(clang-16 libclang-rt-16-dev llvm-16 procps)
fi

if [[ -z $boost ]]; then
  echo "Packages are installed for you only on Debian 12 and Ubuntu 24.04. The build needs CMake 3.25, g++ 12,"
  echo "Boost 1.81 or later, CAF 0.17, and this system's equivalents of these Debian packages:"
  echo "${packages[*]}" | fold -sw 100 | sed 's/^/  /'
  exit 0
fi

missing=()
for package in "${packages[@]}"; do
  status=$(dpkg-query --show --showformat '${db:Status-Status}\n' "$package" 2>/dev/null) || true
  grep -qx installed <<<"$status" || missing+=("$package")
done
((${#missing[@]})) || exit 0

as_root=()
if (($(id -u) != 0)); then
  if [[ ${1:-} == pip ]] || ! command -v sudo >/dev/null; then
    echo "The build needs more packages. As root, run: apt-get update && apt-get install ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo)
fi
echo "Installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}"
# One unreachable third-party source fails the update, though the install would work.
"${as_root[@]}" apt-get update -qq || echo "apt-get update failed; trying the lists that are there" >&2
if ! "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install -y -qq --no-remove --no-install-recommends "${missing[@]}"; then
  echo "If apt must remove a package, such as an older Boost, see which and decide with:" >&2
  echo "  ${as_root[*]:+sudo }apt-get install ${missing[*]}" >&2
  exit 1
fi
