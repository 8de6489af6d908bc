#!/usr/bin/env bash
# Usage: python-packages.sh [--announce] NAME...
# Installs each packaging/requirements-NAME.txt into .venv, unless it is there already. --announce only says which
# packages that would be.
set -euo pipefail
cd "$(dirname "$0")/.."

# A Python that the user chose is theirs to look after.
[[ -z ${BEAMRIG_PYTHON:-} ]] || exit 0

if [[ $1 == --announce ]]; then
    for name in "${@:2}"; do
        list=requirements-$name.txt
        cmp -s "packaging/$list" ".venv/$list" ||
            echo "pip will install into .venv: $(grep -o '^[[:alnum:]][[:alnum:]_-]*' "packaging/$list" | xargs)"
    done
    exit 0
fi

[[ -x .venv/bin/python && -e .venv/bin/pip ]] || python3 -m venv --clear .venv
for name in "$@"; do
    list=requirements-$name.txt
    cmp -s "packaging/$list" ".venv/$list" && continue
    echo "Installing packaging/$list into .venv"
    .venv/bin/python -m pip install --quiet --requirement "packaging/$list"
    cp "packaging/$list" ".venv/$list"
done
