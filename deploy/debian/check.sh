#!/usr/bin/env bash
# Installs a package in a new, minimal Debian root, serves a model from it with no network, and purges it.
# systemd does not run there: the unit's command, user, variables and folders are read from the installed file.
if (($# != 3)) || [[ ! -f $1 || ! -f $2/config.json ]]; then
  echo "Usage: $0 PACKAGE.deb MODEL_FOLDER ADAPTER_FOLDER" >&2
  exit 2
fi
# shellcheck source=deploy/clean-root.sh
. "$(dirname "$0")/../clean-root.sh"
unit() { sed -n "s/^$1=//p" "$root/usr/lib/systemd/system/lorafleet.service"; }

make_root ""
echo "== Installing $1"
cp "$1" "$root/tmp/lorafleet.deb"
inside apt-get update -qq
inside apt-get install -y -qq --no-install-recommends /tmp/lorafleet.deb >/dev/null
inside lorafleet --version

echo "== Serving $2"
copy_weights "$2" "$3" "$root/srv"
sed -i 's|^model = .*|model = "/srv/model"|' "$root/etc/lorafleet/lorafleet.toml"
echo 'adapter = ["tuned=/srv/adapter"]' >>"$root/etc/lorafleet/lorafleet.toml"
user=$(unit User)
inside install -d -o "$user" -g "$user" "/var/lib/$(unit StateDirectory)" "/var/cache/$(unit CacheDirectory)"
read -ra variables <<<"$(unit Environment)"
read -ra command <<<"$(unit ExecStart)"
start_and_ask "${variables[@]}" unshare --mount --mount-proc=/proc --root="$root" \
  setpriv --reuid "$user" --regid "$user" --init-groups "${command[@]}"
stop_server "$server"

echo "== Purging"
inside apt-get purge -y -qq lorafleet >/dev/null
test ! -e "$root/usr/bin/lorafleet"
test ! -e "$root/etc/lorafleet/lorafleet.toml"
find "$root/var/lib/lorafleet" -name catalog.sqlite | grep -q .
echo "The package installs, serves, stops with status 0, and leaves its catalog when it is purged."
