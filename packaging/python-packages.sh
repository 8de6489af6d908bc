#!/usr/bin/env bash
# Usage: python-packages.sh NAME...
# Installs each packaging/requirements-NAME.txt into .venv, unless it is there already.
set -euo pipefail
cd "$(dirname "$0")/.."

# A Python that the user chose is theirs to look after.
[[ -z ${BEAMRIG_PYTHON:-} ]] || exit 0

[[ -x .venv/bin/python && -e .venv/bin/pip ]] || python3 -m venv --clear .venv
for name in "$@"; do
    list=requirements-$name.txt
    cmp -s "packaging/$list" ".venv/$list" && continue
    echo "Installing packaging/$list into .venv"
    .venv/bin/python -m pip install --quiet --requirement "packaging/$list"
    cp "packaging/$list" ".venv/$list"
done
