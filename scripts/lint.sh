#!/usr/bin/env bash
# Runs every linter, even after one fails. Run by `make lint`, which puts the Python tools on the PATH.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

failed=()
# check "COMMAND..." PATHSPEC... runs the command on the project's files that match.
check() {
  local command files=() file
  read -ra command <<<"$1"
  shift
  while IFS= read -rd '' file; do
    [[ -e $file ]] && files+=("$file")
  done < <(git ls-files -z --cached --others --exclude-standard -- "$@")
  echo "== ${command[*]}: ${#files[@]} files"
  { ((${#files[@]})) && "${command[@]}" "${files[@]}"; } || failed+=("${command[0]}")
}

export MYPY_CACHE_DIR=${XDG_CACHE_HOME:-$HOME/.cache}/lorafleet/mypy
check "clang-format --dry-run --Werror" '*.h' '*.cpp' '*.cu' '*.cuh'
check "ruff format --check" '*.py'
check "ruff check" '*.py'
check "mypy --strict" '*.py' ':!tests'
check "shellcheck" '*.sh' .ci/run
if command -v biome >/dev/null; then
  check "biome ci --error-on-warnings" '*.js' '*.css'
else
  echo "== There is no biome, so the console's files are not checked."
fi
check "scripts/tidy.py" '*.cpp' '*.cu'

if ((${#failed[@]})); then
  echo "Lint failed: ${failed[*]}" >&2
  exit 1
fi
