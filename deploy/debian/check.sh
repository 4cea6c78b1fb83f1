#!/usr/bin/env bash
# Installs a package in a new, minimal Debian root, serves a model from it with no network, and purges it.
# Needs root, debootstrap, curl and iproute2. systemd does not run there: the unit's command, user, variables and
# folders are read from the installed file.
set -euo pipefail

if (($# < 2 || $# > 3)) || [[ ! -f $1 || ! -f $2/config.json ]]; then
  echo "Usage: $0 PACKAGE.deb MODEL_FOLDER [ADAPTER_FOLDER]" >&2
  exit 2
fi
readonly package=$1 model=$2 adapter=${3:-} url=http://127.0.0.1:8000

# The release that the package was built on, from where this machine's apt gets it.
# shellcheck source=/dev/null
suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
# shellcheck disable=SC2016  # apt expands the field.
mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $suite" "Origin: Debian" | sed -n 1p)
if [[ -z $mirror ]]; then
  echo "apt knows no source of Debian $suite. This check needs Debian, after apt-get update." >&2
  exit 1
fi

root=$(mktemp -d --tmpdir lorafleet-root.XXXXXX)
readonly root network=${root##*/}
server=
clean_up() {
  if [[ -n $server ]]; then kill -KILL "$server" 2>/dev/null || true; fi
  ip netns delete "$network" 2>/dev/null || true
  rm -rf --one-file-system "$root"
}
trap clean_up EXIT
inside() { env -i PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive chroot "$root" "$@"; }
unit() { sed -n "s/^$1=//p" "$root/usr/lib/systemd/system/lorafleet.service"; }
ask() { ip netns exec "$network" curl --noproxy '*' --silent --show-error --fail-with-body "$@"; }

echo "== A minimal Debian $suite in $root"
chmod 755 "$root"
# Its mounts end with it, so that deleting the root can never reach /proc or /sys.
unshare --mount debootstrap --variant=minbase "$suite" "$root" "$mirror" >/dev/null
cp /etc/hosts "$root/etc/hosts"
{ apt-config dump Acquire && echo 'Dpkg::Use-Pty "false";'; } >"$root/etc/apt/apt.conf.d/host"

echo "== Installing $package"
cp "$package" "$root/tmp/lorafleet.deb"
inside apt-get update -qq
inside apt-get install -y -qq --no-install-recommends /tmp/lorafleet.deb >/dev/null
inside lorafleet --version

echo "== Serving $model"
cp -rL "$model" "$root/srv/model"
sed -i 's|^model = .*|model = "/srv/model"|' "$root/etc/lorafleet/lorafleet.toml"
name=/srv/model
if [[ -n $adapter ]]; then
  cp -rL "$adapter" "$root/srv/adapter"
  echo 'adapter = ["tuned=/srv/adapter"]' >>"$root/etc/lorafleet/lorafleet.toml"
  name=tuned
fi
chmod -R a+rX "$root/srv"
user=$(unit User)
inside install -d -o "$user" -g "$user" "/var/lib/$(unit StateDirectory)" "/var/cache/$(unit CacheDirectory)"
read -ra variables <<<"$(unit Environment)"
read -ra command <<<"$(unit ExecStart)"
ip netns add "$network"
ip -netns "$network" link set lo up
ip netns exec "$network" env -i PATH=/usr/sbin:/usr/bin "${variables[@]}" \
  unshare --mount --mount-proc=/proc --root="$root" setpriv --reuid "$user" --regid "$user" --init-groups \
  "${command[@]}" &
server=$!

waited=0
until ask "$url/ready" >/dev/null 2>&1; do
  kill -0 "$server"
  ((++waited < 300))
  sleep 1
done
reply=$(ask "$url/v1/completions" \
  --data "{\"model\": \"$name\", \"prompt\": \"The capital of France is\", \"max_tokens\": 8, \"min_tokens\": 8, \"temperature\": 0}")
echo "$reply"
grep -q '"completion_tokens":8' <<<"$reply"
kill -TERM "$server"
wait "$server"
server=

echo "== Purging"
inside apt-get purge -y -qq lorafleet >/dev/null
test ! -e "$root/usr/bin/lorafleet"
test ! -e "$root/etc/lorafleet/lorafleet.toml"
find "$root/var/lib/lorafleet" -name catalog.sqlite | grep -q .
echo "The package installs, serves, stops with status 0, and leaves its catalog when it is purged."
