# shellcheck shell=bash
# What the checks of the .deb, the wheel and the image share. They need root, debootstrap, curl and iproute2.
set -euo pipefail

readonly url=http://127.0.0.1:8000
work=$(mktemp -d --tmpdir lorafleet-check.XXXXXX)
readonly work root=$work/root network=${work##*/}
server=

clean_up() {
  if [[ -n $server ]]; then kill -KILL "$server" 2>/dev/null || true; fi
  ip netns delete "$network" 2>/dev/null || true
  rm -rf --one-file-system "$work"
}
trap clean_up EXIT
inside() { env -i PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive chroot "$root" "$@"; }
ask() { ip netns exec "$network" curl --noproxy '*' --silent --show-error --fail-with-body "$@"; }

# make_root [PACKAGE,...] installs this machine's release of Debian, from where its apt gets that.
make_root() {
  local suite mirror
  # shellcheck source=/dev/null
  suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
  # shellcheck disable=SC2016  # apt expands the field.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $suite" "Origin: Debian" | sed -n 1p)
  if [[ -z $mirror ]]; then
    echo "apt knows no source of Debian $suite. This check needs Debian, after apt-get update." >&2
    exit 1
  fi
  echo "== A minimal Debian $suite in $root"
  chmod 755 "$work"
  # Its mounts end with it, so that deleting the root can never reach /proc or /sys.
  unshare --mount debootstrap --variant=minbase ${1:+"--include=$1"} "$suite" "$root" "$mirror" >/dev/null
  cp /etc/hosts "$root/etc/hosts"
  { apt-config dump Acquire && echo 'Dpkg::Use-Pty "false";'; } >"$root/etc/apt/apt.conf.d/host"
}

# copy_weights MODEL ADAPTER FOLDER
copy_weights() {
  mkdir -p "$3"
  cp -rL "$1" "$3/model"
  cp -rL "$2" "$3/adapter"
  chmod -R a+rX "$3"
}

# Starts a command with no network but its own loopback, and has its adapter "tuned" complete a prompt.
start_and_ask() {
  local waited=0 reply
  ip netns add "$network"
  ip -netns "$network" link set lo up
  ip netns exec "$network" env -i PATH=/usr/sbin:/usr/bin "$@" &
  server=$!
  until ask "$url/ready" >/dev/null 2>&1; do
    kill -0 "$server"
    ((++waited < 300))
    sleep 1
  done
  reply=$(ask "$url/v1/completions" \
    --data '{"model": "tuned", "prompt": "The capital of France is", "max_tokens": 8, "min_tokens": 8, "temperature": 0}')
  echo "$reply"
  grep -q '"completion_tokens":8' <<<"$reply"
}

# stop_server [PROCESS] ends the command by SIGTERM to it or to that process, and expects status 0.
stop_server() {
  kill -TERM "${1:-$server}"
  wait "$server"
  server=
}
