#!/usr/bin/env bash
# Installs a wheel in a new Debian root that has only Python, and serves a model from it with no network.
if (($# != 3)) || [[ ! -f $1 || ! -f $2/config.json ]]; then
  echo "Usage: $0 WHEEL MODEL_FOLDER ADAPTER_FOLDER" >&2
  exit 2
fi
# shellcheck source=deploy/clean-root.sh
. "$(dirname "$0")/../clean-root.sh"

make_root python3-venv
echo "== Installing $1"
python3 -m pip download --quiet --dest "$root/tmp/wheels" "$1"
inside python3 -m venv /opt/venv
inside /opt/venv/bin/pip install --quiet --no-index --find-links /tmp/wheels "/tmp/wheels/${1##*/}"
inside /opt/venv/bin/python -c 'from lorafleet import Client'

echo "== Serving $2"
copy_weights "$2" "$3" "$root/srv"
start_and_ask HOME=/root unshare --mount --mount-proc=/proc --root="$root" \
  /opt/venv/bin/lorafleet serve /srv/model --adapter tuned=/srv/adapter
stop_server "$server"
echo "The wheel installs, serves, and stops with status 0."
